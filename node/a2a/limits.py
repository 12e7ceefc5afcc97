"""What one caller may ask of the gateway. No I/O."""

import re
from dataclasses import dataclass

from meshpost.units import MIB

MAX_REQUEST = 16 * MIB  # As JSON, in which a file takes a third more.
MAX_VALUES = 20_000  # In that JSON. Reading each holds up the node for some microseconds.
RATE, BURST = 20, 200  # Requests a second; and how many may be saved up.
MAX_WAITING = 32  # Streams, and sends that wait for their task.
MAX_UNDER_WAY = 48  # Requests of any sort, so that one who waits can still cancel.

_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)


@dataclass
class Allowance:
    """What a caller has in hand."""

    at: float
    saved: float = BURST
    under_way: int = 0
    waiting: int = 0

    def why_not(self, now: float) -> str | None:
        """None lets one more request in, and charges for it."""
        self.saved, self.at = min(self.saved + (now - self.at) * RATE, BURST), now
        if self.saved < 1:
            return f"You may send {RATE} requests a second. Slow down."
        if self.under_way >= MAX_UNDER_WAY:
            return f"You have {MAX_UNDER_WAY} requests under way. Wait for one to end."
        self.saved -= 1
        return None


def has_too_many_values(json: bytes) -> bool:
    """Counted without parsing it, which is what would take the time and the memory."""
    structure, strings = _STRING.subn(b"", json, MAX_VALUES)
    return strings >= MAX_VALUES or sum(map(structure.count, b",[{")) > MAX_VALUES
