"""Runs one loop for each notice in node.yaml. With no notices, it does not read the event log."""

import logging
import os
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path

import trio

from envelope.address import POSTMASTER
from envelope.message import Draft
from envelope.ports import Clock, Transaction
from envelope.priority import Priority
from meshpost.units import MINUTE
from node.mail.context import MailContext
from node.notices import event_log, sending
from node.notices.spec import NoticeSpec, OperatorNotice
from node.notices.summary import Summary, sample
from node.store import events
from node.store.writer import Writer

IDLE_PAUSE = 0.25  # Seconds between looks at a busy log that has nothing to send.
BATCH = 2_000  # Events read before other work gets its turn.
SAVE_EVERY = 10_000  # Events with nothing to send, before the cursor is worth a write.
FIRST_RETRY, LAST_RETRY = 5, 10 * MINUTE

Send = Callable[[NoticeSpec, Summary], Awaitable[None]]
log = logging.getLogger(__name__)


class NoticeLoop:
    """Waits for events, sends them as one summary, and pauses while more collect."""

    def __init__(
        self, store: Writer, clock: Clock, node: str, notice: NoticeSpec, send: Send, cursor: int
    ) -> None:
        self._store, self._clock, self._node, self._send = store, clock, node, send
        self.notice, self.scope = notice, trio.CancelScope()
        self._seen = self._saved = cursor
        self._retry, self._pause = trio.CancelScope(), FIRST_RETRY
        self.sent_at: float | None = None
        self.failures = 0  # In a row.
        self.error: str | None = None

    async def run(self) -> None:
        with self.scope:
            while True:
                try:
                    await self._send_pending()
                except sending.NoticeFailed as error:
                    await self._back_off(str(error))
                except Exception as error:
                    if not self.failures:
                        log.exception("the notice to %s broke", self.notice.target)
                    await self._back_off(f"It broke: {type(error).__name__}. See node.log.")

    def retry_now(self) -> None:
        self._retry.cancel()

    async def _send_pending(self) -> None:
        last = await self._store.until([events.LOGGED], self._new_events)
        summary = await self._summary_up_to(last)
        if summary.counts:
            await self._send(self.notice, summary)
            self.sent_at = self._clock.now()
            if self.failures:
                log.info("the notice to %s works again", self.notice.target)
            self.failures, self.error, self._pause = 0, None, FIRST_RETRY
        self._seen = last
        if summary.counts or last - self._saved >= SAVE_EVERY:
            await self._store.insist(partial(event_log.move_cursor, self.notice.key, last))
            self._saved = last
        with self._clock.timeout_after(self.notice.merge if summary.counts else IDLE_PAUSE):
            await trio.sleep_forever()

    def _new_events(self, tx: Transaction) -> int | None:
        last = events.last_number(tx.db)
        return last if last > self._seen else None

    async def _summary_up_to(self, last: int) -> Summary:
        db, summary = self._store.db, Summary(self._node, self.notice.bodies)
        for after in range(self._seen, last, BATCH):
            await trio.lowlevel.checkpoint()
            found = event_log.between(db, self.notice.on, after, min(after + BATCH, last))
            summary.add(found, partial(event_log.details, db))
        return summary

    async def _back_off(self, error: str) -> None:
        if not self.failures:
            log.warning("the notice to %s failed, and is retried: %s", self.notice.target, error)
        self.failures, self.error = self.failures + 1, error
        pause, self._pause = self._pause, min(2 * self._pause, LAST_RETRY)
        with trio.CancelScope() as self._retry, self._clock.timeout_after(pause):
            await trio.sleep_forever()


class Notifier:
    def __init__(self, store: Writer, clock: Clock, mail: MailContext, home: Path) -> None:
        self._store, self._clock, self._node, self._home = store, clock, mail.name, home
        self._mail = mail
        self.loops: dict[str, NoticeLoop] = {}  # By the notice's key.
        self._secrets: dict[str, str] = {}
        self._starts, self._to_start = trio.open_memory_channel[NoticeLoop](float("inf"))

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            async for each in self._to_start:
                tasks.start_soon(each.run)

    def configure(self, tx: Transaction, notices: Sequence[NoticeSpec]) -> None:
        wanted = {notice.key: notice for notice in notices}
        tx.after_commit(partial(self._adopt, wanted, event_log.keep_cursors(tx, wanted)))

    async def test(self, notice: NoticeSpec) -> str | None:
        """Send a sample. Returns what went wrong."""
        summary = sample(self._node, notice.bodies, notice.on[0], self._clock.now())
        try:
            await self._send(notice, summary)
        except sending.NoticeFailed as error:
            return str(error)
        if waiting := self.loops.get(notice.key):
            waiting.retry_now()
        return None

    def _adopt(self, wanted: dict[str, NoticeSpec], cursors: dict[str, int]) -> None:
        for key in self.loops.keys() - wanted.keys():
            self.loops.pop(key).scope.cancel()
        for key, notice in wanted.items():
            # Taken out of the environment, which agents' processes inherit.
            for name in os.environ.keys() & notice.variables:
                self._secrets[name] = os.environ.pop(name)
            if key in self.loops:
                self.loops[key].retry_now()
                continue
            made = NoticeLoop(
                self._store, self._clock, self._node, notice, self._send, cursors[key]
            )
            self.loops[key] = made
            self._starts.send_nowait(made)

    async def _send(self, notice: NoticeSpec, summary: Summary) -> None:
        if not isinstance(notice, OperatorNotice):
            return await sending.send(notice, summary, self._home, self._secrets)
        if not self._mail.forwards_to(self._store.db):
            raise sending.NoticeFailed("`node.operator` is on a node that is no peer of this one.")
        body = (
            f"{summary.text.rstrip()}\n\nFrom your machine, add `--on {self._node}` to a command."
        )
        draft = Draft(POSTMASTER, notice.to, body, Priority.P2, automatic=True)
        await self._store.insist(lambda tx: self._mail.mailer.notify(tx, draft))
        return None
