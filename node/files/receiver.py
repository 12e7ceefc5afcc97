"""Taking the files that peers send: each chunk is written at once, and acked once it is synced."""

import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Protocol

import trio

from envelope.files import Layout, attachments
from envelope.letter import LATER, Letter, Receipt
from envelope.message import Message
from envelope.ports import Store, Transaction
from envelope.ranges import MAX_RANGES, NOTHING, Ranges
from envelope.transfer import ENOUGH, MAX_CHUNK_FILES, WANTED, Chunk, Offer, TransferStatus
from mesh.peers.peers import Peer
from meshpost.errors import CannotStore, Malformed
from meshpost.text import quoted_path
from node.files import incoming
from node.files.attachments import RELEASED
from node.files.blobs import Blobs, Offload
from node.files.partial import Partial

SYNC_PAUSE = 0.05  # Seconds between two syncs of one transfer, unless something waits for it.
MAX_WAITING = 64  # Rounds of one transfer that await an answer.
# Of the transfers that are kept in memory while idle. The others are read from the disk again.
CACHED_TRANSFERS, CACHED_BLOBS = 256, 40_000

Answer = Callable[[TransferStatus], None]


class Admission(Protocol):
    """The mail's side: whether files are wanted, and what becomes of a message if they are bad."""

    @property
    def name(self) -> str: ...

    @property
    def disk_is_low(self) -> bool: ...

    def consider(self, tx: Transaction, peer: Peer, letter: Letter) -> Receipt:
        """If it says WANTED, the message has its row in `incoming`."""

    def refuse(self, tx: Transaction, peer: Peer, message: Message, why: str) -> None: ...


@dataclass(eq=False)
class _Arrival:
    number: int
    peer: Peer
    id: str
    files: Partial
    synced: Ranges | None = None  # As last recorded.
    fault: str | None = None
    waiting: dict[int, Answer] = field(default_factory=dict)  # By round.
    is_syncing: bool = False
    hurry: trio.Event = field(default_factory=trio.Event)
    answered: trio.Event = field(default_factory=trio.Event)


