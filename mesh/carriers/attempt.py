"""One attempt at delivery through a carrier: it gets all that a peer is owed, until a stall."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import trio

from envelope.envelopes import Envelope, EnvelopeCodec, Mail
from envelope.frames import Parcel
from envelope.letter import LATER, Receipt
from envelope.ports import NEVER, Timeout, Work
from envelope.priority import PRIORITIES
from mesh.carriers.spool import MAIL_SLOT, RECEIPTS_SLOT, URGENT_SLOT
from mesh.delivery import outbox
from mesh.delivery.transmitter import Transmitter
from mesh.delivery.window import CARRIER_WINDOW, Window
from mesh.ports import Carrier
from mesh.this_node import ThisNode
from meshpost.protocol.lifecycle import State
from meshpost.units import DAY, KIB

MAX_UNANSWERED = 2  # Parcels that the carrier has yet to answer for. As many again with a P0.
CARRIER_TIMEOUT = 60  # Seconds for that answer.
SLOW_LINK = 32 * KIB  # Bytes a second. A large parcel is given the time to pass at this speed.
KEEP_RECEIPTS = 30 * DAY  # How long a carrier should keep receipts and verdicts.


class Attempt:
    def __init__(
        self,
        this_node: ThisNode,
        peer: int,
        key: bytes,
        carrier: Carrier,
        codec: EnvelopeCodec,
        is_away: Callable[[], bool],
    ) -> None:
        self._this_node, self._peer, self._key, self._codec = this_node, peer, key, codec
        self.carrier = carrier
        self.refused = False  # The carrier answered `later`.
        self.has_progressed = False
        self._slots = {MAIL_SLOT: itertools.count(), URGENT_SLOT: itertools.count()}
        self._unanswered = self._answered = self._largest = 0
        self._due = NEVER
        self._wait: Timeout | None = None
        self._carrier_answers: list[tuple[int, Receipt]] = []
        self._unrecorded: dict[str, int] = {}  # Submitted, and not yet recorded as `relayed`.
        self._changed = trio.Event()
        window = Window(*CARRIER_WINDOW)
        self.transmitter = Transmitter(
            this_node.store,
            this_node.local_mail,
            peer,
            self._submit,
            window,
            self._room,
            is_away,
        )

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self.transmitter.run)
            while True:
                while not self._carrier_answers:
                    await self._changed.wait()
                news, self._carrier_answers = self._carrier_answers, []
                await self._this_node.store.insist(self._recording(news, self.carrier))
                self._forget([each for _, each in news if each.says != LATER])

    async def note_carried(self, via: Carrier, verdicts: Sequence[Receipt]) -> None:
        """Record the route of mail whose verdicts came ahead of the carrier's own answer.

        A verdict comes back by the carrier that took its letter, so it proves the route. Once it
        is applied the message is past `relayed`, and the carrier's answer would be ignored.
        """
        news = [
            (number, Receipt(each.id, State.RELAYED.value))
            for each in verdicts
            if (number := self._unrecorded.get(each.id))
        ]
        if news:
            await self._this_node.store.run(self._recording(news, via))
            self._forget(verdicts)

    async def until_stalled(self, allowed: Callable[[], float]) -> None:
        """Returns once the carrier has failed us, or the peer for `allowed()` seconds."""
        while True:
            while not (self.transmitter.oldest_unanswered() or self.refused or self._unanswered):
                await self._changed.wait()
            before = self.transmitter.oldest_unanswered()
            submitted = self._answered + self._unanswered
            with trio.move_on_after(CARRIER_TIMEOUT + self._transit_time) as silence:
                while self._answered < submitted:
                    await self._changed.wait()
            if silence.cancelled_caught:
                return
            clock, wait = self._this_node.clock, allowed() + self._transit_time
            self._due = clock.now() + wait
            with clock.timeout_after(wait) as self._wait:
                await trio.sleep_forever()
            self._wait = None
            if before & self.transmitter.oldest_unanswered():
                return
            self.has_progressed |= bool(before)
            if self.refused:
                return

    def shorten_wait(self, timeout: float) -> None:
        """It never lengthens the wait, so no carrier can put a stall off for ever."""
        if self._wait:
            self._due = min(self._due, self._this_node.clock.now() + timeout + self._transit_time)
            self._wait.aim(self._due)

    @property
    def _transit_time(self) -> float:
        return self._largest / SLOW_LINK

    def _room(self) -> int:
        if self.refused or self._unanswered >= 2 * MAX_UNANSWERED:
            return 0
        return len(PRIORITIES) if self._unanswered < MAX_UNANSWERED else 1

    def _recording(self, news: list[tuple[int, Receipt]], via: Carrier) -> Work[object]:
        return partial(outbox.record, peer=self._peer, news=news, via=via.name)

    def _forget(self, receipts: Sequence[Receipt]) -> None:
        for each in receipts:
            self._unrecorded.pop(each.id, None)

    def _submit(self, envelope: Envelope) -> None:
        now = self._this_node.clock.now()
        letters = envelope.letters if isinstance(envelope, Mail) else []
        messages = [each.message for each in letters]
        slot = RECEIPTS_SLOT
        if messages:
            kind = MAIL_SLOT if messages[0].priority else URGENT_SLOT
            slot = f"{kind}{next(self._slots[kind])}"
        keep = max((each.expires_at - now for each in messages), default=KEEP_RECEIPTS)
        if any(each.again for each in letters):
            keep = max(keep, outbox.AGAIN_GRACE)
        self._unanswered += 1
        self._announce_change()
        numbers = self.transmitter.numbers_in_flight(each.id for each in messages)
        self._unrecorded |= numbers
        parcel = Parcel(self._key, slot, keep, self._codec.seal_parcel(envelope, now))
        self._largest = max(self._largest, len(parcel.sealed))
        self.carrier.submit(parcel, partial(self._stored, numbers))

    def _stored(self, numbers: Mapping[str, int], why_not: str | None) -> None:
        self._unanswered, self._answered = self._unanswered - 1, self._answered + 1
        self.refused |= why_not is not None
        says = LATER if why_not else State.RELAYED.value
        self._carrier_answers += [
            (number, Receipt(each, says, why_not)) for each, number in numbers.items()
        ]
        self._this_node.store.touch(outbox.peer_topic(self._peer))
        self._announce_change()

    def _announce_change(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
