"""A part of a stored text. A body may have megabytes, and a list needs only its first line."""

from collections.abc import Callable
from typing import NamedTuple

from meshpost.units import KIB

LINE, PARAGRAPH, SCREEN = 240, 2 * KIB, 32 * KIB  # Bytes.
LONGEST_CHARACTER = 4


class Excerpt(NamedTuple):
    text: str
    start: int  # In bytes, like the two below.
    end: int
    size: int

    @property
    def left(self) -> int:
        return self.size - self.end


def read(
    read_part: Callable[[int, int], tuple[bytes, int, int]], most: int, start: int = 0
) -> Excerpt:
    """`read_part` takes a start and a length, and gives the bytes, their start and the size."""
    data, start, size = read_part(start, most + LONGEST_CHARACTER)
    return cut(data, most, start, size)


def cut(data: bytes, most: int, start: int, size: int) -> Excerpt:
    """`data` is UTF-8 from the byte `start` on."""
    end = min(most, len(data))
    while end < len(data) and data[end] & 0xC0 == 0x80:  # Inside a character.
        end += 1
    return Excerpt(data[:end].decode(errors="replace"), start, start + end, size)
