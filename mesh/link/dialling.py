"""Reaching a node that has several addresses, some of which may lead nowhere."""

import math
import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import trio

from envelope.endpoint import Endpoint
from mesh.link.greeting import DEADLINE, Greeted, Greeter
from mesh.link.link import Link, LinkLost
from mesh.link.ssh import LOGIN_TIME, open_ssh
from mesh.peers.ssh_routes import SSH, SshRoute
from meshpost.errors import MeshpostError, Refused, first_cause

HEAD_START = 0.25  # Of each address over the next.
BEFORE_SSH = 1  # Of the last address over ssh.
# Seconds. A firewall that drops packets must not hold up the next try through ssh for long.
CONNECT_BESIDE_SSH = 3

Connect = Callable[[Endpoint], Awaitable[trio.abc.Stream]]
_Open = Callable[[], Awaitable[trio.abc.Stream]]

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
    ssh: SshRoute | None = None,
) -> Greeted:
    """Greet the node at the first address that proves to have its key, or else through ssh."""
    link, way = await _reach_any(greeter, connect, addresses, link_key, ssh)
    try:
        with trio.fail_after(DEADLINE):
            return (await greeter.call(link, link_key, secret))._replace(over_ssh=way == SSH)
    except BaseException as error:
        await link.aclose()
        if isinstance(error, (*LINK_ERRORS, trio.TooSlowError)) and not isinstance(error, Refused):
            raise Unreachable(explain(error)) from None
        raise


async def _reach_any(
    greeter: Greeter,
    connect: Connect,
    addresses: Sequence[Endpoint],
    link_key: bytes,
    ssh: SshRoute | None,
) -> tuple[Link, str]:
    reached: list[tuple[Link, str]] = []
    # ssh is tried last, and named first: a closed port is no news where ssh is the way in.
    ways = [SSH] * bool(ssh) + [str(address) for address in addresses]
    failures = dict.fromkeys(ways, f"no answer in {DEADLINE} s")

    async def open_address(address: Endpoint) -> trio.abc.Stream:
        with trio.move_on_after(CONNECT_BESIDE_SSH if ssh else math.inf):
            return await connect(address)
        raise Unreachable(f"no answer in {CONNECT_BESIDE_SSH} s")

    async def attempt(way: str, open_: _Open, seconds: float, failed: trio.Event) -> None:
        transport = None
        try:
            with trio.move_on_after(seconds):
                transport = await open_()
                link = await greeter.reach(transport, link_key)
                if not reached:
                    reached.append((link, way))
                    transport = None
                    attempts.cancel_scope.cancel()
        except LINK_ERRORS as error:
            failures[way] = explain(error)
            failed.set()
        finally:
            if transport is not None:
                await trio.aclose_forcefully(transport)

    end = trio.current_time() + DEADLINE
    async with trio.open_nursery() as attempts:
        for address in addresses:
            failed, left = trio.Event(), max(end - trio.current_time(), 0)
            attempts.start_soon(attempt, str(address), partial(open_address, address), left, failed)
            with trio.move_on_after(BEFORE_SSH if ssh and address == addresses[-1] else HEAD_START):
                await failed.wait()
        if ssh:
            await attempt(SSH, partial(open_ssh, ssh), LOGIN_TIME + DEADLINE, trio.Event())
    if not reached:
        raise Unreachable("; ".join(f"{way}: {why}" for way, why in failures.items()))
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
