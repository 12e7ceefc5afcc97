"""A letter: a message in an envelope, with what its destination must know to accept it."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from envelope.card import MAX_FEATURES
from envelope.message import WIRE_FIELDS, Message
from meshpost.protocol.codec import Fields

MAX_IGNORED = 8  # Names of unknown fields that are reported.
MAX_REPORTED_NAME = 32  # Characters. Longer than any feature's name, so a cut one matches none.

_USUAL_FIELDS = WIRE_FIELDS | {"after"}
_KNOWN_FIELDS = _USUAL_FIELDS | {"needs"}
_UNPRINTABLE = re.compile(r"[^\w.-]", re.ASCII)


class Letter(NamedTuple):
    message: Message
    # The message before it with the same sender, recipient and priority, if that was still
    # unacked. It must be stored first: this keeps order through any loss, delay or `later`.
    after: str | None = None
    needs: Sequence[str] = ()  # Features without which it must be refused.
    ignored: Sequence[str] = ()  # The names of its fields that this release does not know.

    def to_wire(self, now: float) -> dict[str, Any]:
        message, after, needs, _ = self
        wire = message.to_wire(now)
        if after:
            wire["after"] = after
        if needs:
            wire["needs"] = list(needs)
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
        ignored = islice(unknown, MAX_IGNORED)
        return cls(message, after, tuple(map(_printable, needs)), tuple(map(_printable, ignored)))


def _printable(name: str | bytes) -> str:
    """A peer chose the name, and it ends up in a reason that people and agents read."""
    start = name[:MAX_REPORTED_NAME]
    return _UNPRINTABLE.sub("?", start if isinstance(start, str) else start.decode("latin-1"))
