"""What the benchmarks share. Each `bench_NAME.py` has a `measure()` that yields figures."""

import multiprocessing
import statistics
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from meshpost import Client
from tests.system.harness import Node, pair

BODY = "x" * 1024
IN_FLIGHT = 250
SINK = {"agents": {"sink": {}}}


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


def race(produce, consume):
    """Seconds from the start of `produce` to the end of `consume`, which gets its own process."""
    ours, theirs = multiprocessing.Pipe()

    def consumer():
        consume(lambda: theirs.send("ready"))
        theirs.send(time.monotonic())

    process = multiprocessing.get_context("fork").Process(target=consumer)
    process.start()
    theirs.close()
    ours.recv()
    start = time.monotonic()
    produce()
    end = ours.recv()
    process.join()
    return end - start


def mail_rate(alpha, beta, count):
    """Messages/s from the first send until the consumer's last ack is on disk."""

    def consume(ready):
        with Client(agent="sink", home=beta.home) as sink:
            sink.status()
            ready()
            seen = 0
            while seen < count:
                messages = sink.receive(limit=IN_FLIGHT, wait=30)
                assert messages, f"only {seen} of {count} came"
                seen += sink.ack([message.id for message in messages])

    return count / race(lambda: queue(alpha, count), consume)


def queue(alpha, count):
    with Client(agent="source", home=alpha.home) as source:
        for _ in range(count // IN_FLIGHT):
            source.send_many("sink@beta", [BODY] * IN_FLIGHT)


@contextmanager
def deliveries(alpha, beta, priority="P3"):
    """Yields a function that sends one message to a receiver that waits in a process of its own.

    It gives the seconds from the call that sends to the return of the call that receives.
    """
    ours, theirs = multiprocessing.Pipe()

    def receiver():
        with Client(agent="sink", home=beta.home) as sink:
            while True:
                [message] = sink.call("receive", wait=300, priority=priority)["messages"]
                arrived = time.monotonic()
                sink.ack(message["id"])
                theirs.send(arrived)

    def deliver():
        time.sleep(0.01)  # The receiver is waiting, and nodes with nothing else to do are at rest.
        start = time.monotonic()
        source.send("sink@beta", BODY, priority)
        return ours.recv() - start

    process = multiprocessing.get_context("fork").Process(target=receiver)
    process.start()
    theirs.close()
    try:
        with Client(agent="source", home=alpha.home) as source:
            yield deliver
    finally:
        process.kill()
        process.join()


def median_delivery(alpha, beta, priority="P3", runs=300):
    with deliveries(alpha, beta, priority) as deliver:
        return statistics.median(deliver() for _ in range(runs))
