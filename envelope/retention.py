"""The rules of pruning, which every package applies to its own tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from meshpost.units import HOUR

STRIDE = 200  # Rows that one step looks at.
# A carrier may still bring a message this long after its lifetime has ended.
CARRIER_MARGIN = HOUR


class Stride(NamedTuple):
    """One step of a walk along a table's primary key, which so needs no index by age."""

    after: Any  # Where the next step starts; None at the end.
    removed: int


class Horizon(NamedTuple):
    now: float  # As far as pruning trusts the clock.
    retention: float
    lifetime: float

    @property
    def cutoff(self) -> float:
        """What was finished before this has had its time."""
        return self.now - self.retention

    @property
    def last_repeat(self) -> float:
        """The cutoff for records that a late message could still need."""
        return min(self.cutoff, self.now - self.lifetime - CARRIER_MARGIN)

    def onward(self, rows: Sequence[Sequence[Any]], wall: float) -> Any:
        """Where to go on after these rows, each of which starts with its number and its time.

        Numbers follow time, so a walk ends at a whole stride of recent rows. One from the future
        was stamped by a wrong clock, and says nothing of those behind it.
        """
        is_over = len(rows) < STRIDE or all(self.cutoff <= row[1] <= wall for row in rows)
        return None if is_over else rows[-1][0]
