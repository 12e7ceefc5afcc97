"""The resident memory of a shim, whose command has printed 10 MB."""

import psutil

from meshpost.units import MIB
from tests.benchmarks.bench import Figure, nodes
from tests.system.harness import eventually

SCRIPT = "yes 'a line of output' | head -c 10000000; exec sleep 600"
COMMAND = ["sh", "-c", SCRIPT]


def shim_of(node, start):
    """The parent of the command that `start` sets off, once that has printed all."""
    before = node.at_work()
    start()

    def sleepers():
        return [each for each in node.at_work() if each not in before and is_asleep(each)]

    [command] = eventually(sleepers)
    return command.parent()


def is_asleep(process):
    try:
        return process.cmdline() == ["sleep", "600"]
    except psutil.Error:
        return False


def measure():
    with nodes(alpha={"agents": {"worker": {"command": COMMAND}}}) as (alpha,):
        starts = {
            "a job": lambda: alpha.call("jobs.run", command=COMMAND),
            "a job with --fail-on": lambda: alpha.call("jobs.run", command=COMMAND, failOn="NaN"),
            "an activation": lambda: alpha.call("send", to="worker", body="Go."),
        }
        for name, start in starts.items():
            shim = shim_of(alpha, start)
            yield Figure(f"The shim of {name}", shim.memory_info().rss / MIB, "MiB", at_most=10)
        yield Figure("The server that forks them", shim.parent().memory_info().rss / MIB, "MiB")
