"""A byte stream over two core subjects, for the greeting that pairs two nodes with no port.

It promises nothing. Noise runs on top, and fails if a byte is lost, moved or changed.
"""

import secrets
from collections.abc import Awaitable, Callable
from contextlib import closing

import trio

from envelope.endpoint import Endpoint
from mesh.carriers.nats.connection import Inbox, NatsConnection, Unanswered
from mesh.carriers.nats.pieces import MIN_PIECE
from mesh.carriers.nats.subjects import Subjects
from mesh.link.greeting import DEADLINE
from meshpost.errors import MeshpostError
from meshpost.units import KIB

MAX_TUNNELS = 32  # In each direction.
MAX_UNREAD = 128 * KIB
LIFETIME = 2 * DEADLINE

_ID_SIZE = 16
_CALLER, _ANSWERER, _READY = "caller", "answerer", b"ready"

Answer = Callable[[trio.abc.Stream, str], Awaitable[None]]


class Tunnel(trio.abc.Stream):
    """An empty message is the end."""

    def __init__(self, connection: NatsConnection, far_end: str, inbox: Inbox) -> None:
        self._connection, self._far_end, self._inbox = connection, far_end, inbox
        self._unread = b""
        self._reading = trio.CancelScope()
        self.closed = trio.Event()

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        await trio.lowlevel.checkpoint()
        if self.closed.is_set():
            raise trio.BrokenResourceError("the pairing through NATS is over")
        for start in range(0, len(data), MIN_PIECE):
            self._connection.publish(self._far_end, bytes(data[start : start + MIN_PIECE]))

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        await trio.lowlevel.checkpoint()
        if not self._unread and not self.closed.is_set():
            with trio.CancelScope() as self._reading:
                self._unread = (await self._inbox.receive()).data
            if not self._unread:
                self.close()
        data = self._unread[:max_bytes]
        self._unread = self._unread[len(data) :]
        return data

    def close(self) -> None:
        if not self.closed.is_set():
            self.closed.set()
            self._reading.cancel()
            self._connection.publish(self._far_end)

    async def aclose(self) -> None:
        self.close()
        await trio.lowlevel.checkpoint()


class Tunnels:
    def __init__(self, connection: NatsConnection, subjects: Subjects, tasks: trio.Nursery) -> None:
        self._connection, self._subjects, self._tasks = connection, subjects, tasks
        self._open = {_CALLER: 0, _ANSWERER: 0}

    async def call(self, address: Endpoint) -> Tunnel:
        if self._open[_CALLER] >= MAX_TUNNELS:
            raise MeshpostError("too many joins are under way here; try again in a moment")
        name = secrets.token_bytes(_ID_SIZE)
        tunnel: Tunnel = await self._tasks.start(self._keep, name, _CALLER, _ANSWERER)
        try:
            with trio.move_on_after(DEADLINE):
                if await self._connection.request(self._subjects.call(address), name) == _READY:
                    return tunnel
            raise MeshpostError("it is busy with other joins; try again in a moment")
        except BaseException as error:
            tunnel.close()
            if isinstance(error, Unanswered):
                raise MeshpostError("it does not answer on this NATS cluster") from None
            raise

    async def serve(
        self, own: Endpoint, answer: Answer, task_status: trio.TaskStatus[None]
    ) -> None:
        async def greet(tunnel: Tunnel) -> None:
            await answer(tunnel, "NATS")
            tunnel.close()  # That ends the link, and the carrier takes over.

        async with self._connection.subscribed(self._subjects.call(own), MAX_UNREAD) as calls:
            task_status.started()
            while True:
                call = await calls.receive()
                name, reply = call.data, call.reply
                if len(name) != _ID_SIZE or not self._subjects.is_reply(reply):
                    continue
                if has_room := self._open[_ANSWERER] < MAX_TUNNELS:
                    tunnel = await self._tasks.start(self._keep, name, _ANSWERER, _CALLER)
                    self._tasks.start_soon(greet, tunnel)
                self._connection.publish(reply, _READY if has_room else b"busy")

    async def _keep(
        self, name: bytes, near: str, far: str, task_status: trio.TaskStatus[Tunnel]
    ) -> None:
        self._open[near] += 1
        try:
            own = self._subjects.tunnel(name, near)
            async with self._connection.subscribed(own, MAX_UNREAD) as inbox:
                tunnel = Tunnel(self._connection, self._subjects.tunnel(name, far), inbox)
                with closing(tunnel):
                    task_status.started(tunnel)
                    with trio.move_on_after(LIFETIME):
                        await tunnel.closed.wait()
        finally:
            self._open[near] -= 1
