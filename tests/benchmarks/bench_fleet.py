"""30 real nodes, joined by 29 tickets, each with a link to every other."""

import re
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from tests.benchmarks.bench import BODY, Figure, cpu_seconds, timed
from tests.system.harness import Node, eventually

SIZE = 30
LINK_ENDS = SIZE * (SIZE - 1)
CHANGES = 20
IDLE_SECONDS = 30
TIMEOUT = 180
PACKET_HEADERS = 52  # Bytes of IPv4 and TCP with timestamps.


@contextmanager
def strangers():
    with tempfile.TemporaryDirectory(prefix="meshpost-bench-") as folder, ExitStack() as stack:
        fleet = [Node(f"node-{each}", Path(folder, str(each))) for each in range(SIZE)]
        for node in fleet:
            stack.callback(node.close)
            node.configure({"agents": {"pm": {}}})
            node.up()
        yield fleet


def join_up(fleet):
    first, *others = fleet
    for node in others:
        ticket = first.call("invite", accept=True, introduce=True)["ticket"]
        node.call("join", ticket=ticket, accept=True, introduced="accept")
    for node in fleet:
        eventually(partial(is_linked_to_all, node), TIMEOUT)


def is_linked_to_all(node):
    return [peer["route"] for peer in node.call("peers")] == ["direct"] * (SIZE - 1)


def exchange_mail(fleet):
    for node in fleet:
        client = node.client("pm")
        for other in fleet:
            if other is not node:
                client.send_many(f"pm@{other.name}", [BODY])
    for node in fleet:
        eventually(lambda node=node: not node.call("status")["counts"]["queued"], TIMEOUT)


def check_mail(fleet):
    for node in fleet:
        got = sorted((each["from"], each["body"]) for each in node.client("pm").pages("inbox"))
        assert got == sorted((f"pm@{other.name}", BODY) for other in fleet if other is not node)


def spread(clients, source, status):
    """It includes asking each node in turn, so the true time is shorter."""
    address, deadline = f"pm@{source.name}", time.monotonic() + TIMEOUT
    clients[source].call("agents.set", name="pm", status=status)
    for client in clients.values():
        while not any(
            (each["address"], each["status"]) == (address, status)
            for each in client.pages("agents")
        ):
            assert time.monotonic() < deadline, f"a node never saw {address} {status}"


def bytes_sent(fleet):
    """By both ends of every link, as the kernel counts them, with the packets' headers."""
    ends = " or ".join(f"src {node.listen} or dst {node.listen}" for node in fleet)
    words = ["ss", "-HtinO", "state", "established", ends]
    sockets = subprocess.run(words, capture_output=True, text=True, check=True).stdout
    assert len(sockets.splitlines()) == LINK_ENDS, "some pair has no link, or has two"

    def total(counter):
        return sum(map(int, re.findall(rf"\b{counter}:(\d+)", sockets)))

    return total("bytes_sent") + PACKET_HEADERS * total("segs_out")


def cpu(fleet):
    return sum(cpu_seconds(node.daemon) for node in fleet)


def memory(fleet):
    return statistics.mean(node.daemon.memory_info().rss for node in fleet)


def measure():
    with strangers() as fleet:
        alone = memory(fleet)
        yield Figure("From the first ticket to all 435 links", timed(lambda: join_up(fleet)), "s")
        took = timed(lambda: exchange_mail(fleet))
        check_mail(fleet)
        yield Figure("Each sends to every other: 870 messages of 1 KiB", took, "s")

        clients = {node: node.client() for node in fleet}
        times = [
            timed(partial(spread, clients, fleet[each // 2], ("busy", "idle")[each % 2]))
            for each in range(CHANGES)
        ]
        yield Figure("A status change reaches all, median", statistics.median(times) * 1000, "ms")
        yield Figure(f"  the slowest of {CHANGES}", max(times) * 1000, "ms", at_most=1_000)

        sent, used, start = bytes_sent(fleet), cpu(fleet), time.perf_counter()
        time.sleep(IDLE_SECONDS)
        sent, used = bytes_sent(fleet) - sent, cpu(fleet) - used
        peer_seconds = LINK_ENDS * (time.perf_counter() - start)
        yield Figure("Idle traffic that a node sends, per peer", sent / peer_seconds, "bytes/s")
        yield Figure("Idle CPU, per peer", 100 * used / peer_seconds, "% of a core")
        yield Figure("Memory of a node with no peer", alone / 2**20, "MiB")
        yield Figure("Memory per peer", (memory(fleet) - alone) / (SIZE - 1) / 2**10, "KiB")

        used = cpu(fleet)
        for client in clients.values():
            for status in ("busy", "idle") * 2:
                client.call("agents.set", name="pm", status=status)
                time.sleep(0.05)  # Apart, since changes that come together travel together.
        spread(clients, fleet[-1], "idle")
        cost = (cpu(fleet) - used) / (4 * LINK_ENDS)
        yield Figure("CPU of a status change, per peer, at both ends", cost * 1000, "ms")
