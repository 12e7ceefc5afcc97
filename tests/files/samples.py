"""Files to send, and what arrived of them."""

import hashlib
import random
import struct
import zlib
from pathlib import Path

import trio

from meshpost.units import MIB
from node.files.blobs import Blobs
from node.schema import open_database
from tests.simulation.world import elapse


def write(path, size=1_000, seed=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(random.Random(f"{path.name!a} {seed}").randbytes(size))
    return str(path)


def write_large(path, size):
    """Each MiB differs from the others. Returns its SHA-256."""
    block, digest = bytearray(random.Random(0).randbytes(MIB)), hashlib.sha256()
    with path.open("wb") as file:
        for number in range(size // MIB):
            block[::4096] = number.to_bytes(4, "big") * 64
            digest.update(block)
            file.write(block)
    return digest.hexdigest()


def sha256(path):
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_png(path, width=480, height=200):
    """A falling curve."""

    def part(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    rows = b"".join(
        b"\0" + bytes(90 if height - y < height * 0.99**x else 245 for x in range(width))
        for y in range(height)
    )
    head = part(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        b"\x89PNG\r\n\x1a\n" + head + part(b"IDAT", zlib.compress(rows)) + part(b"IEND", b"")
    )
    return str(path)


def contents(message):
    return {each["name"]: Path(each["path"]).read_bytes() for each in message["attachments"]}


def stored(node):
    """The size of each file in the node's store, whole or not."""
    return sorted(each.stat().st_size for each in node.home.files.rglob("*") if each.is_file())


async def on_disk(world, name, config=None):
    node = await world.add(name, config, start=False)
    node.db = open_database(node.home.database)
    node.home.key.write_text(name.encode().ljust(32, b".").hex() + "\n")
    await node.start()
    return node


def blob_of(node, path):
    return Blobs(node.home.files).path(sha256(path))


async def done(node):
    [row] = await node.items("outbox")
    return row["progress"]["done"]


async def until_swept():
    await elapse(5)


def throttle_new_wires(world, rate):
    connect = world.connect

    async def connect_slowly(*ends):
        stream = await connect(*ends)
        throttle(world.wires[-1], rate)
        return stream

    world.connect = connect_slowly


def throttle(wire, rate):
    """From now on, each end's writes take the time that they would at `rate` bytes a second."""
    for name, (outlet, _) in wire._ways.items():

        async def slowly(name=name, outlet=outlet):
            _, inlet = wire._ways[name]
            data = outlet.get_data_nowait()
            for start in range(0, len(data), 16_384):
                piece = data[start : start + 16_384]
                await trio.sleep(len(piece) / rate)
                if wire.is_cut:
                    raise trio.BrokenResourceError("the wire was cut")
                wire.carried += piece
                inlet.put_data(piece)

        outlet.send_all_hook = slowly
