"""From the rename of DONE to the waiting agent on another node; the cost of armed sentinels."""

import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.benchmarks.bench import BODY, Figure, cpu_seconds, nodes, percentile

RUNS = 300
ARMED = 1_000
IDLE_SECONDS = 30
LEAST_WATCHES, LEAST_INSTANCES = 8_192, 128  # The lowest defaults that Linux has.


def wake_times(alpha, beta):
    giver, worker, times = alpha.client("pm"), beta.client("worker"), []

    def wait():
        [notice] = giver.receive(wait=30)
        return time.perf_counter(), notice

    with ThreadPoolExecutor(1) as waiter:
        for _ in range(RUNS):
            giver.call("task", to="worker@beta", body="Build it.")
            [task] = worker.receive(wait=30)
            worker.ack(task.id)
            folder, waiting = Path(task.data["runDir"]), waiter.submit(wait)
            time.sleep(0.03)  # Both nodes are at rest, and the giver is waiting.
            (folder / "report.md").write_text(BODY)
            (folder / "DONE.tmp").write_text('{"status": "done"}')
            start = time.perf_counter()
            (folder / "DONE.tmp").rename(folder / "DONE")
            arrived, notice = waiting.result()
            assert (notice.kind, notice.data["task"]) == ("sentinel.matched", task.id)
            giver.ack(notice.id)
            times.append(arrived - start)
    return times


def watches_of(node):
    """How many each of its inotify instances has."""
    held = [
        link for link in Path(f"/proc/{node.pid}/fd").iterdir() if "inotify" in str(link.resolve())
    ]
    return [
        (fd.parent.with_name("fdinfo") / fd.name).read_text().count("inotify wd") for fd in held
    ]


def cost(node, root):
    operator, memory = node.client(), node.daemon.memory_info().rss
    for number in range(ARMED):
        (folder := root / str(number)).mkdir()
        operator.call("watch", kind="file", params={"path": str(folder / "ready")})
    time.sleep(1)
    before = cpu_seconds(node.daemon)
    time.sleep(IDLE_SECONDS)
    share = (cpu_seconds(node.daemon) - before) / IDLE_SECONDS
    grown = (node.daemon.memory_info().rss - memory) / 2**20
    assert not operator.inbox()
    yield Figure("1,000 file sentinels in 1,000 folders", share * 100, "% of a core", at_most=1)
    yield Figure("  more memory", grown, "MiB", at_most=50)
    if Path("/proc/sys/fs/inotify").exists():
        watches = watches_of(node)
        yield Figure("  inotify instances", len(watches), "", at_most=LEAST_INSTANCES)
        yield Figure("  inotify watches", sum(watches), "", at_most=LEAST_WATCHES)


def measure():
    team = {"agents": {"worker": {}}}
    with tempfile.TemporaryDirectory() as root, nodes(alpha={}, beta=team) as (alpha, beta):
        yield from cost(beta, Path(root))
        times = wake_times(alpha, beta)
    yield Figure(
        "From DONE to the giver, beside those: median", statistics.median(times) * 1e3, "ms"
    )
    yield Figure("  p99", percentile(times, 99) * 1e3, "ms", at_most=100)
