"""Deadlines in wall time, on top of trio's clock, which stops while the machine sleeps."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import trio

from envelope.ports import NEVER

LOOK_EVERY = 2  # Seconds between comparisons of the two clocks.
JUMP = 0.25  # A smaller difference is not worth moving every deadline.


class _Timeout:
    def __init__(self, now: Callable[[], float], wall: float, latest: float) -> None:
        self._now, self._latest = now, latest
        self.scope = trio.CancelScope()
        self.aim(wall)

    @property
    def cancelled_caught(self) -> bool:
        return self.scope.cancelled_caught

    def cancel(self) -> None:
        self.scope.cancel()

    def aim(self, wall: float) -> None:
        self.wall = wall
        self.scope.deadline = min(trio.current_time() + wall - self._now(), self._latest)


class WallClock:
    def __init__(self, now: Callable[[], float] = time.time) -> None:
        self._now = now
        self._timeouts: dict[_Timeout, None] = {}

    def now(self) -> float:
        return self._now()

    def timeout_at(self, wall: float) -> AbstractContextManager[_Timeout]:
        return self._timeout(wall, NEVER)

    def timeout_after(self, seconds: float) -> AbstractContextManager[_Timeout]:
        # A clock that is set back must not stretch it.
        return self._timeout(self._now() + seconds, trio.current_time() + seconds)

    async def run(self) -> None:
        """Move every deadline after a sleep, or a step of the clock."""
        offset = self._now() - trio.current_time()
        while True:
            await trio.sleep(LOOK_EVERY)
            latest = self._now() - trio.current_time()
            if abs(latest - offset) > JUMP:
                offset = latest
                for timeout in self._timeouts:
                    timeout.aim(timeout.wall)

    @contextmanager
    def _timeout(self, wall: float, latest: float) -> Iterator[_Timeout]:
        timeout = _Timeout(self._now, wall, latest)
        self._timeouts[timeout] = None
        try:
            with timeout.scope:
                yield timeout
        finally:
            del self._timeouts[timeout]
