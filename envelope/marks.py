"""Marks, by which two nodes find out that one has lost mail that it had acked. No I/O.

A node counts the envelopes of mail that it takes from each peer, and puts the count on its answers.
The peer shows the last one back. A database that was restored, or put back by copying, lacks it.
"""

from typing import Any, NamedTuple

from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields


class Mark(NamedTuple):
    # The `issued` of the node's card at the time. A count alone would be given out twice.
    start: float
    number: int

    def to_wire(self) -> dict[str, Any]:
        return {"start": self.start, "number": self.number}

    @classmethod
    def from_wire(cls, wire: Fields, name: str) -> "Mark | None":
        if (found := wire.get(name, dict)) is None:
            return None
        mark = cls(Fields(found).need("start", float), Fields(found).need("number", int))
        if mark.number < 0:
            raise Malformed("A mark has a bad number.")
        return mark


class Progress(NamedTuple):
    """What an answer says of its sender's database. The first release says nothing."""

    latest: Mark | None = None
    kept: Mark | None = None  # Its last mark of the start that the question showed.
    lost: bool = False  # The question showed a later one.

    def to_wire(self) -> dict[str, Any]:
        latest, kept = (mark and mark.to_wire() for mark in (self.latest, self.kept))
        wire = {"mark": latest, "kept": kept, "lost": self.lost}
        return {name: value for name, value in wire.items() if value}

    @classmethod
    def from_wire(cls, wire: Fields) -> "Progress":
        latest, kept = Mark.from_wire(wire, "mark"), Mark.from_wire(wire, "kept")
        return cls(latest, kept, bool(wire.get("lost", bool)))

    def shows_loss_of(self, heard: Mark | None) -> bool:
        latest, kept = self.latest, self.kept
        if not (heard and latest and kept and kept.start == heard.start):
            return False
        # Within one start, a lower number may only be an answer that came late.
        return kept.number < heard.number and (self.lost or latest.start != heard.start)

    def continues(self, heard: Mark | None) -> bool:
        """Whether it is known to be from the database that gave `heard`, with nothing lost."""
        if heard is None or self.latest is None:
            return True
        starts = (self.latest.start, self.kept and self.kept.start)
        return heard.start in starts and not self.shows_loss_of(heard)


NO_PROGRESS = Progress()
