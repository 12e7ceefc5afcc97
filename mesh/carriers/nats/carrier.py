"""One connection to NATS as a carrier: parcels go through the stream, and keepalives past it."""

from collections import deque
from contextlib import nullcontext, suppress

import trio

from envelope.frames import Parcel
from mesh.carriers.nats import pieces
from mesh.carriers.nats.connection import QUICK, NatsConnection, NatsMessage
from mesh.carriers.nats.directory import HERE, NatsDirectory
from mesh.carriers.nats.stream import ACK_TIMEOUT, Stream
from mesh.carriers.nats.subjects import Subjects, origin_of
from mesh.carriers.spool import URGENT_SLOT
from mesh.ports import Inbound, OnStored
from meshpost.errors import CannotStore
from meshpost.units import KIB, MIB

NAME = "nats"
STORING_AT_ONCE = 16  # Parcels, each for another destination; and large pieces.
LARGE_PIECE = 4 * KIB
MAX_QUEUED = 128 * MIB
OVERHEAD = 4_096  # What a queued parcel counts for, beside its bytes.
MAX_KEEPALIVES = 16 * MIB  # The limit for those unread, and also for those incomplete.
READ_DIRECTORY_EVERY = 300  # Seconds. In case an announcement was lost.
DISK_PAUSE = 2  # Seconds between tries while this node cannot store.


class NatsCarrier:
    name = NAME

    def __init__(
        self,
        connection: NatsConnection,
        stream: Stream,
        subjects: Subjects,
        key: bytes,
        directory: NatsDirectory,
        inbound: Inbound,
    ) -> None:
        self._connection, self._stream, self._subjects = connection, stream, subjects
        self._key, self._directory, self._inbound = key, directory, inbound
        self.file_room = stream.size // 4  # The whole mesh shares the stream.
        self._piece = min(connection.max_payload, pieces.PIECE)
        self._queues: dict[bytes, deque[tuple[Parcel, OnStored | None]]] = {}
        self._queued = 0
        self._storing = trio.Semaphore(STORING_AT_ONCE)
        self._large_pieces = trio.CapacityLimiter(1)  # It grows as far as the network keeps up.
        self._joiner, self._kept_at = pieces.Joiner(), trio.current_time()

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Until the connection is of no more use, which raises."""
        async with trio.open_nursery() as self._tasks:
            await self._tasks.start(self._hear_keepalives)
            await self._tasks.start(self._hear_urgent)
            await self._tasks.start(self._hear_directory)
            self._directory.add(await self._stream.members())
            self._connection.publish(self._subjects.directory, HERE + self._key)
            self._tasks.start_soon(self._stream.collect, self._take)
            task_status.started()
            while True:
                await trio.sleep(READ_DIRECTORY_EVERY)
                self._directory.add(await self._stream.members())

    def reaches(self, key: bytes) -> bool:
        return self._directory.has(key)

    def sees(self, key: bytes) -> bool | None:
        return False if self._directory.has_gone(key) else None

    def submit(self, parcel: Parcel, stored: OnStored | None = None) -> None:
        if self._tasks.cancel_scope.cancel_called:
            return
        if self._queued + len(parcel.sealed) > MAX_QUEUED:
            if stored:
                stored("too much is waiting to go to NATS")
            return
        if parcel.slot.startswith(URGENT_SLOT) and len(parcel.sealed) <= self._piece:
            # A second copy passes what is queued, both here and in the stream.
            self._connection.publish(self._subjects.urgent(parcel.to, self._key), parcel.sealed)
        self._queued += len(parcel.sealed) + OVERHEAD
        if parcel.to not in self._queues:
            self._queues[parcel.to] = deque()
            self._tasks.start_soon(self._empty_queue, parcel.to)
        self._queues[parcel.to].append((parcel, stored))

    def send_keepalive(self, to: bytes, sealed: bytes) -> None:
        for piece in pieces.cut(sealed, self._piece):
            self._connection.publish(self._subjects.keepalive(to, self._key), piece)

    async def _empty_queue(self, to: bytes) -> None:
        queue = self._queues[to]
        while queue:
            parcel, stored = queue.popleft()
            async with self._storing:
                why_not = await self._store(parcel)
            self._queued -= len(parcel.sealed) + OVERHEAD
            if stored:
                stored(why_not)
        del self._queues[to]

    async def _store(self, parcel: Parcel) -> str | None:
        refusals: list[str] = []

        async def store(index: int, piece: bytes) -> None:
            is_large, limit = len(piece) > LARGE_PIECE, self._large_pieces
            async with limit if is_large else nullcontext():
                subject = self._subjects.mail(parcel.to, self._key, parcel.slot, index)
                began = trio.current_time()
                if not refusals and (why_not := await self._stream.store(subject, piece)):
                    refusals.append(why_not)
                if trio.current_time() - began >= QUICK:
                    limit.total_tokens = max(limit.total_tokens // 2, 1)
                elif len(piece) == self._piece and not refusals:
                    limit.total_tokens = min(limit.total_tokens + 1, STORING_AT_ONCE)

        async with trio.open_nursery() as storing:
            for index, piece in enumerate(pieces.cut(parcel.sealed, self._piece)):
                storing.start_soon(store, index, piece)
        return refusals[0] if refusals else None

    async def _take(self, message: NatsMessage, age: float) -> None:
        origin = origin_of(message.subject)
        sealed, finished = self._joiner.add(
            origin, message.data, trio.current_time(), message.reply
        )
        while origin and sealed:
            try:
                self._directory.add([origin])
                await self._inbound.take_parcel(self, origin, sealed, age)
                break
            except CannotStore:
                await trio.sleep(DISK_PAUSE)
                age += DISK_PAUSE
        for reply in finished:
            self._stream.ack(reply)
        if trio.current_time() - self._kept_at >= ACK_TIMEOUT / 3:
            # Or a parcel's first pieces would come again and again, ahead of its last.
            self._kept_at = trio.current_time()
            for reply in self._joiner.tags():
                self._stream.keep(reply)

    async def _hear_urgent(self, task_status: trio.TaskStatus[None]) -> None:
        async with self._connection.subscribed(self._subjects.urgent(self._key), MIB) as inbox:
            task_status.started()
            while True:
                message = await inbox.receive()
                if origin := origin_of(message.subject):
                    with suppress(CannotStore):  # The stream brings it too.
                        await self._inbound.take_parcel(self, origin, message.data, 0)

    async def _hear_keepalives(self, task_status: trio.TaskStatus[None]) -> None:
        joiner = pieces.Joiner(MAX_KEEPALIVES)
        async with self._connection.subscribed(
            self._subjects.keepalive(self._key), MAX_KEEPALIVES
        ) as inbox:
            task_status.started()
            while True:
                message = await inbox.receive()
                origin = origin_of(message.subject)
                sealed = joiner.add(origin, message.data, trio.current_time()).sealed
                if origin and sealed:
                    self._directory.heard_from(origin)
                    await self._inbound.take_keepalive(origin, sealed)

    async def _hear_directory(self, task_status: trio.TaskStatus[None]) -> None:
        async with self._connection.subscribed(self._subjects.directory, MIB) as inbox:
            task_status.started()
            while True:
                self._directory.hear((await inbox.receive()).data)
