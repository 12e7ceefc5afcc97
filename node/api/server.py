"""Connections to the local socket: the greeting, concurrent calls, and their leases."""

import logging
import socket
import struct
import sys
from contextlib import AsyncExitStack, suppress
from functools import partial
from sqlite3 import Connection
from typing import Any, TypedDict

import trio

from envelope.address import DEFAULT_PROJECT, POSTMASTER, USER, split_local_part
from envelope.card import Card
from mesh.peers import ssh_routes
from mesh.router import Router
from meshpost.errors import BadInput, Malformed, MeshpostError, NodeDown, Refused
from meshpost.protocol.codec import LOCAL_API_VERSION, MAX_FRAME, Fields, FrameReader, frame
from meshpost.protocol.ids import new_id
from meshpost.text import did_you_mean
from meshpost.units import KIB, MIB
from node.api.arguments import Arguments
from node.api.call import Caller, Operation, ended_token, local_agent
from node.api.dispatch import Dispatcher, find_operation
from node.api.records import Empty
from scheduler.attached import leases, origin, sessions
from scheduler.attached.leases import Lessee
from scheduler.state import activations, agents, signals

MAX_CONNECTIONS = 2_048
MAX_GUESTS = 512  # Of those, so that containers cannot lock the operator out.
MAX_CALLS = 1_024  # At once on one connection.
MAX_HELLO = 4 * KIB
HELLO_DEADLINE = 10
MAX_UNSENT = 128 * MIB
READ_SIZE = 256 * KIB
LAST_ANSWERS = 0.05  # Seconds for an answer to leave before the node stops.

_DIAGNOSIS = "checkup"  # `doctor` needs it, and a user may well ask the agent to run that.
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2  # macOS. Python has no names for them.
_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)
log = logging.getLogger(__name__)


class Hello(Arguments):
    version: int | None = None
    agent: str | None = None
    token: str | None = None


class Greeting(TypedDict):
    node: str
    agent: str
    version: int
    features: list[str]


class Abandon(Arguments):
    call: int


class CallsUnderWay:
    """A node that stops takes no new call and finishes the short ones, so none is left in doubt."""

    def __init__(self) -> None:
        self.is_closed = False
        self.short = 0  # Those with no `wait`. A client makes the others again.

    async def finish(self) -> None:
        self.is_closed = True
        await trio.sleep(LAST_ANSWERS)
        while self.short:  # noqa: ASYNC110
            await trio.sleep(LAST_ANSWERS)


class Server:
    def __init__(self, dispatcher: Dispatcher, card: Card) -> None:
        self.dispatcher, self._card = dispatcher, card
        self._open = {False: 0, True: 0}
        self.calls = CallsUnderWay()

    async def serve(self, stream: trio.abc.Stream, guest: bool = False) -> None:
        """A guest comes through the socket that containers get, and must show a token."""
        self._open[guest] += 1
        crowded = self._open[guest] > (MAX_GUESTS if guest else MAX_CONNECTIONS - MAX_GUESTS)
        try:
            await _Session(self.dispatcher, self._card, self.calls, stream, guest).run(crowded)
        except Exception:
            log.exception("a local connection failed")
        finally:
            self._open[guest] -= 1


