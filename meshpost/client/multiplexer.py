"""Many calls at once on one connection, with no task of its own.

One of the waiting calls, the leader, reads and writes for all. When it leaves, with its answer or
cancelled, it wakes another to take over. Bytes move only in code that does not await, so
cancellation cannot cut a frame.
"""

from _socket import socket
from collections.abc import Awaitable, Callable

import anyio

from meshpost.client.connection import Connection, Target
from meshpost.client.steps import Request
from meshpost.errors import MeshpostError
from meshpost.protocol.codec import Fields

# The node allows 1,024 on a connection. Further calls wait here for their turn.
CALLS_IN_FLIGHT = 1_000


class _Call:
    __slots__ = ("outcome", "wake")

    def __init__(self) -> None:
        self.outcome: Fields | MeshpostError | None = None
        self.wake: Callable[[], None] = lambda: None


class Multiplexer:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._connection = Connection(target)
        self._turns = anyio.Semaphore(CALLS_IN_FLIGHT, fast_acquire=True)
        self._waiting: dict[int, _Call] = {}
        self._leader: _Call | None = None
        self._ended: MeshpostError | None = None

    def is_alive(self) -> bool:
        if self._connection.inherited:
            self._connection.close()
            return False
        if not self._waiting:
            self._exchange()  # Nobody was listening, so the node may have gone unnoticed.
        return self._ended is None

    async def request(self, request: Request) -> Fields:
        async with self._turns:
            if self._ended:
                raise _copy(self._ended)
            number = self._connection.submit(request.op, request.args)
            call = self._waiting[number] = _Call()
            try:
                self._keep_moving()
                while call.outcome is None:
                    await (self._follow(call) if self._leader else self._lead(call))
            except BaseException:
                # Also when the answer has come: nobody will see the mail that it leased.
                self._abandon(number)
                raise
            finally:
                self._hand_over()
        if isinstance(call.outcome, MeshpostError):
            raise _copy(call.outcome)
        return call.outcome

    def end(self, error: MeshpostError) -> None:
        """Closes the connection, and fails its calls with `error`."""
        self._ended = self._ended or error
        for number in list(self._waiting):
            self._settle(number, error)
        self._connection.hang_up()
        if self._leader is None:  # Otherwise the event loop is still watching the socket.
            self._connection.close()

    async def _follow(self, call: _Call) -> None:
        woken = anyio.Event()
        call.wake = woken.set
        await woken.wait()

    async def _lead(self, call: _Call) -> None:
        self._leader = call
        try:
            if self._connection.unsent:
                async with anyio.create_task_group() as either:
                    call.wake = either.cancel_scope.cancel
                    for ready in (anyio.wait_readable, anyio.wait_writable):
                        either.start_soon(self._wake_when, ready, call)
            else:
                with anyio.CancelScope() as scope:
                    call.wake = scope.cancel
                    await anyio.wait_readable(self._connection.socket)
        finally:
            self._leader = None
        self._exchange()

    async def _wake_when(self, ready: Callable[[socket], Awaitable[None]], call: _Call) -> None:
        await ready(self._connection.socket)
        call.wake()

    def _exchange(self) -> None:
        if self._ended:
            return
        try:
            self._connection.flush()
            while responses := self._connection.read():
                for number, response in responses.items():
                    self._settle(number, response)
        except MeshpostError as error:
            self.end(error)

    def _settle(self, number: int, outcome: Fields | MeshpostError) -> None:
        if call := self._waiting.pop(number, None):
            call.outcome = outcome
            call.wake()

    def _keep_moving(self) -> None:
        """A leader that is only waiting to read must learn that there is something to write."""
        if self._leader and self._connection.unsent:
            self._leader.wake()

    def _abandon(self, number: int) -> None:
        self._waiting.pop(number, None)
        if self._ended is None:
            self._connection.submit("abandon", {"call": number})
            self._keep_moving()

    def _hand_over(self) -> None:
        if self._leader:
            return
        if self._waiting:
            # The newest call is likely to be answered last, so the lead changes least often.
            next(reversed(self._waiting.values())).wake()
        elif self._ended or self._connection.unsent:
            # Nobody is left to write an `abandon` out. Hanging up says the same.
            self.end(self._target.lost())


def _copy(error: MeshpostError) -> MeshpostError:
    """Each call raises an error of its own, or their tracebacks would run together."""
    return type(error)(*error.args)
