"""Whether a peer is alive, and what its clock says, when only carriers join us. No I/O.

A carrier could play old beats again, or hold them back. So a beat counts only if it is later than
the last, and echoes both the nonce that we chose for this spell and the time of a recent beat.
"""

import math
import secrets
from typing import Any

from meshpost.protocol.codec import Fields
from meshpost.units import LAST_TIME, MINUTE

BEAT_EVERY = 10
SILENCE_LIMIT = 25
MAX_ANSWERS = 10  # Extra beats that a peer's beats can call for in BEAT_EVERY seconds.
CLOCK_TOLERANCE = 10 * MINUTE  # How far the clock of a peer that is away is taken to be from ours.


class Pulse:
    def __init__(self) -> None:
        self._theirs: bytes | None = None
        self._their_time = self._sent_at = self._answering_since = 0.0
        self._answers = 0
        self.owes_beat = True
        self.skew = 0.0
        self.stop()

    @property
    def is_alive(self) -> bool:
        return self.heard_at is not None

    def stop(self) -> None:
        self._ours, self._latest = secrets.token_bytes(8), -1.0
        self.heard_at: float | None = None

    def beat(self, now: float) -> dict[str, Any]:
        self.owes_beat = False
        # Two beats never share a time, or the second would be taken for a replay.
        too_soon = 0 <= self._sent_at - now < 1
        self._sent_at = math.nextafter(self._sent_at, math.inf) if too_soon else now
        echo = {"echo": self._theirs, "echoAt": self._their_time}
        return {"sentAt": self._sent_at, "nonce": self._ours, **echo}

    def hear(self, beat: Fields, now: float) -> bool:
        """True if it is fresh."""
        nonce, sent_at = beat.key("nonce", 8), beat.need("sentAt", float)
        echoes = beat.get("echo", bytes) == self._ours
        if echoes and sent_at <= self._latest:
            return False
        is_fresh = echoes and abs(now - beat.need("echoAt", float)) <= SILENCE_LIMIT
        if not is_fresh or nonce != self._theirs:
            self._answer(now)
        self._theirs, self._their_time = nonce, sent_at
        if is_fresh:
            self._latest, self.heard_at = sent_at, now
            self.skew = min(max(sent_at, 0), LAST_TIME) - now
        return is_fresh

    def time_left(self, now: float) -> float:
        """Until the peer has been silent for too long."""
        return SILENCE_LIMIT - (0 if self.heard_at is None else abs(now - self.heard_at))

    def age(self, sent_at: float, claimed: float, now: float) -> float:
        """Of a parcel. The carrier's claim counts as far as the sender's clock bears it out."""
        if self.is_alive and self.time_left(now) > 0:
            least = now + self.skew - sent_at
            most = least + SILENCE_LIMIT  # The beat that gave the skew may have been held back.
        else:
            least = now + min(self.skew, 0) - sent_at - CLOCK_TOLERANCE
            most = now + max(self.skew, 0) - sent_at + CLOCK_TOLERANCE
        return max(min(claimed, most), least, 0)

    def _answer(self, now: float) -> None:
        if abs(now - self._answering_since) >= BEAT_EVERY:
            self._answering_since, self._answers = now, 0
        if not self.owes_beat and self._answers < MAX_ANSWERS:
            self.owes_beat = True
            self._answers += 1
