"""Follows a set of files that each look may change."""

import trio

from scheduler.sentinels.probe import FileEvents, Followed, Trigger


class Following:
    def __init__(self) -> None:
        self._followed, self._scope = Followed(), trio.CancelScope()

    def set(self, followed: Followed) -> None:
        """Another set triggers a look once it is followed, so nothing falls in between."""
        if followed != self._followed:
            self._followed = followed
            self._scope.cancel()

    async def run(self, events: FileEvents, trigger: Trigger) -> None:
        while True:
            with trio.CancelScope() as self._scope:
                if self._followed == Followed():
                    await trio.sleep_forever()
                await events.follow_closely(self._followed, trigger)
