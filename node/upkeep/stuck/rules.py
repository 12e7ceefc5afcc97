"""When a wait has become a stall, and when a mishap keeps happening. No I/O.

Time here is what the node has spent watching. So a start, a sleep or a step of the clock makes
nothing look old, and no stored time has to be believed.
"""

from collections.abc import Hashable, Iterable
from typing import NamedTuple

LOOK_EVERY = 5  # Seconds.
USUAL_LIMIT = 30  # Seconds, for what takes a healthy node a moment.
SEE_LOG = "See node.log in the home. A restart of the node loses nothing, and may free it."


class Wait(NamedTuple):
    """Something that should move. It has, when its `mark` is another."""

    kind: str
    subject: str | None
    mark: Hashable
    what: str  # A clause, which is true once the wait has stalled.
    reason: str | None = None
    fix: str = SEE_LOG
    limit: float = USUAL_LIMIT
    lane: int = 0  # One subject may have several waits. The longest speaks for them all.
    can_move: bool = True  # Otherwise its time is kept, and does not grow.


class Stall(NamedTuple):
    kind: str
    subject: str | None
    seconds: float
    what: str
    reason: str | None
    fix: str


class Waits:
    """How long each wait has had its mark."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[Wait, float]] = {}

    def see(self, waits: Iterable[Wait], elapsed: float) -> None:
        """`waits` are all that there are, `elapsed` seconds after the last time."""
        before, self._known = self._known, {}
        for wait in waits:
            key = (wait.kind, wait.subject, wait.lane, wait.mark)
            last, waited = before.get(key, (wait, 0.0))
            if key in before and last.can_move and wait.can_move:
                waited += elapsed
            # A limit that a reload shortens does not bind what began under the old one.
            self._known[key] = wait._replace(limit=last.limit), waited

    def stalls(self) -> list[Stall]:
        longest = {
            (wait.kind, wait.subject): Stall(
                wait.kind, wait.subject, waited, wait.what, wait.reason, wait.fix
            )
            for wait, waited in sorted(self._known.values(), key=lambda each: each[1])
            if wait.can_move and waited >= wait.limit
        }
        return list(longest.values())


class Streak(NamedTuple):
    """The looks at which one mishap was found to have happened again."""

    first: float
    last: float
    gap: float  # Between the last two.
    looks: int

    def goes_on(self, now: float) -> bool:
        return now - self.last <= 2 * self.gap + LOOK_EVERY


class Streaks:
    """A mishap keeps happening once `enough` looks have found it, no more than `apart` apart."""

    def __init__(self, enough: int, apart: float) -> None:
        self._enough, self._apart = enough, apart
        self._known: dict[Hashable, tuple[Streak, Stall]] = {}

    def see(self, mishaps: Iterable[tuple[Hashable, Stall]], now: float) -> None:
        known = {key: it for key, it in self._known.items() if now - it[0].last <= self._apart}
        for key, mishap in mishaps:
            old = known[key][0] if key in known else Streak(now, now, 0, 0)
            known[key] = Streak(old.first, now, now - old.last, old.looks + 1), mishap
        self._known = known

    def stalls(self, now: float) -> list[Stall]:
        return [
            mishap._replace(seconds=now - streak.first)
            for streak, mishap in self._known.values()
            if streak.looks >= self._enough and streak.goes_on(now)
        ]
