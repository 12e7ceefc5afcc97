"""Which bytes of a transfer one end has, as a set of ranges."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise

from meshpost.errors import Malformed

# More than the files of one message can leave, when every other one is skipped.
MAX_RANGES = 16_384

Range = tuple[int, int]  # Its start, and the first byte after it.

_RANGE = struct.Struct(">QQ")


class Ranges(tuple[Range, ...]):
    """In order, with none empty and no two touching."""

    @classmethod
    def of(cls, some: Iterable[Range]) -> "Ranges":
        joined: list[Range] = []
        for start, end in sorted(some):
            if joined and start <= joined[-1][1]:
                joined[-1] = joined[-1][0], max(end, joined[-1][1])
            elif start < end:
                joined.append((start, end))
        return cls(joined)

    @property
    def size(self) -> int:
        return sum(end - start for start, end in self)

    def union(self, *others: Iterable[Range]) -> "Ranges":
        return Ranges.of(chain(self, *others))

    def gaps(self, start: int, end: int) -> Iterator[Range]:
        """The parts of that range which are not in this set."""
        for first, last in self:
            if first >= end:
                break
            if first > start:
                yield start, first
            start = max(start, last)
        if start < end:
            yield start, end

    def without(self, others: "Ranges") -> "Ranges":
        end = self[-1][1] if self else 0
        return Ranges(others.union(self.gaps(0, end)).gaps(0, end))

    def to_bytes(self) -> bytes:
        return b"".join(_RANGE.pack(*each) for each in self[:MAX_RANGES])

    @classmethod
    def from_bytes(cls, packed: bytes) -> "Ranges":
        if len(packed) % _RANGE.size or len(packed) > MAX_RANGES * _RANGE.size:
            raise Malformed("A list of ranges has a bad length.")
        ranges = cls(_RANGE.iter_unpack(packed))
        if any(one >= next_one for one, next_one in pairwise(chain.from_iterable(ranges))):
            raise Malformed("A list of ranges is out of order.")
        return ranges


NOTHING = Ranges()
