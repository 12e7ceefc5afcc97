"""Whether a peer is alive, when all that passes between us goes through a carrier. No I/O.

A carrier could play old beats again. So each beat must echo a nonce that we chose for this spell,
and be later than the last.
"""

import secrets
from typing import Any

from envelope.codec import Fields
from envelope.message import LAST_TIME

BEAT_EVERY = 10
SILENCE_LIMIT = 25


class Pulse:
    def __init__(self) -> None:
        self._theirs: bytes | None = None
        self.owes_beat = True
        self.skew = 0.0
        self.stop()

    @property
    def is_alive(self) -> bool:
        return self.heard_at is not None

    def stop(self) -> None:
        self._ours, self._latest = secrets.token_bytes(8), -1.0
        self.heard_at: float | None = None

    def beat(self) -> dict[str, Any]:
        self.owes_beat = False
        return {"nonce": self._ours, "echo": self._theirs}

    def hear(self, beat: Fields, now: float) -> bool:
        """True if it is fresh."""
        nonce, sent_at = beat.key("nonce", 8), beat.need("sentAt", float)
        echoes = beat.get("echo", bytes) == self._ours
        if echoes and sent_at <= self._latest:
            return False
        self.owes_beat |= not echoes or nonce != self._theirs
        self._theirs = nonce
        if echoes:
            self._latest, self.heard_at = sent_at, now
            self.skew = min(max(sent_at, 0), LAST_TIME) - now
        return echoes

    def is_overdue(self, now: float) -> bool:
        return self.heard_at is not None and abs(now - self.heard_at) > SILENCE_LIMIT
