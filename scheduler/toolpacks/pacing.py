"""When a hook is next called. No hook, whatever it does, can keep the node busy. No I/O."""

from dataclasses import dataclass

from envelope.backoff import Backoff
from envelope.ports import NEVER

GAP = 0.1  # Seconds between two calls of a hook. Ticks within it are merged.
SOONEST_AGAIN = 1
# A signal wakes an agent, which is a change, which calls the hook: so those calls are rate-limited.
SIGNAL_BURST, SIGNAL_EVERY = 10, 5
RETRY = Backoff(first=1, factor=2, cap=300)


@dataclass
class Pace:
    ticked: bool = True
    seen: object = None  # What the hook was last shown.
    alarm: float = NEVER
    rest_until: float = -NEVER
    paid_until: float = -NEVER
    failures: int = 0

    @property
    def due(self) -> float:
        return max(self.rest_until, -NEVER if self.ticked else self.alarm)

    def wants(self, view: object, now: float) -> bool:
        """Take the ticks so far. `view` is None for a project that is not running."""
        wanted = view is not None and (view != self.seen or self.alarm <= now)
        self.ticked, self.seen, self.rest_until = False, view, now + GAP
        if wanted or view is None:
            self.alarm = NEVER
        return wanted

    def returned(self, now: float, signalled: bool, again: float | None) -> None:
        if signalled:
            self.paid_until = max(self.paid_until, now) + SIGNAL_EVERY
        self.rest_until = max(now + GAP, self.paid_until - (SIGNAL_BURST - 1) * SIGNAL_EVERY)
        self.alarm = NEVER if again is None else now + max(again, SOONEST_AGAIN)
        self.failures = 0

    def failed(self, now: float) -> None:
        self.failures += 1
        self.alarm = self.rest_until = now + RETRY.delay(self.failures)
