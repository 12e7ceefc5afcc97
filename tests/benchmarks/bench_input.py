"""What 20 MB of mail to eight agents costs their node, in memory and on disk."""

import itertools
import os
import random
import string
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.benchmarks.bench import Figure, nodes
from tests.system.harness import eventually

AGENTS, POSTS, SIZE = 8, 20, 1_000_000
VOCABULARY = 50_000
# It reads all of its input, and is slow enough for all eight to run at once.
READER = ["sh", "-c", 'cat - "$MESHPOST_INPUT" | wc -c; sleep 0.3']


def prose():
    """Words with the frequencies of a language, so that the search index has its usual size."""
    chance = random.Random(0)
    words = [
        "".join(chance.choices(string.ascii_lowercase, k=chance.randint(2, 9)))
        for _ in range(VOCABULARY)
    ]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))
    for number in range(POSTS):
        text = " ".join(chance.choices(words, cum_weights=weights, k=SIZE // 3))
        yield f"post{number} {text}"[:SIZE]


def disk(home):
    """Blocks in use by the whole home: the database, its WAL, the index, inputs and logs."""
    used = 0
    for folder, _, files in os.walk(home):
        for name in (".", *files):
            with suppress(FileNotFoundError):
                used += Path(folder, name).lstat().st_blocks * 512
    return used


@contextmanager
def disk_samples(home):
    samples, over = [], threading.Event()

    def sample():
        while not over.wait(0.02):
            samples.append(disk(home))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        over.set()
        sampler.join()


def measure():
    posts = list(prose())
    team = {"w": {"command": READER, "count": AGENTS}}
    config = {"agents": team, "scheduler": {"noEffectNudge": {"enabled": False}}}
    with nodes(alpha=config) as [node], disk_samples(node.home) as samples:
        operator = node.client()
        operator.call("project.stop", name="default")  # So that all of it waits for each agent.
        ids = [operator.send("#project", post).id for post in posts]
        operator.call("project.start", name="default")
        for each in ids:
            eventually(lambda each=each: operator.call("trace", id=each)["state"] == "read", 120)
        eventually(lambda: operator.call("search", query=f"post{POSTS - 1}")["items"], 120)
        mail = POSTS * SIZE
        yield Figure("Peak memory of the node", node.peak_memory, "MiB", at_most=150)
        yield Figure(
            "Its home once all is read and indexed", disk(node.home) / mail, "times", None, 3
        )
        yield Figure("  at its largest, while eight agents run", max(samples) / mail, "times")
