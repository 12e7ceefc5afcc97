"""Whether a peer is alive, and what its clock says, when only carriers join us. No I/O.

A carrier could replay old keepalives, or hold them back. So one counts only if it is later than the
last, and echoes both our present nonce and the time of a recent keepalive of ours.
"""

import math
import secrets

from envelope.envelopes import NONCE_SIZE, Stamp
from meshpost.units import LAST_TIME, MINUTE

KEEPALIVE_EVERY = 10
SILENCE_LIMIT = 25
MAX_ANSWERS = 10  # Extra keepalives that a peer can make us send in KEEPALIVE_EVERY seconds.
CLOCK_TOLERANCE = 10 * MINUTE  # How far the clock of a peer that is away is taken to be from ours.


class Liveness:
    def __init__(self) -> None:
        self._their_nonce: bytes | None = None
        self._their_time = self._sent_at = self._answering_since = 0.0
        self._answers = 0
        self.owes_keepalive = True
        self.skew = 0.0
        self._newest = -math.inf  # When the last parcel or greeting left, by the peer's clock.
        self.reset()

    @property
    def is_alive(self) -> bool:
        return self.heard_at is not None

    def reset(self) -> None:
        """The peer counts as offline until it echoes a new nonce."""
        self._our_nonce, self._latest = secrets.token_bytes(NONCE_SIZE), -1.0
        self.heard_at: float | None = None

    def stamp(self, now: float) -> Stamp:
        """For the keepalive that leaves now."""
        self.owes_keepalive = False
        # Two never share a time, or the second would be taken for a replay.
        too_soon = 0 <= self._sent_at - now < 1
        self._sent_at = math.nextafter(self._sent_at, math.inf) if too_soon else now
        return Stamp(self._sent_at, self._our_nonce, self._their_nonce, self._their_time)

    def hear(self, stamp: Stamp, now: float) -> bool:
        """True if it is fresh."""
        sent_at, nonce, echo, echo_at = stamp
        echoes = echo == self._our_nonce
        if echoes and sent_at <= self._latest:
            return False
        is_fresh = echoes and abs(now - echo_at) <= SILENCE_LIMIT
        if not is_fresh or nonce != self._their_nonce:
            self._answer(now)
        self._their_nonce, self._their_time = nonce, sent_at
        if is_fresh:
            self._latest, self.heard_at = sent_at, now
            self.skew = min(max(sent_at, 0), LAST_TIME) - now
            if self._newest > sent_at + SILENCE_LIMIT:  # Its clock was set back.
                self._newest = -math.inf
        return is_fresh

    def hear_greeting(self, sent_at: float) -> None:
        """A link overtakes all the parcels that are still on their way."""
        self._newest = sent_at

    def time_left(self, now: float) -> float:
        """Until the peer has been silent for too long."""
        return SILENCE_LIMIT - (0 if self.heard_at is None else abs(now - self.heard_at))

    def age(self, sent_at: float, claimed: float, now: float) -> float:
        """Of a parcel. The carrier's claim counts as far as the sender's clock bears it out.

        One that was overtaken is older than what passed it. So mail that its sender gave up on
        does not arrive behind the mail that was sent next (G4).
        """
        self._newest = max(self._newest, sent_at)
        claimed = max(claimed, self._newest - sent_at)
        if self.is_alive and self.time_left(now) > 0:
            least = now + self.skew - sent_at
            most = least + SILENCE_LIMIT  # The keepalive that gave the skew may have been late.
        else:
            least = now + min(self.skew, 0) - sent_at - CLOCK_TOLERANCE
            most = now + max(self.skew, 0) - sent_at + CLOCK_TOLERANCE
        return max(min(claimed, most), least, 0)

    def _answer(self, now: float) -> None:
        if abs(now - self._answering_since) >= KEEPALIVE_EVERY:
            self._answering_since, self._answers = now, 0
        if not self.owes_keepalive and self._answers < MAX_ANSWERS:
            self.owes_keepalive = True
            self._answers += 1
