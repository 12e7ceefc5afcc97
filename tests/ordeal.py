"""Mail, files, tasks and jobs among three real nodes, which are killed, restarted and cut off.

`python -m tests.ordeal` runs it at full size, as root. The seed fixes the faults and their order;
what each one interrupts is up to the machine.
"""

import argparse
import itertools
import random
import sqlite3
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from meshpost.client.steps import ConnectionLost
from meshpost.errors import NodeDown
from tests.namespaces import private_network
from tests.ordeal_ledger import Ledger, Letter
from tests.ordeal_work import Work
from tests.system.harness import eventually, has_ended, pair

NAMES = ("alpha", "beta", "gamma")
WRITERS = ("ann", "bob")
CONFIG = {
    "agents": {name: {} for name in (*WRITERS, "reader")} | Work.AGENTS,
    "policy": [{"to": "reader", "action": "accept", "maxPriority": "P0"}],
}
PRIORITIES = ("P0", "P1", "P2", "P3")
BODY_SIZE = 1_024
KILLS_A_RESTART = 4  # One by `meshpost restart`, for so many SIGKILLs.
SETTLING = 120  # Seconds. A dial may be waiting its turn after a long cut.


class Traffic:
    """On each node, two agents write to the other nodes' readers, and one reads."""

    def __init__(self, hosts, seed, pool):
        self.ledger, self.allowed, self.retried = Ledger(), 0, []
        self.draining, self.over = threading.Event(), threading.Event()
        self._hosts, self._seed = hosts, seed
        self.writers = [pool.submit(self._write, h, name) for h in hosts for name in WRITERS]
        self.readers = [pool.submit(self._read, host) for host in hosts]

    def await_ids(self, count):
        deadline = time.monotonic() + SETTLING
        while len(self.ledger.promised) < count:  # `eventually` looks too seldom to aim a kill.
            for ended in (each for each in self.writers + self.readers if each.done()):
                ended.result()
            assert time.monotonic() < deadline, "the senders are stuck"
            time.sleep(0.002)

    def _write(self, host, agent):
        """Half of its calls send one message with a key; the others send a batch, without."""
        client, me, numbers = host.client(agent), f"{agent}@{host.name}", itertools.count()
        chance = random.Random(f"{self._seed} {me}")
        places = [f"reader@{other.name}" for other in self._hosts if other is not host]
        while not (self.draining.is_set() or self.over.is_set()):
            if len(self.ledger.promised) >= self.allowed:
                time.sleep(0.005)
                continue
            to, priority = chance.choice(places), chance.choice(PRIORITIES)
            size = chance.choice((1, chance.randint(2, 20)))
            bodies = [f"{next(numbers)} ".ljust(BODY_SIZE, ".") for _ in range(size)]
            letters = [Letter(me, to, priority, body) for body in bodies]
            if ids := self._send(client, letters):
                self.ledger.promised.extend(list(zip(ids, letters, strict=True)))

    def _send(self, client, letters):
        first = letters[0]
        heading = {"to": first.to, "priority": first.priority}
        while not self.over.is_set():
            try:
                if len(letters) > 1:
                    bodies = [each.body for each in letters]
                    return client.call("send.many", bodies=bodies, **heading)["ids"]
                keyed = {"body": first.body, "key": str(first.number), "wait": 0}
                return [client.call("send", **keyed, **heading)["id"]]
            except ConnectionLost:
                if len(letters) > 1:
                    self.ledger.doubtful.append(letters)
                    break
                self.retried.append(first)
            except NodeDown:
                time.sleep(0.05)
        return None

    def _read(self, host):
        """It acks a batch only when it has the next, so a kill always finds mail in its hands."""
        client, in_hand, acked = host.client("reader"), [], set()
        while not self.over.is_set():
            try:
                got = client.call("receive", limit=200, wait=0.2)["messages"]
                for each in got:
                    letter = Letter(each["from"], each["to"], each["priority"], each["body"])
                    sight = (each["id"], letter, each["redelivered"], each["id"] in acked)
                    self.ledger.handed.append(sight)
                if got or self.draining.is_set():
                    done, in_hand = in_hand, [each["id"] for each in got]
                    if done:
                        client.call("ack", ids=done)
                        acked.update(done)
            except NodeDown:
                time.sleep(0.05)


