"""The steps of a call from a node to one that it administers. protocol.md has their rules."""

from typing import Any, NamedTuple

from meshpost.protocol.codec import Fields
from meshpost.units import KIB, MIB

TYPE = "call"
ID_SIZE = 16
MAX_REQUEST, PART = 2 * MIB, 256 * KIB

OPEN, REQUEST, FETCH, CLOSE = FROM_CALLER = ("open", "request", "fetch", "close")
READY, REFUSED, BUSY, WORKING, ANSWER = "ready", "refused", "busy", "working", "answer"
NOT_BEGUN, UNKNOWN = "not-begun", "unknown"


class CallStep(NamedTuple):
    step: str
    id: bytes
    nonce: bytes = b""
    data: bytes = b""  # The request, or a part of the answer.
    offset: int = 0
    total: int = 0

    def to_wire(self) -> dict[str, Any]:
        return {"type": TYPE} | {name: value for name, value in self._asdict().items() if value}

    @classmethod
    def from_wire(cls, wire: Fields) -> "CallStep":
        nonce, data = (wire.get(name, bytes) or b"" for name in ("nonce", "data"))
        offset, total = (wire.get(name, int) or 0 for name in ("offset", "total"))
        return cls(wire.need("step", str), wire.key("id", ID_SIZE), nonce, data, offset, total)
