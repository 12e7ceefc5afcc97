"""Sending the files of one peer's mail on the current route, and then letting each letter go."""

import errno
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import trio

from envelope.backoff import Backoff
from envelope.files import Layout
from envelope.letter import LATER, WITHDRAW, Letter, Receipt
from envelope.ports import NEVER, Transaction
from envelope.ranges import NOTHING, Range, Ranges
from envelope.transfer import ENOUGH, WANTED, Chunk, Offer, TransferStatus
from mesh.delivery import outbox, receipts
from mesh.delivery.transmitter import Transmitter
from mesh.delivery.window import LATER_BACKOFF, Lane
from mesh.peers import peers
from mesh.ports import OnStored
from mesh.this_node import ThisNode
from mesh.transfer import transfers, uploads
from mesh.transfer.lineup import Lineup
from mesh.transfer.pace import Pace
from mesh.transfer.transfers import Transfer
from mesh.transfer.uploads import Upload
from meshpost.protocol.features import FILES
from meshpost.protocol.lifecycle import State
from meshpost.units import HOUR, MIB, MINUTE

MAX_QUEUE = 10_000  # Messages with files that are looked at. More than any window takes.
LOOK_PAUSE = 0.005  # Seconds after a look, for each hundred of them, so that looks stay cheap.
# Seconds that chunks may add to other mail. A carrier syncs each, so its own delay is longer.
LINK_DELAY, CARRIER_DELAY = 0.002, 0.25
LINK_ROOM = 64 * MIB
# A link loses nothing, so this is only for a peer that has dropped a transfer with no word.
LINK_SILENCE = Backoff(first=2 * MINUTE, factor=2, cap=HOUR)
_PASSING = (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


class FileRoute(NamedTuple):
    send: Callable[[Offer | Chunk, Upload, OnStored], None]
    carrier: str | None = None  # Its name. None is a link, which never calls `OnStored`.
    is_away: Callable[[], bool] = lambda: False
    room: int = LINK_ROOM  # Bytes that may have left without an ack.


class FileSender:
    """Lives as long as one route. The next one asks the peer what it has, and goes on."""

    def __init__(
        self, this_node: ThisNode, peer: int, transmitter: Transmitter, route: FileRoute
    ) -> None:
        self._this_node, self._store, self._peer = this_node, this_node.store, peer
        self._transmitter, self._route = transmitter, route
        self._pace = Pace(CARRIER_DELAY if route.carrier else LINK_DELAY)
        self._lineup = Lineup()
        self._last_turn: dict[Lane, int] = {}
        self._carried: dict[int, list[Range]] = {}  # Stored by the carrier, and not yet recorded.
        self._reasons: dict[int, str | None] = {}  # Likewise not yet recorded.
        self._steps, self._moved_at, self._silences = 0, trio.current_time(), 0
        self._refusals, self._resume_at = 0, 0.0
        self._has_room_to_start = False
        self._changed = trio.Event()

    @property
    def progress_mark(self) -> str | None:
        """While an answer is awaited. It changes with each sign that the route works."""
        awaited = any(each.offer_at is None for each in self._lineup.active.values())
        return f"files {self._steps}" if awaited else None

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._follow_outbox)
            while True:
                self._changed = trio.Event()
                await self._record()
                self._let_letters_go()
                self._start_uploads()
                if due := uploads.to_offer(self._lineup.in_order(), trio.current_time()):
                    await self._store.insist(partial(self._offer, due))
                elif await self._send_chunk():
                    await trio.lowlevel.checkpoint()
                else:
                    await self._wait()

    def heard(self, status: TransferStatus, transfer: Transfer) -> None:
        """Once it is recorded."""
        upload, now = self._lineup.active.get(transfer.message), trio.current_time()
        if transfer.message in self._lineup.across:
            self._lineup.across[transfer.message] = transfer.carried.without(transfer.acked).size
        if upload and transfer.acked != upload.transfer.acked:
            self._note_progress()
        if upload:
            upload.transfer = transfer
        if upload and upload.offer_at is None and status.round == transfer.round:
            if status.says == WANTED and not upload.is_wanted:
                self._note_progress()
            upload.is_wanted, upload.is_whole = status.says == WANTED, status.says == ENOUGH
            if not (upload.is_wanted or upload.is_whole):
                self._put_off(upload)
        elif status.says == LATER and status.round == transfer.round:
            self.answered([Receipt(status.id, LATER)])
        if self._route.carrier:  # Such a peer sends no `ChunkSeen`.
            for key in self._pace.waiting(lambda key: key[0] == status.id):
                if next(status.have.gaps(key[1], key[1] + 1), None) is None:
                    self._pace.arrived(key, now)
        self._changed.set()

    def seen(self, message_id: str, offset: int) -> None:
        self._pace.arrived((message_id, offset), trio.current_time())
        self._note_progress()
        self._changed.set()

    def answered(self, verdicts: Sequence[Receipt]) -> None:
        put_off = [self._lineup.take_back(each.id) for each in verdicts if each.says == LATER]
        if any(put_off):
            self._note_letters()

    async def _follow_outbox(self) -> None:
        touched = trio.Event()
        async with trio.open_nursery() as tasks:
            # This never returns, so no change falls between two looks.
            topics = [outbox.files_topic(self._peer)]
            tasks.start_soon(self._store.until, topics, lambda _: touched.set())
            while True:
                await touched.wait()
                touched = trio.Event()
                queue = outbox.waiting_with_files(self._store.db, self._peer, MAX_QUEUE)
                for ended in self._lineup.follow(queue):
                    self._pace.forget(ended.transfer.id)
                self._note_letters()
                await trio.sleep(len(queue) // 100 * LOOK_PAUSE)

    def _note_letters(self) -> None:
        self._transmitter.files_across(set(self._lineup.across), self._lineup.waiting)
        self._has_room_to_start = True
        self._changed.set()

    def _start_uploads(self) -> None:
        if not self._has_room_to_start:
            return
        self._has_room_to_start = False
        db = self._store.db
        for row in self._lineup.to_start():
            for number, message in self._this_node.local_mail.load(db, [row.number]).items():
                layout = Layout(message.files)
                transfer = transfers.get(db, number) or Transfer(number, message.id, layout.size)
                upload = Upload(row, layout, transfer, message.expires_at)
                if deferrals := self._lineup.start(upload):
                    upload.deferrals = deferrals - 1
                    self._put_off(upload)
        lanes = {each.row.lane for each in self._lineup.active.values()}
        self._last_turn = {lane: turn for lane, turn in self._last_turn.items() if lane in lanes}

    def _let_letters_go(self) -> None:
        carrier, is_away = self._route.carrier, self._route.is_away()
        done = [each for each in self._lineup.active.values() if each.is_across(carrier, is_away)]
        for upload in done:
            self._lineup.let_go(upload, 0 if upload.is_whole else upload.ahead(carrier))
            self._pace.forget(upload.transfer.id)
        if done:
            self._note_letters()

    def _offer(self, due: Sequence[Upload], tx: Transaction) -> None:
        peer, local_mail = peers.by_number(tx.db, self._peer), self._this_node.local_mail
        is_able = peer is not None and FILES in peer.card.features
        for upload in due:
            number, _, _, _, _, again, _ = upload.row
            if not (is_able and outbox.is_waiting(tx.db, number)):
                upload.offer_at, upload.is_whole = None, True  # The transmitter refuses it.
                continue
            message = local_mail.load(tx.db, [number])[number]
            before = self._lineup.before(number)
            after = local_mail.load(tx.db, [before]).get(before) if before else None
            needs = local_mail.needs(message)
            letter = Letter(message, after.id if after else None, needs, (), again)
            transfer = transfers.next_round(tx, self._peer, number, message.id, upload.layout.size)
            tx.after_commit(partial(self._send_offer, upload, transfer, letter))

    def _send_offer(self, upload: Upload, transfer: Transfer, letter: Letter) -> None:
        upload.transfer, upload.offer_at = transfer, None
        upload.sent, upload.is_wanted, self._moved_at = NOTHING, False, trio.current_time()
        self._pace.forget(transfer.id)
        self._route.send(Offer(letter, transfer.round), upload, partial(self._offer_stored, upload))

    def _offer_stored(self, upload: Upload, why_not: str | None) -> None:
        if why_not:
            self._reasons[upload.row.number] = why_not
            self._put_off(upload)
        self._changed.set()

    def _put_off(self, upload: Upload) -> None:
        upload.deferrals += 1
        pause = LATER_BACKOFF.delay(upload.deferrals, random.random())
        upload.offer_at, upload.is_wanted = trio.current_time() + pause, False
        self._pace.forget(upload.transfer.id)

    async def _send_chunk(self) -> bool:
        """By priority, and within one priority each lane in turn. False if none may go now."""
        carrier, is_away, now = self._route.carrier, self._route.is_away(), trio.current_time()
        if not (most := self._pace.next_size) or now < self._resume_at:
            return False
        able = [each for each in self._lineup.in_order() if each.may_send(is_away)]
        able.sort(key=lambda each: (each.row.priority, self._last_turn.get(each.row.lane, 0)))
        chunks = ((each, each.next_chunk(carrier, most)) for each in able)
        upload, chunk = next(((each, chunk) for each, chunk in chunks if chunk), (None, None))
        if upload is None or chunk is None or not self._has_room(upload):
            return False
        (start, end), transfer, files = chunk, upload.transfer, self._this_node.local_files
        try:
            data = b"".join(files.read(*span) for span in upload.layout.spans(start, end))
        except OSError as error:
            if error.errno in _PASSING:
                why = f"{self._this_node.card.name} cannot read the files now ({error.strerror})"
                self._reasons[upload.row.number] = why
                self._put_off(upload)
            else:
                await self._store.insist(partial(self._fail, upload, error))
            return True
        upload.sent = upload.sent.union([chunk])
        self._last_turn[upload.row.lane] = max(self._last_turn.values(), default=0) + 1
        self._pace.sent((transfer.id, start), len(data), now)
        stored = partial(self._chunk_stored, upload, chunk)
        self._route.send(Chunk(transfer.id, transfer.round, start, data), upload, stored)
        return True

    def _has_room(self, upload: Upload) -> bool:
        carrier = self._route.carrier
        ahead = sum(each.ahead(carrier) for each in self._lineup.active.values())
        has_room = ahead + sum(self._lineup.across.values()) < self._route.room
        entry = None if has_room or not carrier else outbox.entry(self._store.db, upload.row.number)
        if entry and not entry.reason:
            self._reasons[entry.message] = f"{carrier} has as much of its files as it may keep"
            self._changed.set()
        return has_room

    def _chunk_stored(self, upload: Upload, chunk: Range, why_not: str | None) -> None:
        number, now = upload.row.number, trio.current_time()
        if why_not:
            upload.sent = upload.sent.without(Ranges([chunk]))
            self._pace.forget(upload.transfer.id)
            self._reasons[number] = why_not
            if now >= self._resume_at:
                self._refusals += 1
                self._resume_at = now + LATER_BACKOFF.delay(self._refusals, random.random())
        else:
            self._carried.setdefault(number, []).append(chunk)
            if self._refusals:
                self._refusals, self._reasons[number] = 0, None
            if self._route.is_away():
                self._pace.arrived((upload.transfer.id, chunk[0]), now, at_carrier=True)
            self._note_progress()
        self._changed.set()

    async def _record(self) -> None:
        carried, reasons, carrier = self._carried, self._reasons, self._route.carrier

        def work(tx: Transaction) -> None:
            for number, stored in carried.items():
                transfer = transfers.note_carried(tx, number, str(carrier), Ranges.of(stored))
                if transfer and (upload := self._lineup.active.get(number)):
                    tx.after_commit(partial(setattr, upload, "transfer", transfer))
            for number, why in reasons.items():
                if transfer := transfers.get(tx.db, number):
                    transfers.explain(tx, self._peer, transfer, why)

        if carried or reasons:
            self._carried, self._reasons = {}, {}
            await self._store.insist(work)

    def _fail(self, upload: Upload, error: OSError, tx: Transaction) -> None:
        name, message_id = self._this_node.card.name, upload.transfer.id
        why = f"{name} cannot read its own copy of the files ({error.strerror}). Send them again."
        if peer := peers.by_number(tx.db, self._peer):
            self._this_node.local_mail.hear(
                tx, peer, [Receipt(message_id, State.FAILED.value, why)]
            )
            receipts.add(tx, self._peer, [Receipt(message_id, WITHDRAW)])
        tx.after_commit(partial(self._put_off, upload))

    def _note_progress(self) -> None:
        self._steps, self._moved_at, self._silences = self._steps + 1, trio.current_time(), 0

    async def _wait(self) -> None:
        now = trio.current_time()
        times = [self._resume_at, *(each.offer_at or 0 for each in self._lineup.active.values())]
        give_up_at = NEVER  # Through a carrier, the attempt keeps the time.
        if self.progress_mark and not self._route.carrier:
            give_up_at = self._moved_at + LINK_SILENCE.delay(self._silences + 1)
        with trio.move_on_at(min([give_up_at, *(at for at in times if at > now)])):
            await self._changed.wait()
            return
        if trio.current_time() >= give_up_at:
            self._silences += 1
            for upload in self._lineup.active.values():
                upload.offer_at = upload.offer_at or 0
