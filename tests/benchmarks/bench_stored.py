"""The rate of nodes that have stored a million messages. It takes minutes, and 4 GiB of disk."""

import statistics

from tests.benchmarks.bench import SINK, Figure, mail_rate, nodes

STORED = 1_000_000
MESSAGES = 20_000
ROUNDS = 3


def measure():
    with nodes(alpha={}, beta=SINK) as full:
        for _ in range(10):
            mail_rate(*full, STORED // 10)
        rounds = []
        for _ in range(ROUNDS):
            with nodes(alpha={}, beta=SINK) as empty:
                rounds.append((mail_rate(*empty, MESSAGES), mail_rate(*full, MESSAGES)))
    none, million = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("With none stored", none, "messages/s")
    yield Figure(f"With {STORED:,} stored", million, "messages/s")
    yield Figure("  against none", million / none, "times", at_least=0.7)
