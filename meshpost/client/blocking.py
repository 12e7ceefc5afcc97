"""The client for ordinary code, in which a call returns when its answer has come."""

import os
import select
import time
from _thread import allocate_lock  # threading.Lock, without the time to import threading.
from collections.abc import Iterator

from meshpost.client.connection import BACKLOG_PAUSE, Connection, closed
from meshpost.client.operations import Operations
from meshpost.client.steps import Pause, Request, Steps, Work
from meshpost.errors import BadInput, MeshpostError
from meshpost.hints import Any, Self, TypeVar
from meshpost.protocol.codec import Fields
from meshpost.records import Json
from meshpost.units import HOUR

T = TypeVar("T")


class Client(Operations):
    """Talks to the node at `home` as `agent`, or through it to the node `on`.

    Threads may share it: each call has a connection to itself, so none waits behind another.
    Connections stay open between calls, because they hold the leases of received mail.
    """

    def __init__(
        self,
        agent: str | None = None,
        home: str | os.PathLike[str] | None = None,
        *,
        on: str | None = None,
    ) -> None:
        super().__init__(agent, home, on)
        self._lock = allocate_lock()
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._closings = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends this client's leases and the calls in progress. A later call connects again."""
        with self._lock:
            self._closings += 1
            for connection in self._busy:
                connection.hang_up()
            while self._idle:
                self._idle.pop().close()

    def pages(self, op: str, /, **args: Any) -> Iterator[Json]:
        """The items of a paged operation, fetched a page at a time."""
        while True:
            page = self.call(op, **args)
            yield from page["items"]
            if page.get("next") is None:
                return
            args["after"] = page["next"]

    def _run(self, steps: Steps[T]) -> T:
        closings = self._closings
        outcome: Any = None
        while True:
            try:
                failed = isinstance(outcome, MeshpostError)
                step = steps.throw(outcome) if failed else steps.send(outcome)
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                if isinstance(step, Pause):
                    time.sleep(step.seconds)
                    outcome = None
                elif isinstance(step, Work):
                    outcome = step.function()
                else:
                    outcome = self._result(step, self._request(step, closings))
            except MeshpostError as error:
                outcome = error if closings == self._closings else closed()

    def _request(self, request: Request, closings: int) -> Fields:
        deadline = time.monotonic() + request.timeout
        connection = self._connection(deadline)
        reusable = False
        try:
            with self._lock:
                if closings != self._closings:
                    raise closed()
                self._busy.add(connection)
            try:
                call = connection.submit(request.op, request.args)
            except BadInput:
                reusable = True  # Nothing was written, and it may hold leases.
                raise
            response = self._response(connection, call, deadline)
            reusable = True
            return response
        finally:
            with self._lock:
                self._busy.discard(connection)
                if reusable and closings == self._closings:
                    self._idle.append(connection)
                else:
                    connection.close()  # This is also what stops the call after a Ctrl-C.

    def _connection(self, deadline: float) -> Connection:
        with self._lock:
            while self._idle:
                connection = self._idle.pop()
                if _is_alive(connection):
                    return connection
                connection.close()
        while True:
            try:
                return Connection(self._target)
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise self._target.frozen() from None
                time.sleep(BACKLOG_PAUSE)

    def _response(self, connection: Connection, call: int, deadline: float) -> Fields:
        events = select.poll()
        while (left := deadline - time.monotonic()) > 0:
            writing = select.POLLOUT if connection.unsent else 0
            events.register(connection.socket, select.POLLIN | writing)
            events.poll(min(left, HOUR) * 1000)  # It cannot count to a month.
            connection.flush()
            if (response := connection.read().get(call)) is not None:
                return response
        raise self._target.frozen()


def _is_alive(connection: Connection) -> bool:
    if connection.inherited:
        return False
    try:
        connection.read()
    except MeshpostError:
        return False
    return True