class FileReceiver:
    def __init__(self, store: Store, blobs: Blobs, offload: Offload, admission: Admission) -> None:
        self._store, self._blobs, self._offload, self._admission = store, blobs, offload, admission
        self._arrivals: OrderedDict[int, _Arrival] = OrderedDict()  # The stalest first.
        # Each arrival is here at most once. A chunk may still come while the node stops.
        self._to_sync, self._due = trio.open_memory_channel[_Arrival](math.inf)
        self.read = blobs.read

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as tasks:
            task_status.started()
            async for arrival in self._due:
                tasks.start_soon(self._keep_syncing, arrival)

    async def take(self, peer: Peer, envelope: Offer | Chunk, answer: Answer, wait: bool) -> None:
        message_id = envelope.id if isinstance(envelope, Chunk) else envelope.letter.message.id
        try:
            if isinstance(envelope, Offer):
                consider = partial(self._admission.consider, peer=peer, letter=envelope.letter)
                _, says, reason = await self._store.run(consider)
                if says != WANTED:
                    return answer(TransferStatus(message_id, envelope.round, says, NOTHING, reason))
            if (arrival := self._arrival(peer, message_id, isinstance(envelope, Offer))) is None:
                return answer(TransferStatus(message_id, envelope.round, LATER))
            if isinstance(envelope, Chunk):
                self._write(arrival, envelope)
        except (OSError, CannotStore) as error:
            return answer(self._put_off(message_id, error)._replace(round=envelope.round))
        if len(arrival.waiting) < MAX_WAITING:
            arrival.waiting[envelope.round] = answer
        if wait or isinstance(envelope, Offer) or arrival.fault or arrival.files.is_complete:
            arrival.hurry.set()
        if not arrival.is_syncing:
            arrival.is_syncing = True
            self._to_sync.send_nowait(arrival)
        if wait:
            await arrival.answered.wait()
        return None

    def _arrival(self, peer: Peer, message_id: str, is_offer: bool) -> _Arrival | None:
        db, arrivals = self._store.db, self._arrivals
        if (found := incoming.find(db, peer.number, message_id)) is None:
            return None
        number, arrival = found.number, arrivals.get(found.number)
        if arrival is None or (is_offer and found.is_whole and not arrival.is_syncing):
            layout, kept = (
                Layout(incoming.letter(db, number).files),
                incoming.kept_blobs(db, number),
            )
            files = Partial(self._blobs, number, layout, incoming.have(db, number), kept)
            arrival = arrivals[number] = _Arrival(number, peer, message_id, files)
            blobs = sum(len(each.files.layout.sizes) for each in arrivals.values())
            for idle in [a for a in arrivals.values() if not a.is_syncing and a is not arrival]:
                if len(arrivals) > CACHED_TRANSFERS or blobs > CACHED_BLOBS:
                    blobs -= len(arrivals.pop(idle.number).files.layout.sizes)
        arrivals.move_to_end(number)
        return arrival

    def _write(self, arrival: _Arrival, chunk: Chunk) -> None:
        files, end = arrival.files, chunk.offset + len(chunk.data)
        if end > files.layout.size:
            arrival.fault = "More bytes came than its files were said to have. Send them again."
        elif any(islice(files.layout.spans(chunk.offset, end), MAX_CHUNK_FILES, None)):
            raise Malformed("A chunk touches too many files.")
        elif self._admission.disk_is_low:
            raise CannotStore("it is nearly full")
        elif len(files.written) >= MAX_RANGES:
            arrival.fault = "Its files came in too many scattered pieces. Send them again."
        else:
            files.write(chunk.offset, chunk.data)

    async def _keep_syncing(self, arrival: _Arrival) -> None:
        while arrival.waiting:
            waiting, answered = arrival.waiting, arrival.answered
            arrival.waiting, arrival.answered, arrival.hurry = {}, trio.Event(), trio.Event()
            try:
                status = await self._sync(arrival)
            except (OSError, CannotStore) as error:
                # After a failed sync, only what was recorded before it can be trusted.
                status = self._put_off(arrival.id, error)
                self._arrivals.pop(arrival.number, None)
                waiting, arrival.waiting = waiting | arrival.waiting, {}
                arrival.answered.set()
            for number, answer in waiting.items():
                answer(status._replace(round=number))
            answered.set()
            with trio.move_on_after(SYNC_PAUSE if status.says == WANTED else 0):
                await arrival.hurry.wait()
        arrival.is_syncing = False
        if incoming.find(self._store.db, arrival.peer.number, arrival.id) is None:
            self._store.touch(RELEASED)  # Its sweep may have come before the last of this work.
        if status.says != WANTED and self._arrivals.get(arrival.number) is arrival:
            del self._arrivals[arrival.number]

    async def _sync(self, arrival: _Arrival) -> TransferStatus:
        files, number, store = arrival.files, arrival.number, self._store
        written, is_complete = files.written, files.is_complete

        def note(whole: bool, tx: Transaction) -> bool:
            return incoming.note_synced(tx, number, written, files.layout.size, whole)

        if unsynced := files.take_unsynced():
            await self._offload(partial(files.sync, unsynced))
        if written != arrival.synced and not await store.run(partial(note, False)):
            return TransferStatus(arrival.id, 0, LATER)
        arrival.synced = written
        wrong = await self._offload(files.first_wrong) if is_complete else None
        if wrong or arrival.fault:
            await store.run(partial(self._refuse, arrival, wrong))
            return TransferStatus(arrival.id, 0, ENOUGH)
        if not is_complete:
            return TransferStatus(arrival.id, 0, WANTED, written)
        # Named first, so that a sweep after a crash leaves those that had been moved.
        await store.run(lambda tx: incoming.keep_blobs(tx, number, files.layout.sizes))
        await self._offload(files.move_to_store)
        await store.run(partial(note, True))
        return TransferStatus(arrival.id, 0, ENOUGH, written)

    def _refuse(self, arrival: _Arrival, wrong: str | None, tx: Transaction) -> None:
        found = incoming.find(tx.db, arrival.peer.number, arrival.id)
        if found is None or found.number != arrival.number:
            return
        message = incoming.letter(tx.db, arrival.number)
        name = next((each.name for each in attachments(message.files) if each.blob == wrong), "")
        damaged = (
            f"{quoted_path(name)} does not have the SHA-256 that it was sent with. Send it again."
        )
        self._admission.refuse(tx, arrival.peer, message, arrival.fault or damaged)

    def _put_off(self, message_id: str, error: Exception) -> TransferStatus:
        cause = error.strerror if isinstance(error, OSError) else str(error).partition(".")[0]
        why = f"{self._admission.name} cannot write the files to its disk ({cause})"
        return TransferStatus(message_id, 0, LATER, NOTHING, why)
