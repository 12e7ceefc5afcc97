"""Reaching a node that has several addresses, some of which may lead nowhere."""

import os
import socket
from collections.abc import Awaitable, Callable, Sequence

import trio

from envelope.endpoint import Endpoint
from mesh.link.greeting import DEADLINE, Greeted, Greeter
from mesh.link.link import Link, LinkLost
from meshpost.errors import MeshpostError, Refused, first_cause

HEAD_START = 0.25  # Of each address over the next.

Connect = Callable[[Endpoint], Awaitable[trio.abc.Stream]]

# All that the network or the other end can do to a connection.
LINK_ERRORS = (OSError, LinkLost, MeshpostError, trio.BrokenResourceError, trio.ClosedResourceError)


class Unreachable(MeshpostError):
    """No address led to the node."""


async def connect_tcp(endpoint: Endpoint) -> trio.abc.Stream:
    return await trio.open_tcp_stream(endpoint.host, endpoint.port)


async def dial(
    greeter: Greeter,
    connect: Connect,
    addresses: Sequence[Endpoint],
    link_key: bytes,
    secret: bytes | None = None,
) -> Greeted:
    """Greet the node at the first address that proves to have its key."""
    link = await _reach_any(greeter, connect, addresses, link_key)
    try:
        with trio.fail_after(DEADLINE):
            return await greeter.call(link, link_key, secret)
    except BaseException as error:
        await link.aclose()
        if isinstance(error, (*LINK_ERRORS, trio.TooSlowError)) and not isinstance(error, Refused):
            raise Unreachable(explain(error)) from None
        raise


async def _reach_any(
    greeter: Greeter, connect: Connect, addresses: Sequence[Endpoint], link_key: bytes
) -> Link:
    reached: list[Link] = []
    failures = dict.fromkeys(addresses, f"no answer in {DEADLINE} s")

    async def attempt(address: Endpoint, failed: trio.Event) -> None:
        transport = None
        try:
            transport = await connect(address)
            link = await greeter.reach(transport, link_key)
            if not reached:
                reached.append(link)
                transport = None
                attempts.cancel_scope.cancel()
        except LINK_ERRORS as error:
            failures[address] = explain(error)
            failed.set()
        finally:
            if transport is not None:
                await trio.aclose_forcefully(transport)

    with trio.move_on_after(DEADLINE):
        async with trio.open_nursery() as attempts:
            for address in addresses:
                failed = trio.Event()
                attempts.start_soon(attempt, address, failed)
                with trio.move_on_after(HEAD_START):
                    await failed.wait()
    if not reached:
        raise Unreachable("; ".join(f"{address}: {why}" for address, why in failures.items()))
    return reached[0]


def explain(error: BaseException) -> str:
    """A few words on why a connection failed."""
    error = first_cause(error)
    while isinstance(error, OSError | trio.BrokenResourceError) and error.__cause__:
        error = first_cause(error.__cause__)
    if isinstance(error, socket.gaierror):
        return "no such host"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    if isinstance(error, trio.TooSlowError):
        return f"no answer in {DEADLINE} s"
    return str(error) or "the connection broke"
