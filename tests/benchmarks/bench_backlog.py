"""What a long queue costs: memory, and the time of a P0 behind it."""

import statistics

from meshpost.units import MIB
from tests.benchmarks.bench import SINK, Figure, deliveries, median_delivery, nodes, queue
from tests.system.harness import eventually

BEHIND = 50_000


def memory(node):
    return node.daemon.memory_info().rss / MIB


def measure():
    with nodes(alpha={}, beta=SINK | {"policy": [{"action": "accept", "maxPriority": "P0"}]}) as (
        alpha,
        beta,
    ):
        yield Figure("Memory of an idle node with a peer", memory(alpha), "MiB", at_most=80)
        empty = median_delivery(alpha, beta, "P0", runs=100)
        beta.down()
        queue(alpha, 10_000)
        few = memory(alpha)
        queue(alpha, 90_000)
        yield Figure("Memory with 10,000 queued", few, "MiB")
        yield Figure("  with 100,000, against that", memory(alpha) / few, "times", at_most=1.3)

        beta.up()
        eventually(lambda: alpha.sees(beta))
        operator, times = alpha.client(), []
        with deliveries(alpha, beta, "P0") as deliver:
            while operator.status()["counts"]["queued"] >= BEHIND:
                times.append(deliver())
        behind = statistics.median(times)
        yield Figure("A P0 with nothing queued, p50", empty * 1000, "ms")
        yield Figure(f"A P0 behind {BEHIND:,} or more, p50 of {len(times)}", behind * 1000, "ms")
        yield Figure("  against nothing queued", behind / empty, "times", at_most=25)
