"""What one end of a message tells the other about it."""

from typing import Any, NamedTuple

from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields
from meshpost.protocol.ids import is_id

# Besides a state of the lifecycle, a receipt may say one of these.
LATER = "later"  # Not stored, and not refused: send it again after a pause.
WITHDRAW = "withdraw"  # From the sender: cancel it unless it was delivered.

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
