"""Taking what one peer is owed from the outbox, and sending it on the current route."""

import random
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import trio

from envelope.envelopes import Envelope, Mail, Receipts
from envelope.letter import Letter, Receipt
from envelope.marks import Mark
from envelope.message import Message
from envelope.ports import Store, Transaction
from envelope.priority import PRIORITIES
from mesh.delivery import marks, outbox, receipts
from mesh.delivery.window import Choice, Waiting, Window
from mesh.peers import peers
from mesh.ports import LocalMail
from meshpost.protocol.features import FEATURES, why_too_old
from meshpost.protocol.lifecycle import State

# Seals an envelope for the peer and sends it, without waiting.
SendEnvelope = Callable[[Envelope], None]


class Transmitter:
    """Lives as long as one route. What it leaves unacked, the next one sends again."""

    def __init__(
        self,
        store: Store,
        local_mail: LocalMail,
        peer: int,
        send: SendEnvelope,
        window: Window | None = None,
        room: Callable[[], int] = lambda: len(PRIORITIES),
        is_away: Callable[[], bool] = lambda: False,
    ) -> None:
        """`room` says how many priorities, from P0, the route can take now. Touch the peer's
        topic when that grows.

        A peer that `is_away` confirms nothing, so its receipts are sent again as they grow.
        """
        self._is_away = is_away
        self._store, self._local_mail, self._peer, self._send = store, local_mail, peer, send
        self._topic = outbox.peer_topic(peer)
        self._window, self._room = window or Window(), room
        self._unconfirmed: int | None = None  # The last of the one batch of receipts in flight.
        self._confirmed = 0  # A pick may run before the confirmed rows are deleted.
        self._losses = marks.heard(store.db, peer).losses
        self._wait = trio.CancelScope()

    async def run(self) -> None:
        while True:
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

    def files_across(self, numbers: set[int], waiting: set[int]) -> None:
        self._window.files_across(numbers, waiting)
        self._store.touch(self._topic)

    def confirmed(self, last: int) -> None:
        if last == self._unconfirmed:
            self._unconfirmed, self._confirmed = None, last
            self._store.touch(self._topic)

    def oldest_unanswered(self) -> set[str | int]:
        """The id of the message, and the number of the batch of receipts, that waited longest."""
        return {mark for mark in (self._window.oldest, self._unconfirmed) if mark}

    def numbers_in_flight(self, ids: Iterable[str]) -> dict[str, int]:
        return {each: self._window.number_of(each) for each in ids}

    def _pick(self, tx: Transaction) -> bool | None:
        if not (room := self._room()):
            return None
        heard, losses = marks.heard(tx.db, self._peer)
        if losses != self._losses:
            self._losses = losses
            self._window.start_over()
        batch = self._next_receipts(tx) if room == len(PRIORITIES) else None
        if batch:
            tx.after_commit(partial(self._send_receipts, batch._replace(heard=heard)))
        found = outbox.priorities_waiting(tx.db, self._peer, self._window.cursors)
        if not any(found[:room]):
            return True if batch else None

        def waiting(priority: int, after: int) -> Iterable[Waiting]:
            is_due = priority < room and found[priority]
            return outbox.waiting(tx.db, self._peer, priority, after) if is_due else ()

        choice = self._window.choose(waiting)
        if not choice.messages:
            # If the commit fails, the numbers of the rows passed over are given out again.
            tx.after_commit(partial(self._window.sent, choice, []))
            return True if batch else None
        numbers = [each.number for each in choice.messages]
        loaded = self._local_mail.load(tx.db, numbers)
        messages = [loaded[number] for number in numbers]
        needs = list(map(self._local_mail.needs, messages))
        if not (any(needs) and self._refuse_for_old_peer(tx, messages, needs)):
            outbox.note_transmission(tx, numbers)
            tx.after_commit(partial(self._send_mail, choice, messages, needs, heard))
        return True

    def _next_receipts(self, tx: Transaction) -> Receipts | None:
        if self._unconfirmed and not self._is_away():
            return None
        batch = receipts.oldest(tx.db, self._peer, self._confirmed)
        return batch if batch and batch.last != self._unconfirmed else None

    def _refuse_for_old_peer(
        self, tx: Transaction, messages: list[Message], needs: list[Sequence[str]]
    ) -> bool:
        """Whether any were refused. The next pick then takes the others.

        The first release ignores `needs` and acks, and a peer may have gone back to it since the
        mail was queued. Any later release refuses for itself.
        """
        peer = peers.by_number(tx.db, self._peer)
        if peer is None or FEATURES in (supported := peer.card.features):
            return False
        refusals = [
            Receipt(message.id, State.REFUSED.value, why)
            for message, needed in zip(messages, needs, strict=True)
            if (why := why_too_old(peer.name, needed, supported))
        ]
        self._local_mail.hear(tx, peer, refusals)
        return bool(refusals)

    def _send_mail(
        self,
        choice: Choice,
        messages: list[Message],
        needs: list[Sequence[str]],
        heard: Mark | None,
    ) -> None:
        follows = self._window.sent(choice, [message.id for message in messages])
        parts = zip(messages, follows, needs, choice.messages, strict=True)
        letters = [Letter(m, after, needed, (), row.again) for m, after, needed, row in parts]
        self._send(Mail(letters, heard))

    def _send_receipts(self, batch: Receipts) -> None:
        self._unconfirmed = batch.last
        self._send(batch)
