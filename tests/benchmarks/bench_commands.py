"""Whole commands, against an interpreter that does nothing."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.bench import Figure, nodes, timed

RUNS = 40
MESHPOST = str(Path(sys.executable).with_name("meshpost"))


def against_python(command, home, stdin=b""):
    """Median seconds of the command, and of `python -c pass`, run in turns."""
    env = {**os.environ, "MESHPOST_HOME": str(home)}

    def once(argv):
        how = {"env": env, "input": stdin, "stdout": subprocess.DEVNULL, "check": True}
        return timed(lambda: subprocess.run(argv, **how))

    pairs = [(once(command), once([sys.executable, "-c", "pass"])) for _ in range(RUNS)]
    return tuple(map(statistics.median, zip(*pairs, strict=True)))


def measure():
    with nodes(alpha={}, beta={}) as (alpha, _):
        send, bare = against_python([MESHPOST, "send", "user@beta", "hello"], alpha.home)
        yield Figure("python -c pass", bare * 1000, "ms")
        yield Figure("meshpost send, until the other node's verdict", send * 1000, "ms")
        yield Figure("meshpost send, against python -c pass", send / bare, "times", at_most=8)
