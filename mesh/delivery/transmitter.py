"""The courier takes what one peer is owed from the outbox, and posts it on the current route."""

import random
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import trio

from envelope.message import Message
from envelope.ports import Store, Transaction
from envelope.receipt import Receipt
from mesh.delivery import outbox, receipts
from mesh.delivery.window import Choice, Waiting, Window
from mesh.ports import LocalMail

# Seals an envelope's contents for the peer and sends them, without waiting.
SendEnvelope = Callable[[Mapping[str, Any]], None]


class Transmitter:
    """Lives as long as one route. What it leaves unacked, the next one sends again."""

    def __init__(
        self,
        store: Store,
        local_mail: LocalMail,
        peer: int,
        post: SendEnvelope,
        window: Window | None = None,
        room: Callable[[], Awaitable[None]] | None = None,
        is_away: Callable[[], bool] = lambda: False,
    ) -> None:
        """`room` returns when the route can take another envelope.

        A peer that `is_away` confirms nothing, so its receipts are posted again as they grow.
        """
        self._is_away = is_away
        self._store, self._local_mail, self._peer, self._post = store, local_mail, peer, post
        self._topic = outbox.peer_topic(peer)
        self._window, self._room = window or Window(), room
        self._unconfirmed: int | None = None  # The last of the one batch of receipts in flight.
        self._confirmed = 0  # A pick may run before the confirmed rows are deleted.
        self._wait = trio.CancelScope()

    async def run(self) -> None:
        while True:
            if self._room:
                await self._room()
            self._window.resume(trio.current_time())
            with trio.move_on_at(self._window.next_retry) as self._wait:
                # This runs inside the transaction that queued the mail: one sync serves both.
                await self._store.until([self._topic], self._pick)

    def answered(self, verdicts: Sequence[Receipt]) -> None:
        now, jitter = trio.current_time(), random.random()
        for verdict in verdicts:
            self._window.answered(verdict, now, jitter)
        self._wait.deadline = self._window.next_retry
        self._store.touch(self._topic)

    def confirmed(self, last: int) -> None:
        if last == self._unconfirmed:
            self._unconfirmed, self._confirmed = None, last
            self._store.touch(self._topic)

    def oldest_unanswered(self) -> set[str | int]:
        """Marks for the message and the batch of receipts that have waited longest."""
        return {mark for mark in (self._window.oldest, self._unconfirmed) if mark}

    def numbers_in_flight(self, ids: Iterable[str]) -> dict[str, int]:
        return {each: self._window.number_of(each) for each in ids}

    def _pick(self, tx: Transaction) -> bool | None:
        batch = self._next_receipts(tx)
        if batch:
            tx.after_commit(partial(self._post_receipts, batch))
        found = outbox.priorities_waiting(tx.db, self._peer, self._window.cursors)
        if not any(found):
            return True if batch else None

        def waiting(priority: int, after: int) -> Iterable[Waiting]:
            return outbox.waiting(tx.db, self._peer, priority, after) if found[priority] else ()

        choice = self._window.choose(waiting)
        if not choice.messages:
            # If the commit fails, the numbers of the rows passed over are given out again.
            tx.after_commit(partial(self._window.sent, choice, []))
            return True if batch else None
        numbers = [each.number for each in choice.messages]
        outbox.note_transmission(tx, numbers)
        loaded = self._local_mail.load(tx.db, numbers)
        tx.after_commit(partial(self._post_mail, choice, [loaded[n] for n in numbers], tx.now))
        return True

    def _next_receipts(self, tx: Transaction) -> receipts.Batch | None:
        if self._unconfirmed and not self._is_away():
            return None
        batch = receipts.oldest(tx.db, self._peer, self._confirmed)
        return batch if batch and batch.last != self._unconfirmed else None

    def _post_mail(self, choice: Choice, messages: list[Message], now: float) -> None:
        letters = [message.to_wire(now) for message in messages]
        follows = self._window.sent(choice, [message.id for message in messages])
        for letter, after in zip(letters, follows, strict=True):
            if after:
                letter["after"] = after
        self._post({"type": "mail", "letters": letters})

    def _post_receipts(self, batch: receipts.Batch) -> None:
        self._unconfirmed = batch.last
        wire = [receipt.to_wire() for receipt in batch.receipts]
        statements = {"statements": batch.statements} if batch.statements else {}
        self._post({"type": "receipts", "receipts": wire, "last": batch.last, **statements})