class _Session:
    def __init__(
        self,
        dispatcher: Dispatcher,
        card: Card,
        under_way: CallsUnderWay,
        stream: trio.abc.Stream,
        guest: bool,
    ) -> None:
        self._under_way = under_way
        self._dispatcher, self._store, self._card = dispatcher, dispatcher.store, card
        self._stream, self._guest = stream, guest
        self._name, self._pid = new_id(), None if guest else _peer_pid(stream)
        self._is_clients_shell = False
        self._reader = FrameReader(MAX_HELLO)
        self._calls: dict[int, trio.CancelScope] = {}
        self._writing = trio.StrictFIFOLock()
        self._unsent = 0
        self._ignored_in_hello: dict[str, Any] = {}  # Kept for its answer, which may be an error.

    async def run(self, crowded: bool) -> None:
        async with AsyncExitStack() as owned:
            await owned.enter_async_context(self._stream)
            try:
                with trio.move_on_after(HELLO_DEADLINE):
                    hello = await self._next()
                    if crowded:
                        raise Refused("The node has too many connections. Close some clients.")
                    if hello.get("op", str) == ssh_routes.LINK and not self._guest:
                        # Now it is a caller like one on the port, and has to prove its key.
                        await self._write(frame({"id": 0, "result": {}}))
                        owned.pop_all()
                        await self._dispatcher.part(Router).answer(self._stream, ssh_routes.SSH)
                        return
                    await self._greet(hello)
                    self._reader.limit = MAX_FRAME
                if self._reader.limit == MAX_FRAME:
                    await self._take_calls()
            except MeshpostError as error:
                with trio.move_on_after(HELLO_DEADLINE):
                    await self._write(frame(_fault(0, error) | self._ignored_in_hello))
            except (EOFError, *_GONE):
                pass
        if signals.held_by(self._store.db, self._name):
            await self._store.insist(lambda tx: leases.release(tx, self._name))

    async def _greet(self, request: Fields) -> None:
        if request.get("op", str) != HELLO.name:
            raise Malformed("The first request must be `hello`.")
        given = Fields(request.get("args", dict) or {})
        self._ignored_in_hello = self._dispatcher.ignored(HELLO, given)
        greeting = await self.hello(Hello(given))
        self._is_unknown = agents.get(self._store.db, self._caller.agent) is None
        self._is_unknown &= not self._caller.is_operator
        number = request.get("id", int) or 0
        await self._write(frame({"id": number, "result": greeting, **self._ignored_in_hello}))
        self._ignored_in_hello = {}

    async def hello(self, args: Hello) -> Greeting:
        """The first request of a connection. `version` must be 1. With no `agent` and no `token`
        the caller is `user`, or the agent whose connected client started this process.
        """
        if args.version != LOCAL_API_VERSION:
            raise BadInput(
                f"This node speaks version {LOCAL_API_VERSION} of the local API. Upgrade meshpost."
            )
        name = self._card.name
        self._caller = _identify(self._store.db, name, args.agent, args.token, self._guest)
        named_nobody = args.agent is None and args.token is None
        if named_nobody and (session := origin.of_process(self._store.db, self._pid)):
            if session.agent == sessions.NAMELESS:
                raise Refused(sessions.NO_NAME)
            self._caller, self._is_clients_shell = Caller(session.agent), True
        return {
            "node": name,
            "agent": self._caller.agent,
            "version": LOCAL_API_VERSION,
            "features": sorted(self._card.features),
        }

    async def _take_calls(self) -> None:
        fault = None
        async with trio.open_nursery() as self._tasks:
            try:
                while True:
                    request = await self._next()
                    number = request.need("id", int)
                    if number in self._calls or number < 0:
                        raise Malformed("Each call in progress needs an id of its own, from 1 up.")
                    if len(self._calls) >= MAX_CALLS:
                        advice = f"A connection takes {MAX_CALLS:,} calls at once. Wait for some."
                        await self._write(frame(_fault(number, Refused(advice))))
                    else:
                        self._calls[number] = trio.CancelScope()
                        self._tasks.start_soon(self._call, number, request)
            except (MeshpostError, EOFError, *_GONE) as error:
                fault = error
                self._tasks.cancel_scope.cancel()
        if fault:
            raise fault

    async def _call(self, number: int, request: Fields) -> None:
        if self._unsent > MAX_UNSENT:  # The connection is closing, and nobody would hear.
            return
        args = request.raw.get("args")
        is_short = not (isinstance(args, dict) and args.get("wait"))
        self._under_way.short += is_short
        try:
            await self._write(await self._outcome(number, request), ends_call=number)
        finally:
            self._under_way.short -= is_short

    async def _outcome(self, number: int, request: Fields) -> bytes:
        """As a frame, so that an answer which has to wait is in memory only once."""
        ignored: dict[str, Any] = {}
        try:
            with self._calls[number]:
                name, given = request.need("op", str), Fields(request.get("args", dict) or {})
                operation = ABANDON if name == ABANDON.name else find_operation(name)
                ignored = self._dispatcher.ignored(operation, given)
                warnings: list[str] = []
                result = await self._perform(operation, number, given, warnings)
                warnings += self._slips_in_name(name)
                told = {"warnings": list(dict.fromkeys(warnings))} if warnings else {}
                return frame({"id": number, "result": result, **ignored, **told})
            error = MeshpostError("The call was abandoned.")
        except MeshpostError as known:
            error = known
        except Exception as unknown:
            await self._store.stop_if_fatal(unknown)
            log.exception("the operation %r failed", request.raw.get("op"))
            error = MeshpostError("That met a fault in meshpost. See node.log in the node's home.")
        return frame(_fault(number, error) | ignored)

    def _slips_in_name(self, operation: str) -> list[str]:
        """Sending or watching as an unknown name makes an agent, which a slip did not mean."""
        agent, db = self._caller.agent, self._store.db
        if not self._is_unknown or agents.get(db, agent) is None:
            return []
        self._is_unknown = False
        # worker-2 is no slip for worker-1.
        others = [each for each in agents.addresses(db) if _stem(each) != _stem(agent)]
        if operation == "agents.add" or not (meant := did_you_mean(agent, others, closeness=0.75)):
            return []
        undo = f"If so, the operator can run `meshpost agents remove {agent}`."
        return [f"This made a new agent, {agent}. {meant} {undo}"]

    async def _perform(
        self, operation: Operation, number: int, given: Fields, warnings: list[str]
    ) -> Any:
        if operation is ABANDON:
            return await self.abandon(Abandon(given))
        if self._under_way.is_closed:
            raise NodeDown("The node is stopping, and did nothing. Try again once it is up.")
        caller = self._caller
        if self._is_clients_shell and operation.name == _DIAGNOSIS:
            caller = Caller(USER)
        elif self._is_clients_shell and operation.operator:
            raise Refused(
                f"Only the operator may do that. The client of {caller.agent} started this "
                f"command, so it acts as {caller.agent}. Ask `user` to run it in another terminal."
            )
        call = self._dispatcher.call(caller, Lessee(self._name, number, self._pid), warnings)
        return await self._dispatcher.perform(operation, call, given)

    async def abandon(self, args: Abandon) -> Empty:
        """Ends that call of this connection, and the leases that it took."""
        number = args.call
        if scope := self._calls.get(number):
            scope.cancel()
        if number >= 0:
            await self._store.insist(partial(leases.release, connection=self._name, call=number))
        return {}

    async def _next(self) -> Fields:
        while (request := self._reader.pop()) is None:
            data = await self._stream.receive_some(READ_SIZE)
            if not data:
                raise EOFError
            self._reader.feed(data)
        return request

    async def _write(self, data: bytes, ends_call: int | None = None) -> None:
        self._unsent += len(data)
        if self._unsent > MAX_UNSENT:  # The client sends calls, and does not read the answers.
            self._tasks.cancel_scope.cancel()
            return
        try:
            self._writing.acquire_nowait()  # Waiting for a free lock would let all else go first.
        except trio.WouldBlock:
            await self._writing.acquire()
        try:
            if ends_call is not None:  # Its id and its place are free when the client hears.
                del self._calls[ends_call]
            with suppress(*_GONE):
                await self._stream.send_all(data)
        finally:
            self._writing.release()
        self._unsent -= len(data)


