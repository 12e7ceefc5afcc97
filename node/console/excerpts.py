"""A part of a stored text. A body may have megabytes, and a list needs only its first line."""

from sqlite3 import Connection
from typing import NamedTuple

from meshpost.units import KIB

LINE, PARAGRAPH, SCREEN = 240, 2 * KIB, 32 * KIB  # Bytes.
_LONGEST_CHARACTER = 4


class Excerpt(NamedTuple):
    text: str
    start: int  # In bytes, like the two below.
    end: int
    size: int

    @property
    def left(self) -> int:
        return self.size - self.end


def read(db: Connection, table: str, column: str, row: int, most: int, start: int = 0) -> Excerpt:
    """SQL's substr would load all of it, and would stop at a NUL, which could hide the rest."""
    with db.blobopen(table, column, row, readonly=True) as stored:
        size = len(stored)
        stored.seek(start := min(start, size))
        return cut(stored.read(most + _LONGEST_CHARACTER), most, start, size)


def cut(data: bytes, most: int, start: int, size: int) -> Excerpt:
    """`data` is UTF-8 from the byte `start` on."""
    end = min(most, len(data))
    while end < len(data) and data[end] & 0xC0 == 0x80:  # Inside a character.
        end += 1
    return Excerpt(data[:end].decode(errors="replace"), start, start + end, size)
