"""Cutting what is sealed into messages that a server takes, and joining them again. No I/O.

A piece is its parcel's 8-byte id, its index and the number of pieces (2 bytes each, big-endian),
and then its part. Nothing here is proof of anything: the seal is.
"""

import secrets
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from meshpost.protocol.codec import MAX_FRAME
from meshpost.units import KIB, MIB

PIECE = 64 * KIB  # All else waits while one passes: under 2 s at 300 kbit/s.
MAX_PIECE = 256 * KIB  # The first release cuts them this large.
MIN_PIECE = 32 * KIB  # A server must take this much, or a parcel has too many pieces.
MAX_PIECES = 1_024  # Of one parcel, and of all that are incomplete.
MAX_INCOMPLETE = 64 * MIB
TIMEOUT = 120  # Seconds for a parcel's next piece.

_HEADING = struct.Struct(">8sHH")


def cut(sealed: bytes, size: int) -> Iterator[bytes]:
    room, parcel = size - _HEADING.size, secrets.token_bytes(8)
    starts = range(0, len(sealed) or 1, room)
    for index, start in enumerate(starts):
        yield _HEADING.pack(parcel, index, len(starts)) + sealed[start : start + room]


class Joined(NamedTuple):
    sealed: bytes | None
    finished: list[str]  # The tags of the pieces that are in it, or that were given up.


@dataclass
class _Incomplete:
    grew_at: float
    size: int = 0
    parts: dict[int, bytes] = field(default_factory=dict)
    tags: dict[int, str] = field(default_factory=dict)


class Joiner:
    """Pieces may come in any order, twice, or never. What is given up, its sender sends again."""

    def __init__(self, room: int = MAX_INCOMPLETE) -> None:
        self._room = room
        self._incomplete: dict[tuple[bytes, bytes, int], _Incomplete] = {}  # The stalest first.
        self.size = self._count = 0

    def add(self, origin: bytes | None, piece: bytes, now: float, tag: str = "") -> Joined:
        if origin is None or not _HEADING.size <= len(piece) <= MAX_PIECE:
            return Joined(None, [tag])
        parcel, index, count = _HEADING.unpack_from(piece)
        if not index < count <= MAX_PIECES:
            return Joined(None, [tag])
        name = (origin, parcel, count)
        if (held := self._incomplete.get(name)) and index in held.parts:
            held.tags[index] = tag
            return Joined(None, self._give_up(now))
        held = self._incomplete[name] = self._incomplete.pop(name, _Incomplete(now))
        part = piece[_HEADING.size :]
        held.parts[index], held.tags[index], held.grew_at = part, tag, now
        held.size += len(part)
        self.size, self._count = self.size + len(part), self._count + 1
        if held.size > MAX_FRAME:
            return Joined(None, self._release(name))
        if len(held.parts) == count:
            return Joined(b"".join(map(held.parts.__getitem__, range(count))), self._release(name))
        return Joined(None, self._give_up(now))

    def tags(self) -> list[str]:
        """Of the pieces that wait for the rest of their parcel."""
        return [tag for held in self._incomplete.values() for tag in held.tags.values()]

    def _give_up(self, now: float) -> list[str]:
        tags: list[str] = []
        while self._incomplete:
            name, stalest = next(iter(self._incomplete.items()))
            fits = self.size <= self._room and self._count <= MAX_PIECES
            if fits and now - stalest.grew_at < TIMEOUT:
                break
            tags += self._release(name)
        return tags

    def _release(self, name: tuple[bytes, bytes, int]) -> list[str]:
        held = self._incomplete.pop(name)
        self.size, self._count = self.size - held.size, self._count - len(held.parts)
        return list(held.tags.values())