# These two act on the connection itself, so they are not in the table.
HELLO, ABANDON = Operation.of("hello", _Session.hello), Operation.of("abandon", _Session.abandon)


def _peer_pid(stream: trio.abc.Stream) -> int | None:
    """As this process numbers it, even if the caller is in a sandbox with pids of its own."""
    if isinstance(stream, trio.SocketStream):
        with suppress(OSError):
            if sys.platform == "linux":
                credentials = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
                return int(struct.unpack("iII", credentials)[0]) or None
            return stream.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID) or None
    return None


def _fault(number: int, error: MeshpostError) -> dict[str, Any]:
    message = str(error).encode(errors="backslashreplace").decode()
    return {"id": number, "error": {"code": error.code, "message": message}}


def _identify(
    db: Connection, node: str, typed: str | None, token: str | None, guest: bool
) -> Caller:
    if token is None:
        if guest:
            raise Refused("This socket needs an activation's token, in MESHPOST_TOKEN.")
        agent = USER if typed is None else local_agent(typed, node, DEFAULT_PROJECT)
        if agent == POSTMASTER:
            raise Refused("Only the node itself writes as postmaster. Choose another name.")
        return Caller(agent)
    activation = activations.by_token(db, token)
    if activation is None:
        raise ended_token()
    agent = activation.agent
    if typed is not None and local_agent(typed, node, split_local_part(agent)[0]) != agent:
        raise Refused(f"Inside an activation you act as {agent} alone. Leave out --as.")
    return Caller(agent, activation.id)


def _stem(name: str) -> str:
    return name.rstrip("0123456789-_")
