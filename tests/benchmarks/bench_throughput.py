"""1 KiB messages from client to client across two nodes, synced on both, and acked."""

import multiprocessing
import statistics
import time

from node import Client
from tests.benchmarks.bench import BODY, Figure, cpu_seconds, nodes

MESSAGES = 20_000
IN_FLIGHT = 250
ROUNDS = 3


def consume(home, count, pipe):
    with Client(agent="sink", home=home) as sink:
        sink.status()
        pipe.send("ready")
        seen = set()
        while len(seen) < count:
            ids = [message.id for message in sink.receive(limit=IN_FLIGHT, wait=30)]
            assert ids, f"only {len(seen)} of {count} came"
            sink.ack(ids)
            seen.update(ids)
    pipe.send(time.monotonic())


def rate(alpha, beta, count=MESSAGES):
    """From the first send until the consumer's last ack is on disk."""
    ours, theirs = multiprocessing.Pipe()
    consumer = multiprocessing.Process(target=consume, args=(beta.home, count, theirs))
    consumer.start()
    theirs.close()
    ours.recv()
    with Client(agent="source", home=alpha.home) as source:
        start = time.monotonic()
        for _ in range(count // IN_FLIGHT):
            source.send_many("sink@beta", [BODY] * IN_FLIGHT)
    end = ours.recv()
    consumer.join()
    return count / (end - start)


def measure():
    with nodes(alpha={}, beta={"agents": {"sink": {}}}) as (alpha, beta):
        before = [cpu_seconds(node.daemon) for node in (alpha, beta)]
        rates = [rate(alpha, beta) for _ in range(ROUNDS)]
        yield Figure("Across two nodes", statistics.median(rates), "messages/s", at_least=3_000)
        for side, node, start in zip(("sending", "receiving"), (alpha, beta), before, strict=True):
            spent = (cpu_seconds(node.daemon) - start) / (MESSAGES * ROUNDS)
            yield Figure(f"CPU of the {side} node", spent * 1e6, "µs/message")
