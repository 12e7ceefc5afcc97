"""How long other mail waits while the operator decides 50,000 held messages."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.bench import BODY, IN_FLIGHT, Figure, deliveries, nodes
from tests.system.harness import eventually

HELD = 50_000
HOLDING = {
    "agents": {"sink": {}, "guarded": {}},
    "policy": [{"to": "guarded", "action": "hold"}],
    "limits": {"heldPerPeer": HELD},
}


def hold(alpha, beta):
    source, operator = alpha.client("source"), beta.client()
    for _ in range(HELD // IN_FLIGHT):
        source.send_many("guarded@beta", [BODY] * IN_FLIGHT)
    eventually(lambda: operator.status()["counts"]["held"] == HELD, 120)


def waits_during(decision):
    """The seconds that it takes, and those of each message that beta delivers meanwhile."""
    with nodes(alpha={}, beta=HOLDING) as (alpha, beta):
        hold(alpha, beta)
        with deliveries(beta, beta) as deliver, ThreadPoolExecutor() as threads:
            deliver()
            start, waits = time.monotonic(), []
            decided = threads.submit(beta.call, decision, all=True)
            while not decided.done():
                waits.append(deliver())
            assert decided.result()["count"] == HELD
            return time.monotonic() - start, waits


def measure():
    for decision in ("approve", "deny"):
        took, waits = waits_during(decision)
        yield Figure(f"`{decision} --all` of {HELD:,}", took, "s")
        middle = statistics.median(waits)
        yield Figure(f"  other mail meanwhile, p50 of {len(waits)}", middle * 1000, "ms")
        yield Figure("  the longest", max(waits) * 1000, "ms", at_most=100)
