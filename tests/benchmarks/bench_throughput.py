"""1 KiB messages from producer to consumer, beside Redis Streams and NATS JetStream."""

import statistics

from tests.benchmarks import rivals
from tests.benchmarks.bench import SINK, Figure, cpu_seconds, mail_rate, median_delivery, nodes

MESSAGES = 30_000
ROUNDS = 5


def measure():
    with (
        nodes(alpha={}, beta=SINK) as (alpha, beta),
        rivals.redis_server() as redis,
        rivals.nats_server() as nats,
    ):
        write, delivery = rivals.redis_write(redis), median_delivery(alpha, beta)
        before = [cpu_seconds(node.daemon) for node in (alpha, beta)]
        rounds = []
        for _ in range(ROUNDS):  # In turns, so that a slow spell of the machine hits all three.
            ours = mail_rate(alpha, beta, MESSAGES)
            rounds.append(
                (ours, rivals.jetstream_rate(nats, MESSAGES), rivals.redis_rate(redis, MESSAGES))
            )
        spent = [cpu_seconds(node.daemon) for node in (alpha, beta)]
    ours, jetstream, streams = map(statistics.median, zip(*rounds, strict=True))
    yield Figure("meshpost: two synced hops, sealed", ours, "messages/s", at_least=3_000)
    yield Figure("JetStream: one hop, clear, acks before it syncs", jetstream, "messages/s")
    yield Figure("Redis Streams: one synced hop, clear", streams, "messages/s")
    yield Figure("meshpost against JetStream", ours / jetstream, "times", at_least=0.8)
    for side, start, end in zip(("sending", "receiving"), before, spent, strict=True):
        yield Figure(
            f"CPU of the {side} node", (end - start) / MESSAGES / ROUNDS * 1e6, "µs/message"
        )
    yield Figure("One synced Redis write, p50", write * 1000, "ms")
    yield Figure("Send to a waiting receiver, p50", delivery * 1000, "ms")
    yield Figure("  against the Redis write", delivery / write, "times", at_most=4)
