"""What the benchmarks share. Each `bench_NAME.py` has a `measure()` that yields figures."""

import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.system.harness import Node, pair

BODY = "x" * 1024


class Figure(NamedTuple):
    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self):
        too_low = self.at_least is not None and self.value < self.at_least
        return too_low or (self.at_most is not None and self.value > self.at_most)

    def __str__(self):
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        target = "".join(f"{word} {bound:,}" for word, bound in bounds if bound is not None)
        verdict = target and f"{target}: {'MISSED' if self.missed else 'met'}"
        return f"{self.name:<58}{value:>9} {self.unit:<12}{verdict}".rstrip()


@contextmanager
def nodes(**configs):
    """Real daemons by name, each paired with the first."""
    with tempfile.TemporaryDirectory(prefix="meshpost-bench-") as folder, ExitStack() as stack:
        made = []
        for name, config in configs.items():
            node = Node(name, Path(folder, name))
            stack.callback(node.close)
            node.configure(config)
            made.append(node.up())
            if len(made) > 1:
                pair(made[0], node)
        yield made


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def percentile(samples, share):
    return statistics.quantiles(samples, n=100, method="inclusive")[share - 1]


def cpu_seconds(process):
    times = process.cpu_times()
    return times.user + times.system
