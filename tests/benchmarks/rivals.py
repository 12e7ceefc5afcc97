"""Redis Streams and NATS JetStream, driven as meshpost is: a producer and a consumer process."""

import asyncio
import socket
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager

import nats
import redis

from tests.benchmarks.bench import BODY, IN_FLIGHT, race, timed
from tests.programs import need
from tests.system.harness import eventually, reserve_port


@contextmanager
def server(program, arguments):
    port, claim = reserve_port()
    with claim, tempfile.TemporaryDirectory(prefix="meshpost-bench-") as folder:
        words = arguments.format(port=port, folder=folder).split()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with subprocess.Popen([need(program), *words], **quiet) as process:
            try:
                eventually(lambda: listens(port))
                yield port
            finally:
                process.terminate()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def redis_server():
    synced = "--appendonly yes --appendfsync always"
    return server("redis-server", "--bind 127.0.0.1 --port {port} --dir {folder} " + synced)


def nats_server():
    return server("nats-server", "--addr 127.0.0.1 --port {port} --jetstream --store_dir {folder}")


def redis_write(port, runs=300):
    """Median seconds of one synced write, from rest, as meshpost's delivery is measured."""
    client, times = redis.Redis("127.0.0.1", port), []
    for _ in range(runs):
        time.sleep(0.01)
        times.append(timed(lambda: client.xadd("single", {"body": BODY})))
    return statistics.median(times)


def redis_rate(port, count):
    client = redis.Redis("127.0.0.1", port)
    client.delete("mail")
    client.xgroup_create("mail", "sink", mkstream=True)

    def consume(ready):
        sink, seen = redis.Redis("127.0.0.1", port), 0
        ready()
        while seen < count:
            [(_, entries)] = sink.xreadgroup("sink", "one", {"mail": ">"}, IN_FLIGHT, block=30_000)
            sink.xack("mail", "sink", *(entry for entry, _ in entries))
            seen += len(entries)

    def produce():
        for _ in range(count // IN_FLIGHT):
            batch = client.pipeline(transaction=False)
            for _ in range(IN_FLIGHT):
                batch.xadd("mail", {"body": BODY})
            batch.execute()

    return count / race(produce, consume)


def jetstream_rate(port, count):
    url, name = f"nats://127.0.0.1:{port}", f"mail{time.monotonic_ns()}"

    async def consume(ready):
        async with await nats.connect(url) as connection:
            stream, seen = connection.jetstream(), 0
            await stream.add_stream(name=name, subjects=[name], storage="file")
            sink = await stream.pull_subscribe(name, "sink")
            ready()
            while seen < count:
                *others, last = await sink.fetch(min(IN_FLIGHT, count - seen), timeout=30)
                for message in others:
                    await message.ack()
                await last.ack_sync()
                seen += len(others) + 1

    async def produce():
        async with await nats.connect(url) as connection:
            stream, body = connection.jetstream(), BODY.encode()
            for _ in range(count // IN_FLIGHT):
                acks = [await stream.publish_async(name, body) for _ in range(IN_FLIGHT)]
                await asyncio.gather(*acks)

    return count / race(lambda: asyncio.run(produce()), lambda ready: asyncio.run(consume(ready)))
