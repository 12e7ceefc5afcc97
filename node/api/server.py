"""Connections to the local socket: the greeting, concurrent calls, and their leases."""

import logging
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from envelope.address import DEFAULT_PROJECT, POSTMASTER, USER, split_local_part
from meshpost.errors import BadInput, Malformed, MeshpostError, Refused
from meshpost.protocol.codec import Fields
from meshpost.protocol.framing import LOCAL_API_VERSION, MAX_FRAME, FrameReader, frame
from meshpost.protocol.ids import new_id
from meshpost.text import did_you_mean, quoted
from meshpost.units import KIB, MIB
from node.api.call import Call, Caller, Host, ended_token, local_agent
from node.api.operations import OPERATIONS
from node.daemon.assembly import Node
from scheduler.attached import leases
from scheduler.attached.leases import Lessee
from scheduler.state import activations, signals

MAX_CONNECTIONS = 2_048
MAX_GUESTS = 512  # Of those, so that containers cannot lock the operator out.
MAX_CALLS = 1_024  # At once on one connection.
MAX_HELLO = 4 * KIB
HELLO_DEADLINE = 10
MAX_UNSENT = 128 * MIB
READ_SIZE = 256 * KIB

_GONE = (trio.BrokenResourceError, trio.ClosedResourceError)
log = logging.getLogger(__name__)


class Server:
    def __init__(self, node: Node, host: Host) -> None:
        self._node, self._host = node, host
        self._open = {False: 0, True: 0}

    async def serve(self, stream: trio.abc.Stream, guest: bool = False) -> None:
        """A guest comes through the socket that containers get, and must show a token."""
        self._open[guest] += 1
        crowded = self._open[guest] > (MAX_GUESTS if guest else MAX_CONNECTIONS - MAX_GUESTS)
        try:
            await _Session(self._node, self._host, stream).run(guest, crowded)
        except Exception:
            log.exception("a local connection failed")
        finally:
            self._open[guest] -= 1


class _Session:
    def __init__(self, node: Node, host: Host, stream: trio.abc.Stream) -> None:
        self._node, self._host, self._stream = node, host, stream
        self._name = new_id()
        self._reader = FrameReader(MAX_HELLO)
        self._calls: dict[int, trio.CancelScope] = {}
        self._writing = trio.StrictFIFOLock()
        self._unsent = 0

    async def run(self, guest: bool, crowded: bool) -> None:
        async with self._stream:
            try:
                with trio.move_on_after(HELLO_DEADLINE):
                    hello = await self._next()
                    if crowded:
                        raise Refused("The node has too many connections. Close some clients.")
                    caller = await self._greet(hello, guest)
                    self._reader.limit = MAX_FRAME
                if self._reader.limit == MAX_FRAME:
                    await self._take_calls(caller)
            except MeshpostError as error:
                with trio.move_on_after(HELLO_DEADLINE):
                    await self._write(_fault(0, error))
            except (EOFError, *_GONE):
                pass
        if signals.held_by(self._node.store.db, self._name):
            await self._node.store.insist(lambda tx: leases.release(tx, self._name))

    async def _greet(self, hello: Fields, guest: bool) -> Caller:
        if hello.get("op", str) != "hello":
            raise Malformed("The first request must be `hello`.")
        args, node = Fields(hello.get("args", dict) or {}), self._node
        if args.get("version", int) != LOCAL_API_VERSION:
            raise BadInput(
                f"This node speaks version {LOCAL_API_VERSION} of the local API. Upgrade meshpost."
            )
        caller = _identify(node, args.get("agent", str), args.get("token", str), guest)
        greeting = {"node": node.name, "agent": caller.agent, "version": LOCAL_API_VERSION}
        await self._write(frame({"id": hello.get("id", int) or 0, "result": greeting}))
        return caller

    async def _take_calls(self, caller: Caller) -> None:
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
                        await self._write(_fault(number, Refused(advice)))
                    else:
                        self._calls[number] = trio.CancelScope()
                        self._tasks.start_soon(self._call, caller, number, request)
            except (MeshpostError, EOFError, *_GONE) as error:
                fault = error
                self._tasks.cancel_scope.cancel()
        if fault:
            raise fault

    async def _call(self, caller: Caller, number: int, request: Fields) -> None:
        if self._unsent <= MAX_UNSENT:  # Or the connection is closing, and nobody would hear.
            await self._write(await self._outcome(caller, number, request), ends_call=number)

    async def _outcome(self, caller: Caller, number: int, request: Fields) -> bytes:
        """As a frame, so that an answer which has to wait is in memory only once."""
        try:
            with self._calls[number]:
                return frame({"id": number, "result": await self._perform(caller, number, request)})
            error = MeshpostError("The call was abandoned.")
        except MeshpostError as known:
            error = known
        except Exception as unknown:
            await self._node.store.stop_if_fatal(unknown)
            log.exception("the operation %r failed", request.raw.get("op"))
            error = MeshpostError("That met a fault in meshpost. See node.log in the node's home.")
        return _fault(number, error)

    async def _perform(self, caller: Caller, number: int, request: Fields) -> Any:
        op, args = request.need("op", str), Fields(request.get("args", dict) or {})
        if op == "abandon":
            return await self._abandon(args.need("call", int))
        if op not in OPERATIONS:
            advice = did_you_mean(op, OPERATIONS, "If meshpost was upgraded, restart the node.")
            raise BadInput(f"There is no operation {quoted(op)}. {advice}")
        call = Call(self._node, self._host, caller, args, Lessee(self._name, number))
        return await OPERATIONS[op](call)

    async def _abandon(self, number: int) -> dict[str, Any]:
        if scope := self._calls.get(number):
            scope.cancel()
        if number >= 0:
            await self._node.store.insist(
                partial(leases.release, connection=self._name, call=number)
            )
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
        if self._unsent > MAX_UNSENT:  # It asks, and never reads.
            self._tasks.cancel_scope.cancel()
            return
        with suppress(*_GONE):
            async with self._writing:
                if ends_call is not None:  # Its id and its place are free when the client hears.
                    del self._calls[ends_call]
                await self._stream.send_all(data)
        self._unsent -= len(data)


def _fault(number: int, error: MeshpostError) -> bytes:
    message = str(error).encode(errors="backslashreplace").decode()
    return frame({"id": number, "error": {"code": error.code, "message": message}})


def _identify(node: Node, typed: str | None, token: str | None, guest: bool) -> Caller:
    if token is None:
        if guest:
            raise Refused("This socket needs an activation's token, in MESHPOST_TOKEN.")
        agent = USER if typed is None else local_agent(typed, node.name, DEFAULT_PROJECT)
        if agent == POSTMASTER:
            raise Refused("Only the node itself writes as postmaster. Choose another name.")
        return Caller(agent)
    activation = activations.by_token(node.store.db, token)
    if activation is None:
        raise ended_token()
    agent = activation.agent
    if typed is not None and local_agent(typed, node.name, split_local_part(agent)[0]) != agent:
        raise Refused(f"Inside an activation you act as {agent} alone. Leave out --as.")
    return Caller(agent, activation.id)
