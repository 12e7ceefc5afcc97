"""What idle log, pid and git sentinels cost, and how fast a log is searched, beside `grep -E`."""

import os
import random
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from tests.benchmarks.bench import Figure, nodes, timed
from tests.scheduler.probing import Git

ARMED = 1_000
CLIENTS = 2  # That arm each kind at once.
IDLE_SECONDS = 10  # Two rounds of the slow check.
# On a disk, removing the repositories alone can take over a minute.
IN_MEMORY = "/dev/shm" if Path("/dev/shm").is_dir() else None
LOG_BYTES = 128 * 10**6
RUNS = 2
LAST_LINE = "2030-01-01 12:00:00 ERROR Traceback 0123456789abcdef took 12345 ms\n"
PATTERNS = {
    "a word": "Traceback",
    "an alternation": "ERROR|FATAL|Traceback|out of memory",
    "classes": "took [0-9]{5,} ms$",
    "anchors": "^[0-9-]+ [0-9:]+ (ERROR|FATAL) ",
    "no fixed text": "[0-9a-f]{16}",
}


def logs(root, stack):
    for number in range(ARMED):
        (log := root / str(number) / "app.log").parent.mkdir()
        log.write_text("starting\n")
        yield {"path": str(log), "pattern": r"FAILED \d+"}


def processes(root, stack):
    for _ in range(ARMED):
        process = stack.enter_context(subprocess.Popen(["sleep", "600"]))
        stack.callback(process.kill)
        yield {"pid": process.pid}


def repositories(root, stack):
    git = Git(root / "first")
    git.commit("First")
    shutil.rmtree(git.path / ".git/hooks", ignore_errors=True)
    for number in range(ARMED):
        yield {"repo": str(shutil.copytree(git.path, root / str(number)))}


def cpu_with_children(node):
    return sum(node.daemon.cpu_times()[:4])


def arm(node, kind, targets):
    with node.client() as operator:
        for params in targets:
            operator.call("watch", kind=kind, params=params)


def idle_costs():
    """Each kind has a node of its own, and all that the node spends counts."""
    with ExitStack() as stack:
        root, armed = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=IN_MEMORY))), {}
        with ThreadPoolExecutor(3 * CLIENTS) as clients:
            arming = []
            for kind, make in {"git": repositories, "log": logs, "pid": processes}.items():
                (root / kind).mkdir()
                [armed[kind]] = stack.enter_context(nodes(alpha={}))
                targets = list(make(root / kind, stack))
                shares = (targets[start::CLIENTS] for start in range(CLIENTS))
                arming += [clients.submit(arm, armed[kind], kind, share) for share in shares]
        for each in arming:
            each.result()
        time.sleep(1)
        before = {kind: cpu_with_children(node) for kind, node in armed.items()}
        time.sleep(IDLE_SECONDS)
        spent = {kind: cpu_with_children(node) - before[kind] for kind, node in armed.items()}
        for kind, node in armed.items():
            assert not node.client().inbox()
            share = spent[kind] / IDLE_SECONDS * 100
            yield Figure(f"1,000 idle {kind} sentinels", share, "% of a core", at_most=2)


def write_log(path, level="INFO"):
    """Only its last line matches."""
    chance = random.Random(0)
    words = ["request", "worker", "cache", "stored", "Table", "retry", "queue", "step", "Flushed"]
    block = "".join(
        f"2030-01-01 12:{number // 60 % 60:02}:{number % 60:02} {level} "
        f"{' '.join(chance.choices(words, k=6))} id={chance.getrandbits(32):08x} "
        f"took {chance.randrange(2_000)} ms\n"
        for number in range(10_000)
    ).encode()
    path.write_bytes(block * (LOG_BYTES // len(block)) + LAST_LINE.encode())


def scan(name, operator, log, pattern):
    """From the call that arms to the notice, and from grep's start to its end. The best of each."""

    def ours():
        params = {"path": str(log), "pattern": pattern, "fromStart": True}
        sentinel = operator.call("watch", kind="log", params=params)
        assert operator.wait_for(sentinel["id"], 120).data["line"] == LAST_LINE.strip()

    def grep():
        env = os.environ | {"LC_ALL": "C"}  # Its fastest.
        found = subprocess.check_output(["grep", "-E", pattern, log], env=env, text=True)
        assert found == LAST_LINE

    own, other = (min(timed(each) for _ in range(RUNS)) for each in (ours, grep))
    yield Figure(f"Searching a log, against grep -E: {name}", other / own, "", at_least=0.1)
    yield Figure("  its rate", log.stat().st_size / own / 1e6, "MB/s")


def scans():
    with tempfile.TemporaryDirectory() as root, nodes(alpha={}) as [node]:
        operator = node.client()
        write_log(log := Path(root, "app.log"))
        for name, pattern in PATTERNS.items():
            yield from scan(name, operator, log, pattern)
        for name, level in {"not ASCII": "✓ réussi", "in colour": "\x1b[32mINFO\x1b[0m"}.items():
            write_log(log, level)
            yield from scan(f"a word, {name}", operator, log, PATTERNS["a word"])


def measure():
    yield from scans()
    yield from idle_costs()
