"""Whole commands, against an interpreter that does nothing."""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from tests.benchmarks.bench import Figure, nodes, timed

RUNS = 40
MESHPOST = str(Path(sys.executable).with_name("meshpost"))
MOST = 2.5


def against_python(command, home, stdin=b"", code=0):
    """Median seconds of the command, and of `python -c pass`, run in turns."""
    env = {**os.environ, "MESHPOST_HOME": str(home)}

    def once(argv, code):
        def run():
            ran = subprocess.run(argv, env=env, input=stdin, capture_output=True)
            assert ran.returncode == code, ran.stderr

        return timed(run)

    pairs = [(once(command, code), once([sys.executable, "-c", "pass"], 0)) for _ in range(RUNS)]
    return tuple(map(statistics.median, zip(*pairs, strict=True)))


def measure():
    with nodes(alpha={}, beta={"agents": {"pm": {}, "dev": {}}}) as (alpha, beta):

        def ratio(name, node, words, **how):
            took, bare = against_python([MESHPOST, *words], node.home, **how)
            return Figure(f"{name}, against python -c pass", took / bare, "times", at_most=MOST)

        send, bare = against_python([MESHPOST, "send", "user@beta", "hello"], alpha.home)
        yield Figure("python -c pass", bare * 1000, "ms")
        yield Figure("meshpost send, until the other node's verdict", send * 1000, "ms")
        yield Figure("meshpost send, against python -c pass", send / bare, "times", at_most=MOST)
        options = ["--json", "--home", str(beta.home), "--wait", "30s"]
        words = ["send", "dev", "-", "--as", "pm", "-p", "P1", *options]
        yield ratio("send with options and stdin", beta, words, stdin=b"hello")
        words = ["recv", "--as", "dev", "--max", "1", *options]
        yield ratio("recv with options", beta, words)
        beta.client("pm").send_many("dev", ["It builds \N{EM DASH} please review."] * RUNS)
        yield ratio("meshpost recv", beta, ["recv", "--as", "dev", "--max", "1"])
        yield ratio("meshpost recv of no mail", beta, ["recv", "--as", "dev"], code=4)