def torment(network, traffic, work, messages, kills, chance, say):
    """Each kill has its share of the mail, and falls at a random point of that share.

    Work is begun just before it, and the work of the kill before is let finish.
    """
    hosts, cuts, lengths, killed = network.hosts, {}, [], Counter()
    restarts = 0
    links, longest = list(itertools.combinations(hosts, 2)), max(2, kills // 8)

    def heal(link):
        network.heal(*link)
        lengths.append(time.monotonic() - cuts.pop(link)[0])

    while (done := killed.total()) < kills:
        victims = chance.sample(hosts, min(chance.choice((1, 1, 1, 1, 2, 3)), kills - done))
        start, end = (messages * each // kills for each in (done, done + len(victims)))
        traffic.allowed = end
        changes = sorted(chance.randrange(start, end) for _ in range(2))
        traffic.await_ids(changes[0])
        for link in [link for link, (_, until) in cuts.items() if until <= done]:
            heal(link)
        if (link := chance.choice(links)) not in cuts and (not done or chance.random() < 0.25):
            network.cut(*link)
            cuts[link] = time.monotonic(), done + chance.randint(1, longest)
        if done >= restarts * KILLS_A_RESTART:
            chance.choice(hosts).restart_by_command()
            restarts += 1
        work.go_on(victims)
        traffic.allowed = end + (end - start) // 4  # So that mail still flows at the kill.
        traffic.await_ids(changes[1])
        for host in victims:
            assert not has_ended(host.daemon), f"{host.name} died by itself: {host.log[-2000:]}"
            work.note_a_kill(host)
            host.daemon.kill()
        for host in victims:
            host.restart()
            killed[host.name] += 1
        say(f"{killed.total()} kills, {len(traffic.ledger.promised):,} ids, {len(cuts)} links cut")
    traffic.await_ids(messages)
    for link in list(cuts):
        heal(link)
    work.let_finish()
    return killed, restarts, lengths


def is_settled(hosts, work):
    work.read()
    return work.is_over() and not any(any(host.call("status")["counts"].values()) for host in hosts)


def examine(host, ledger):
    """Read a stopped node's database. Returns what is wrong there, and how much it sent twice."""
    with closing(sqlite3.connect(host.home / "node.db")) as db:
        rows = db.execute(
            """SELECT id, sender || '@' || sender_node, recipient || '@' || recipient_node,
                      'P' || priority, body
               FROM messages WHERE recipient = 'reader' AND recipient_node = ? ORDER BY number""",
            (host.name,),
        )
        ledger.stored += [(row[0], Letter(*row[1:])) for row in rows]
        queries = {
            "is damaged": "SELECT * FROM pragma_integrity_check WHERE integrity_check != 'ok'",
            "has bounces": "SELECT body FROM messages WHERE kind = 'bounce'",
            "has unconfirmed mail": "SELECT * FROM outbox WHERE state NOT IN ('delivered', 'read')",
        }
        found = {f"{host.name} {name}": db.execute(q).fetchall() for name, q in queries.items()}
        [(again,)] = db.execute("SELECT count(*) FROM outbox WHERE transmissions > 1")
    return {name: cases for name, cases in found.items() if cases}, again


def run(folder, messages, kills, seed, say=lambda line: None):
    """What happened, and the promises that were broken."""
    began = time.monotonic()
    with private_network(folder) as network, ThreadPoolExecutor(3 * len(NAMES)) as pool:
        hosts = [network.add(name, CONFIG) for name in NAMES]
        for link in itertools.combinations(hosts, 2):
            pair(*link)
        traffic, work = Traffic(hosts, seed, pool), Work(hosts, Path(folder), seed)
        try:
            chance = random.Random(seed)
            killed, restarts, cuts = torment(network, traffic, work, messages, kills, chance, say)
            traffic.draining.set()
            for writer in traffic.writers:
                writer.result(SETTLING)
            calm = time.monotonic()
            eventually(lambda: is_settled(hosts, work), SETTLING)
            work.read()
            settling = time.monotonic() - calm
        finally:
            traffic.over.set()
        for reader in traffic.readers:
            reader.result()
    ledger, breaches, resent = traffic.ledger, {}, 0
    for host in hosts:
        wrong, again = examine(host, ledger)
        breaches, resent = breaches | wrong, resent + again
    return {
        "ids returned": len(ledger.promised),
        "messages stored": len(ledger.stored),
        "messages read": len(ledger.first_sights()),
        **work.ledger.sizes(),
        "restarts by command": restarts,
        "SIGKILLs": killed.total(),
        "SIGKILLs by node": dict(sorted(killed.items())),
        "under way at a kill": dict(work.interrupted),
        "partitions": len(cuts),
        "longest partition, s": round(max(cuts), 1),
        "keyed sends cut off, and repeated": len(traffic.retried),
        "batches cut off": len(ledger.doubtful),
        "messages transmitted more than once": resent,
        "repeats to a reader": len(ledger.repeats()),
        "settling after the last fault, s": round(settling, 1),
        "in all, s": round(time.monotonic() - began),
    }, breaches | ledger.breaches() | work.ledger.breaches()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("messages", 100_000), ("kills", 120), ("seed", 1)):
        parser.add_argument(f"--{name}", type=int, default=default)
    size = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="ordeal-") as folder:
        seen, breaches = run(folder, **vars(size), say=lambda line: print(line, file=sys.stderr))
    for name, value in seen.items():
        print(f"{name}: {value}")
    for name, cases in breaches.items():
        print(f"BROKEN, {name}: {len(cases)}, such as {str(cases[0])[:200]}")
    print("A promise was broken." if breaches else "Every promise held.")
    return bool(breaches)


if __name__ == "__main__":
    sys.exit(main())
