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
from envelope.transfer import Chunk, Offer
from mesh.carriers.spool import (
    CHUNK_SLOT,
    FILES_SLOT,
    MAIL_SLOT,
    RECEIPTS_SLOT,
    URGENT_SLOT,
    slot_for,
)
from mesh.delivery import outbox
from mesh.delivery.transmitter import Transmitter
from mesh.delivery.window import CARRIER_WINDOW, Lane, Window
from mesh.ports import Carrier, OnStored
from mesh.receiver import Senders
from mesh.this_node import ThisNode
from mesh.transfer.sender import FileRoute, FileSender
from mesh.transfer.uploads import Upload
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
        self._slots[FILES_SLOT] = itertools.count()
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
        route = FileRoute(self._submit_for_files, carrier.name, is_away, carrier.file_room)
        self.senders = Senders(
            self.transmitter, FileSender(this_node, peer, self.transmitter, route)
        )
        self._behind_files: dict[
            Lane, str
        ] = {}  # In each lane, the last letter that follows files.

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self.transmitter.run)
            tasks.start_soon(self.senders.files.run)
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
            while not (self._awaited() or self.refused or self._unanswered):
                await self._changed.wait()
            before = self._awaited()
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
            if before & self._awaited():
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

    def _awaited(self) -> set[str | int]:
        mark = self.senders.files.progress_mark
        return self.transmitter.oldest_unanswered() | ({mark} if mark else set())

    def _room(self) -> int:
        if self.refused or self._unanswered >= 2 * MAX_UNANSWERED:
            return 0
        return len(PRIORITIES) if self._unanswered < MAX_UNANSWERED else 1

    def _recording(self, news: list[tuple[int, Receipt]], via: Carrier) -> Work[object]:
        return partial(outbox.record, peer=self._peer, news=news, via=via.name)

    def _forget(self, receipts: Sequence[Receipt]) -> None:
        for each in receipts:
            self._unrecorded.pop(each.id, None)

    def _submit_for_files(self, envelope: Offer | Chunk, upload: Upload, stored: OnStored) -> None:
        if isinstance(envelope, Chunk):
            slot = slot_for(CHUNK_SLOT, envelope.id, envelope.offset)
        else:  # A new parcel goes to the back, and the first offer must stay ahead of its chunks.
            is_first = not upload.carried_by(self.carrier.name)
            slot = slot_for(f"{FILES_SLOT}o", upload.transfer.id, is_first)
        now = self._this_node.clock.now()
        keep = max(upload.expires_at - now, outbox.AGAIN_GRACE)
        sealed = self._codec.seal_parcel(envelope, now)
        self._largest = max(self._largest, len(sealed))
        self._announce_change()
        self.carrier.submit(Parcel(self._key, slot, keep, sealed), stored)

    def _submit(self, envelope: Envelope) -> None:
        """A letter must not pass its own files, nor an earlier letter that follows files."""
        if not isinstance(envelope, Mail):
            return self._submit_parcel(envelope)
        free, behind = [], []
        for letter in envelope.letters:
            message, after = letter.message, letter.after
            lane = message.sender, message.recipient, message.priority
            if message.files or (after and after == self._behind_files.get(lane)):
                self._behind_files[lane] = message.id
                behind.append(letter)
            else:
                self._behind_files.pop(lane, None)
                free.append(letter)
        for letters, kind in ((free, None), (behind, FILES_SLOT)):
            if letters:
                self._submit_parcel(envelope._replace(letters=letters), kind)
        return None

    def _submit_parcel(self, envelope: Envelope, kind: str | None = None) -> None:
        now = self._this_node.clock.now()
        letters = envelope.letters if isinstance(envelope, Mail) else []
        messages = [each.message for each in letters]
        slot = RECEIPTS_SLOT
        if messages:
            kind = kind or (MAIL_SLOT if messages[0].priority else URGENT_SLOT)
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
