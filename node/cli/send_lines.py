"""`send --lines`: stdin as batches of numbered lines, each sent as soon as it is there."""

import codecs
import os
import select
from collections.abc import Callable, Iterator

from envelope.limits import BODY_CEILING
from meshpost.errors import BadInput
from meshpost.units import MIB
from node.cli.values import NOT_UTF8, too_large

BATCH_LINES = 1_000
BATCH_BYTES = MIB
_STDIN = 0

Batch = list[tuple[int, str]]
SendMany = Callable[[list[str]], list[str]]


def send_lines(send_many: SendMany) -> Iterator[list[str]]:
    """The ids of each batch, once it is on disk. All lines before a bad one are sent."""
    batch: Batch = []
    number = 0
    for lines in _arrivals():
        for line in lines:
            number += 1
            try:
                body = _decode(line, number)
            except BadInput:
                yield from _send(send_many, batch)
                raise
            if body.strip():
                batch.append((number, body))
            if len(batch) == BATCH_LINES:
                yield from _send(send_many, batch)
                batch = []
        yield from _send(send_many, batch)
        batch = []


def _arrivals() -> Iterator[list[bytearray]]:
    """The whole lines that have come so far. An endless line is cut off, to be refused."""
    pending = bytearray()
    while chunk := _read_available():
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            yield lines
        if len(pending) > BODY_CEILING + len(codecs.BOM_UTF8 + b"\r"):
            break
    yield [pending]


def _read_available() -> bytes:
    select.select([_STDIN], [], [])  # The caller may have left stdin non-blocking.
    return os.read(_STDIN, BATCH_BYTES)


def _decode(line: bytearray, number: int) -> str:
    line = line.removesuffix(b"\r")
    if number == 1:
        line = line.removeprefix(codecs.BOM_UTF8)
    if len(line) > BODY_CEILING:
        raise _bad_line(number, f"It {too_large(BODY_CEILING)}")
    try:
        return line.decode()
    except UnicodeDecodeError:
        raise _bad_line(number, f"It {NOT_UTF8}") from None


def _send(send_many: SendMany, batch: Batch) -> Iterator[list[str]]:
    if not batch:
        return
    try:
        ids = send_many([body for _, body in batch])
    except BadInput as error:
        if len(batch) == 1:
            raise _bad_line(batch[0][0], str(error)) from None
        # The node takes all of a batch or none, and only it knows its limits: halve to find it.
        yield from _send(send_many, batch[: len(batch) // 2])
        yield from _send(send_many, batch[len(batch) // 2 :])
    else:
        yield ids


def _bad_line(number: int, problem: str) -> BadInput:
    return BadInput(f"Stopped before line {number}. {problem}")
