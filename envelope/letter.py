"""A letter is a message in an envelope, and a receipt is what one end tells the other of it."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from envelope.card import MAX_FEATURES
from envelope.message import WIRE_FIELDS, Message
from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields
from meshpost.protocol.ids import is_id

MAX_IGNORED = 8  # Names of unknown fields that are reported.
MAX_REPORTED_NAME = 32  # Characters. Longer than any feature's name, so a cut one matches none.

_USUAL_FIELDS = WIRE_FIELDS | {"after"}
_KNOWN_FIELDS = _USUAL_FIELDS | {"needs", "again"}
_UNPRINTABLE = re.compile(r"[^\w.-]", re.ASCII)


class Letter(NamedTuple):
    message: Message
    # The message before it with the same sender, recipient and priority, if that was still
    # unacked. It must be stored first: this keeps order through any loss, delay or `later`.
    after: str | None = None
    needs: Sequence[str] = ()  # Features without which it must be refused.
    ignored: Sequence[str] = ()  # The names of its fields that this release does not know.
    again: bool = False  # Its destination acked it once, and may have lost it.

    def to_wire(self, now: float) -> dict[str, Any]:
        message, after, needs, _, again = self
        wire = message.to_wire(now)
        if after:
            wire["after"] = after
        if needs:
            wire["needs"] = list(needs)
        if again:
            wire["again"] = True
        return wire

    @classmethod
    def from_wire(cls, wire: Fields, origin: str, destination: str, now: float) -> "Letter":
        message, after = Message.from_wire(wire, origin, destination, now), wire.get("after", str)
        if _USUAL_FIELDS.issuperset(wire.raw):
            return cls(message, after)
        needs = wire.each("needs", str, MAX_FEATURES)
        unknown = (
            name
            for name, value in wire.raw.items()
            if name not in _KNOWN_FIELDS and value is not None  # Nil says no more than absence.
        )
        ignored = tuple(map(_printable, islice(unknown, MAX_IGNORED)))
        again = bool(wire.get("again", bool))
        return cls(message, after, tuple(map(_printable, needs)), ignored, again)


def _printable(name: str | bytes) -> str:
    """A peer chose the name, and it ends up in a reason that people and agents read."""
    start = name[:MAX_REPORTED_NAME]
    return _UNPRINTABLE.sub("?", start if isinstance(start, str) else start.decode("latin-1"))


# Besides a state of the lifecycle, a receipt may say one of these.
LATER = "later"  # Not stored, and not refused: send it again after a pause.
WITHDRAW = "withdraw"  # From the sender: cancel it unless it was delivered.
ASK = "ask"  # From a sender that may have forgotten news of it: say how far it has got.

MAX_REASON = 2_000


class Receipt(NamedTuple):
    id: str
    says: str
    reason: str | None = None

    def to_wire(self) -> dict[str, Any]:
        wire = {"id": self.id, "says": str(self.says)}
        if self.reason:
            wire["reason"] = self.reason[:MAX_REASON]
        return wire

    @classmethod
    def from_wire(cls, wire: Fields) -> "Receipt":
        message_id, says = wire.need("id", str), wire.need("says", str)
        reason = wire.get("reason", str) if len(wire.raw) > 2 else None
        if not is_id(message_id):
            raise Malformed("A receipt has a bad id.")
        return cls(message_id, says, reason and reason[:MAX_REASON])
