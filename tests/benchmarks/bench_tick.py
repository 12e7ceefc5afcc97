"""What a wake-up costs beside many agents that wait for a slot, and beside many projects."""

import json
import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.benchmarks.bench import BODY, Figure, cpu_seconds, nodes
from tests.benchmarks.bench_waking import starter, until_started
from tests.system.harness import eventually

RUNS = 100
PROJECTS = 900
NO_NUDGE = {"noEffectNudge": {"enabled": False}}
# Each has work for the tick, which is not yet due.
MONITORED = {
    "quietAgentMonitor": {"enabled": True, "rules": [{"agent": "pm", "recipient": "user"}]}
}


def wait_until_read(operator):
    eventually(lambda: not operator.status()["counts"]["unread"])


def cpu_of_a_post(fifo, pipe, count, posts):
    """The node's own seconds, from the send until every member's activation is over."""
    team = {"agents": {"idle": {"command": starter(fifo), "count": count}}, "scheduler": NO_NUDGE}
    with nodes(alpha=team) as (alpha,):
        operator = alpha.client()
        # What only a node's first activation costs is in neither figure.
        until_started(pipe, lambda: operator.send("idle-1", BODY))
        wait_until_read(operator)
        before = cpu_seconds(alpha.daemon)
        for _ in range(posts):
            operator.send("#project", BODY)
            for _ in range(count):
                os.read(pipe, 1)
            wait_until_read(operator)
        return (cpu_seconds(alpha.daemon) - before) / posts


def add_projects(node):
    operator, file = node.client(), node.home.parent / "project.yaml"
    for number in range(PROJECTS):
        name = f"project-{number}"
        file.write_text(json.dumps({"name": name, "agents": {"pm": {}}, "scheduler": MONITORED}))
        operator.call("project.add", file=str(file))
        operator.call("project.start", name=name)


def median_wakes(some, pipe):
    """On each node in turn, so that a change in the machine's load falls on all alike."""
    times = {node.client(): [] for node in some}
    for _ in range(RUNS):
        for operator, own in times.items():
            own.append(until_started(pipe, lambda o=operator: o.send_many("idle", [BODY])))
            wait_until_read(operator)
            time.sleep(0.01)
    return map(statistics.median, times.values())


def posts(fifo, pipe):
    few, many = cpu_of_a_post(fifo, pipe, 100, 3), cpu_of_a_post(fifo, pipe, 1_000, 1)
    yield Figure("The node's CPU for a post that wakes 100 agents", few, "s")
    yield Figure("  that wakes 1,000", many, "s")
    yield Figure("  against 100", many / few, "times", at_most=12)


def projects(fifo, pipe):
    team = {"agents": {"idle": {"command": starter(fifo), "input": "body"}}}
    with nodes(alpha=team) as (alpha,), nodes(beta=team) as (beta,):
        add_projects(beta)
        before = [cpu_seconds(node.daemon) for node in (alpha, beta)]
        alone, beside = median_wakes((alpha, beta), pipe)
        cost = (cpu_seconds(beta.daemon) - before[1]) / (cpu_seconds(alpha.daemon) - before[0])
    yield Figure("A wake-up with no other project", alone * 1000, "ms")
    yield Figure(f"  with {PROJECTS} running, each with a monitor", beside * 1000, "ms")
    yield Figure("  against none", beside / alone, "times", at_most=1.3)
    yield Figure("  in the node's CPU, against none", cost, "times")


def measure():
    with tempfile.TemporaryDirectory() as folder:
        os.mkfifo(fifo := Path(folder, "started"))
        pipe = os.open(fifo, os.O_RDWR)
        yield from posts(fifo, pipe)
        yield from projects(fifo, pipe)
        os.close(pipe)
