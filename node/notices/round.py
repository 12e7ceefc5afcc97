"""One notice's round: wait for news, tell it, and rest while more gathers."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial

import trio

from envelope.ports import Clock, Transaction
from meshpost.units import MINUTE
from node.notices import bookmarks, happenings
from node.notices.bulletin import Bulletin
from node.notices.spec import Notice
from node.notices.telling import Untold
from node.store import events
from node.store.writer import Writer

GLANCE = 0.25  # Seconds between looks at a busy log that has nothing to tell.
STRETCH = 2_000  # Events read before other work gets its turn.
SAVE_EVERY = 10_000  # Events with nothing to tell, before the bookmark is worth a write.
FIRST_RETRY, LAST_RETRY = 5, 10 * MINUTE

Tell = Callable[[Notice, Bulletin], Awaitable[None]]
log = logging.getLogger(__name__)


class Round:
    def __init__(
        self, store: Writer, clock: Clock, node: str, notice: Notice, tell: Tell, bookmark: int
    ) -> None:
        self._store, self._clock, self._node, self._tell = store, clock, node, tell
        self.notice, self.scope = notice, trio.CancelScope()
        self._seen = self._saved = bookmark
        self._retry, self._pause = trio.CancelScope(), FIRST_RETRY
        self.told_at: float | None = None
        self.failures = 0  # In a row.
        self.error: str | None = None

    async def run(self) -> None:
        with self.scope:
            while True:
                try:
                    await self._turn()
                except Untold as error:
                    await self._back_off(str(error))
                except Exception as error:
                    if not self.failures:
                        log.exception("the notice to %s broke", self.notice.target)
                    await self._back_off(f"It broke: {type(error).__name__}. See node.log.")

    def retry_now(self) -> None:
        self._retry.cancel()

    async def _turn(self) -> None:
        last = await self._store.until([events.LOGGED], self._news)
        bulletin = await self._gather(last)
        if bulletin.counts:
            await self._tell(self.notice, bulletin)
            self.told_at = self._clock.now()
            if self.failures:
                log.info("the notice to %s works again", self.notice.target)
            self.failures, self.error, self._pause = 0, None, FIRST_RETRY
        self._seen = last
        if bulletin.counts or last - self._saved >= SAVE_EVERY:
            await self._store.insist(partial(bookmarks.move, self.notice.key, last))
            self._saved = last
        with self._clock.timeout_after(self.notice.merge if bulletin.counts else GLANCE):
            await trio.sleep_forever()

    def _news(self, tx: Transaction) -> int | None:
        last = events.last_number(tx.db)
        return last if last > self._seen else None

    async def _gather(self, last: int) -> Bulletin:
        db, bulletin = self._store.db, Bulletin(self._node, self.notice.bodies)
        for after in range(self._seen, last, STRETCH):
            await trio.lowlevel.checkpoint()
            found = happenings.between(db, self.notice.on, after, min(after + STRETCH, last))
            bulletin.add(found, partial(happenings.details, db))
        return bulletin

    async def _back_off(self, error: str) -> None:
        if not self.failures:
            log.warning("the notice to %s failed, and is retried: %s", self.notice.target, error)
        self.failures, self.error = self.failures + 1, error
        pause, self._pause = self._pause, min(2 * self._pause, LAST_RETRY)
        with trio.CancelScope() as self._retry, self._clock.timeout_after(pause):
            await trio.sleep_forever()
