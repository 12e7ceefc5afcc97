"""From `send` to the start of an idle process agent on another node."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from tests.benchmarks.bench import BODY, Figure, cpu_seconds, median_delivery, nodes
from tests.system.harness import eventually

RUNS = 100
IDLE_SECONDS = 30


def starter(fifo):
    """A command whose first act is to write to the pipe that we wait on."""
    return ["sh", "-c", f"echo > {fifo}"]


def until_started(pipe, action):
    start = time.perf_counter()
    action()
    os.read(pipe, 1)
    return time.perf_counter() - start


def wake_times(alpha, beta, pipe):
    source, operator, times = alpha.client("source"), beta.client(), []
    for _ in range(RUNS):
        times.append(until_started(pipe, lambda: source.send_many("idle-1@beta", [BODY])))
        eventually(lambda: not operator.status()["counts"]["unread"])
        time.sleep(0.01)
    return times


def team(fifo, count):
    return {
        "agents": {"sink": {}, "idle": {"command": starter(fifo), "input": "body", "count": count}}
    }


def measure():
    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(fifo := Path(folder, "started"))
        pipe = os.open(fifo, os.O_RDWR)
        spawns = []
        for _ in range(RUNS):
            started = []
            spawns.append(
                until_started(pipe, lambda s=started: s.append(subprocess.Popen(starter(fifo))))
            )
            started[0].wait()
            time.sleep(0.01)
        spawn = statistics.median(spawns)
        yield Figure("A bare spawn", spawn * 1000, "ms")

        with nodes(alpha={}, beta=team(fifo, 10)) as (alpha, beta):
            delivery = median_delivery(alpha, beta, runs=RUNS)
            few = statistics.median(wake_times(alpha, beta, pipe))
        yield Figure("A delivery to a waiting receiver", delivery * 1000, "ms")
        yield Figure("A wake-up, among 10 idle agents", few * 1000, "ms")
        yield Figure(
            "  against a spawn plus a delivery", few / (spawn + delivery), "times", at_most=3
        )

        with nodes(alpha={}, beta=team(fifo, 1_000)) as (alpha, beta):
            many = statistics.median(wake_times(alpha, beta, pipe))
            yield Figure("A wake-up, among 1,000 idle agents", many * 1000, "ms")
            yield Figure("  against 10", many / few, "times", at_most=1.5)
            before = cpu_seconds(beta.daemon)
            time.sleep(IDLE_SECONDS)
            share = (cpu_seconds(beta.daemon) - before) / IDLE_SECONDS
            yield Figure(
                "An idle node with a peer and 1,000 agents", share * 100, "% of a core", at_most=0.5
            )
        os.close(pipe)
