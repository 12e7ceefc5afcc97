"""Makes many small checks in one task: waking a task for each would cost far more than they do."""

from collections.abc import Callable
from contextlib import suppress

import trio

BATCH = 200  # Checks that are made before other work gets a turn.

Check = Callable[[], bool]


class Poller:
    def __init__(self, every: float, in_thread: bool = False) -> None:
        self._every, self._in_thread = every, in_thread
        self._checks: dict[trio.Event, Check] = {}
        self._needed = trio.Event()

    def add(self, event: trio.Event, check: Check) -> None:
        """Sets `event` once `check` is true, or raises an OSError."""
        self._checks[event] = check
        self._needed.set()

    def discard(self, event: trio.Event) -> None:
        self._checks.pop(event, None)

    async def until(self, check: Check) -> None:
        self.add(event := trio.Event(), check)
        try:
            await event.wait()
        finally:
            self.discard(event)

    async def run(self) -> None:
        while True:
            await self._needed.wait()
            while self._checks:
                await trio.sleep(self._every)
                checks = list(self._checks.items())
                for start in range(0, len(checks), BATCH):
                    for event in await self._due(checks[start : start + BATCH]):
                        event.set()
            self._needed = trio.Event()

    async def _due(self, checks: list[tuple[trio.Event, Check]]) -> list[trio.Event]:
        def due() -> list[trio.Event]:
            return [event for event, check in checks if _holds(check)]

        if self._in_thread:
            with suppress(RuntimeError):  # No thread can be started just now.
                return await trio.to_thread.run_sync(due, abandon_on_cancel=True)
        await trio.lowlevel.checkpoint()
        return due()


def _holds(check: Check) -> bool:
    try:
        return check()
    except OSError:  # The sentinel's own look meets it too, and says so.
        return True
