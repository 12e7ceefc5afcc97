"""Tells sentinels when a path may have changed."""

import trio

from scheduler.sentinels.probe import Ring
from scheduler.sentinels.reach import Spot

POLL = 0.25


class FileWatcher:
    async def run(self) -> None:
        await trio.sleep_forever()

    async def follow(self, spot: Spot, ring: Ring) -> None:
        while True:
            ring()
            await trio.sleep(POLL)
