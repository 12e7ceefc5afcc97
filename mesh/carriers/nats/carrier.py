"""One connection to NATS as a carrier: parcels go through the stream, and beats past it."""

from collections import deque

import trio

from mesh.carriers.carrier import Addressee, Parcel, Stored
from mesh.carriers.nats import pieces
from mesh.carriers.nats.connection import Heard, NatsConnection
from mesh.carriers.nats.roll import HERE, Roll
from mesh.carriers.nats.stream import Stream
from mesh.carriers.nats.subjects import Subjects, origin_of
from meshpost.errors import CannotStore
from meshpost.units import MIB

NAME = "nats"
STORING_AT_ONCE = 16  # Parcels, each for another destination.
MAX_QUEUED = 128 * MIB
OVERHEAD = 4_096  # What a queued parcel counts for, beside its bytes.
MAX_BEATS = 16 * MIB  # Unread, and again incomplete.
READ_ROLL_EVERY = 300  # Seconds. It makes good a notice that was lost.
DISK_PAUSE = 2  # Seconds between tries while this node cannot store.


class NatsCarrier:
    name = NAME

    def __init__(
        self,
        connection: NatsConnection,
        stream: Stream,
        subjects: Subjects,
        key: bytes,
        roll: Roll,
        addressee: Addressee,
    ) -> None:
        self._connection, self._stream, self._subjects = connection, stream, subjects
        self._key, self._roll, self._addressee = key, roll, addressee
        self._piece = min(connection.max_payload, pieces.MAX_PIECE)
        self._lanes: dict[bytes, deque[tuple[Parcel, Stored | None]]] = {}
        self._queued = 0
        self._storing = trio.Semaphore(STORING_AT_ONCE)
        self._joiner = pieces.Joiner()

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Until the connection is of no more use, which raises."""
        async with trio.open_nursery() as self._tasks:
            await self._tasks.start(self._hear_beats)
            await self._tasks.start(self._hear_roll)
            self._roll.enter(await self._stream.members())
            self._connection.publish(self._subjects.roll, HERE + self._key)
            self._tasks.start_soon(self._stream.collect, self._take)
            task_status.started()
            while True:
                await trio.sleep(READ_ROLL_EVERY)
                self._roll.enter(await self._stream.members())

    def reaches(self, key: bytes) -> bool:
        return self._roll.has(key)

    def sees(self, key: bytes) -> bool | None:
        return False if self._roll.has_gone(key) else None

    def hand(self, parcel: Parcel, stored: Stored | None = None) -> None:
        if self._tasks.cancel_scope.cancel_called:
            return
        if self._queued + len(parcel.sealed) > MAX_QUEUED:
            if stored:
                stored("too much is waiting to go to NATS")
            return
        self._queued += len(parcel.sealed) + OVERHEAD
        if parcel.to not in self._lanes:
            self._lanes[parcel.to] = deque()
            self._tasks.start_soon(self._empty_lane, parcel.to)
        self._lanes[parcel.to].append((parcel, stored))

    def whisper(self, to: bytes, sealed: bytes) -> None:
        for piece in pieces.cut(sealed, self._piece):
            self._connection.publish(self._subjects.beat(to, self._key), piece)

    async def _empty_lane(self, to: bytes) -> None:
        lane = self._lanes[to]
        while lane:
            parcel, stored = lane.popleft()
            async with self._storing:
                why_not = await self._store(parcel)
            self._queued -= len(parcel.sealed) + OVERHEAD
            if stored:
                stored(why_not)
        del self._lanes[to]

    async def _store(self, parcel: Parcel) -> str | None:
        for index, piece in enumerate(pieces.cut(parcel.sealed, self._piece)):
            subject = self._subjects.mail(parcel.to, self._key, parcel.slot, index)
            if why_not := await self._stream.store(subject, piece):
                return why_not
        return None

    async def _take(self, heard: Heard, age: float) -> None:
        origin = origin_of(heard.subject)
        sealed, finished = self._joiner.add(origin, heard.data, trio.current_time(), heard.reply)
        while origin and sealed:
            try:
                self._roll.enter([origin])
                await self._addressee.take_parcel(self, origin, sealed, age)
                break
            except CannotStore:
                await trio.sleep(DISK_PAUSE)
                age += DISK_PAUSE
        for reply in finished:
            self._stream.ack(reply)

    async def _hear_beats(self, task_status: trio.TaskStatus[None]) -> None:
        joiner = pieces.Joiner(MAX_BEATS)
        async with self._connection.subscribed(self._subjects.beat(self._key), MAX_BEATS) as inbox:
            task_status.started()
            while True:
                heard = await inbox.receive()
                origin = origin_of(heard.subject)
                sealed = joiner.add(origin, heard.data, trio.current_time()).sealed
                if origin and sealed:
                    self._roll.heard_from(origin)
                    await self._addressee.take_whisper(self, origin, sealed)

    async def _hear_roll(self, task_status: trio.TaskStatus[None]) -> None:
        async with self._connection.subscribed(self._subjects.roll, MIB) as inbox:
            task_status.started()
            while True:
                self._roll.hear((await inbox.receive()).data)
