"""The daemon's listening sockets, and the addresses that it tells its peers."""

import errno
import logging
import socket
from collections.abc import Awaitable, Callable
from ipaddress import ip_address
from pathlib import Path

import psutil
import trio

from envelope.card import MAX_ADDRESSES
from envelope.endpoint import Endpoint
from meshpost.errors import BadInput, MeshpostError
from meshpost.home import short_path

BACKLOG = 1_024
ACCEPT_PAUSE = 0.1  # Seconds, after the process has run out of files.
# Bridges for containers and virtual machines. Every machine has the same addresses on them.
_INTERNAL = ("docker", "br-", "veth", "virbr", "cni", "podman")

log = logging.getLogger(__name__)


async def listen_tcp(endpoint: Endpoint) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(endpoint.port, host=endpoint.host, backlog=BACKLOG)
    except OSError as error:
        problem = f"Cannot listen on {endpoint}: {error.strerror or error}."
        if error.errno == errno.EADDRINUSE:
            advice = "Stop what has that port, or set another `node.listen` in node.yaml."
            raise MeshpostError(f"{problem} {advice}") from None
        raise BadInput(f"{problem} Set `node.listen` in node.yaml to an address here.") from None


async def listen_unix(path: Path, mode: int) -> trio.SocketListener:
    """The caller holds the home's lock, so a socket that is there is no live node's."""
    path.unlink(missing_ok=True)
    unix = trio.socket.socket(socket.AF_UNIX, socket.SOCK_STREAM)
    try:
        with short_path(path) as name:
            await unix.bind(name)
        path.chmod(mode)
        unix.listen(BACKLOG)
    except OSError:
        unix.close()
        raise
    return trio.SocketListener(unix)


async def serve(
    listener: trio.SocketListener, handle: Callable[[trio.SocketStream], Awaitable[None]]
) -> None:
    """Unlike trio.serve_listeners, it leaves each stream to its handler, who may pass it on."""
    async with listener, trio.open_nursery() as handlers:
        failing = False
        while True:
            try:
                handlers.start_soon(handle, await listener.accept())
                failing = False
            except trio.ClosedResourceError:
                return  # Once its handlers have ended.
            except OSError as error:
                if not failing:
                    log.warning("cannot accept a connection: %s", error)
                failing = True
                await trio.sleep(ACCEPT_PAUSE)


def reachable_at(bound: Endpoint) -> list[Endpoint]:
    """For a wildcard, the addresses of this machine's interfaces."""
    if bound.host not in ("0.0.0.0", "::"):
        return [bound]
    family = socket.AF_INET if bound.host == "0.0.0.0" else socket.AF_INET6
    up = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    found = [
        (name.startswith(_INTERNAL), ip_address(each.address.partition("%")[0]))
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if name in up and each.family == family
    ]
    usable = [(inner, ip) for inner, ip in found if not (ip.is_loopback or ip.is_link_local)]
    outer = [str(ip) for inner, ip in usable if not inner] or [str(ip) for _, ip in usable]
    hosts = outer or ["127.0.0.1" if family == socket.AF_INET else "::1"]
    return [Endpoint(host, bound.port) for host in hosts[:MAX_ADDRESSES]]
