"""Turning a node's one gateway on and off. Every node imports this, so keep it light."""

import logging
import socket
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from importlib import import_module, invalidate_caches
from importlib.util import find_spec
from ipaddress import ip_address
from typing import TYPE_CHECKING, NamedTuple

import trio

from envelope.endpoint import Endpoint
from envelope.ports import Transaction
from meshpost.errors import BadInput, MeshpostError
from meshpost.text import shortened
from node.a2a import settings
from node.a2a.settings import Settings
from node.mail.a2a.callers import ACCESS
from node.mail.context import MailContext
from node.store.writer import Writer
from node.upkeep.stuck.rules import Wait
from node.web.accepting import Accept

if TYPE_CHECKING:
    from node.a2a.server import Gateway

RETRY_PAUSE = 2  # Seconds between tries to start a gateway that should be on.


log = logging.getLogger(__name__)


class GatewayParts(NamedTuple):
    """What the gateway takes from the daemon."""

    store: Writer
    mail: MailContext
    start_task: Callable[[Callable[[], Awaitable[None]]], None]  # It ends with the node.
    accept: Accept
    reachable_at: Callable[[Endpoint], list[Endpoint]]


class GatewaySwitch:
    def __init__(self, parts: GatewayParts) -> None:
        self._parts, self._changing = parts, trio.Lock()
        self._gateway: Gateway | None = None
        self.error: str | None = None  # Why it is not running, though it should be.

    @property
    def url(self) -> str | None:
        return self._gateway.url if self._gateway else None

    async def serve(self, wanted: Settings) -> None:
        """If that cannot be, it goes on as it was."""
        async with self._changing:
            # A caller who leaves must not leave a socket unowned, or a change half made.
            with trio.CancelScope(shield=True):
                try:
                    await self._open(wanted)
                except MeshpostError:
                    self._parts.start_task(self._insist)
                    raise

    async def stop(self) -> bool:
        async with self._changing:
            before = settings.read(self._parts.store.db)
            with trio.CancelScope(shield=True):
                await self._parts.store.run(partial(_store, before._replace(is_on=False)))
                await self._close()
                self.error = None
        return before.is_on

    async def resume(self) -> bool:
        """False if it should be on, and is not. Callers have its URL, so it never moves."""
        await self._try_again()
        if self.error:
            self._parts.start_task(self._insist)
        return self.error is None

    def waits(self, now: float) -> Iterator[Wait]:
        if self.error:
            reason, _, fix = self.error.partition(". ")
            fix += " The node keeps trying, until `meshpost a2a stop`."
            yield Wait("gateway", None, None, "the A2A gateway cannot start", reason, fix, limit=0)

    async def _insist(self) -> None:
        await self._try_again()
        while self.error:
            await trio.sleep(RETRY_PAUSE)
            await self._try_again()

    async def _try_again(self) -> None:
        async with self._changing:
            stored = settings.read(self._parts.store.db)
            if self._gateway or not stored.is_on:
                return
            try:
                await self._open(stored)
            except MeshpostError as error:
                if str(error) != self.error:
                    log.warning("the A2A gateway cannot start: %s", error)
                self.error = str(error)

    async def _open(self, wanted: Settings) -> None:
        await trio.to_thread.run_sync(_import_server)  # It takes long enough to delay mail.
        from node.a2a.server import Gateway

        place, tls = wanted.endpoint, await trio.to_thread.run_sync(settings.tls_for, wanted)
        if tls is None:
            await _check_loopback(place)
        old = self._gateway
        if old and old.listen != place and old.listen.port == place.port:
            await self._close()
        is_kept = old is not None and old.listen == place
        gateway = old if old and is_kept else Gateway(self._parts, place.host, await _listen(place))
        wanted = wanted._replace(is_on=True, listen=str(gateway.listen))
        try:
            await self._parts.store.run(partial(_store, wanted))
        except MeshpostError:
            if not is_kept:
                gateway.close_sockets()
            raise
        gateway.configure(wanted, tls)
        self._parts.store.touch(ACCESS)
        if not is_kept:
            await self._close()
            self._gateway = gateway
            self._parts.start_task(gateway.run)
        self.error = None

    async def _close(self) -> None:
        gateway, self._gateway = self._gateway, None
        if gateway:
            await gateway.stop()


def missing_extra() -> MeshpostError | None:
    invalidate_caches()
    return _no_extra("a2a-sdk is missing") if find_spec("a2a") is None else None


def _import_server() -> None:
    if error := missing_extra():
        raise error
    try:
        import_module("node.a2a.server")
    except Exception as fault:  # Libraries whose versions clash raise all sorts.
        raise _no_extra(f"loading it gave {shortened(repr(fault), 100)}") from None


def _no_extra(why: str) -> MeshpostError:
    return MeshpostError(
        f"The A2A gateway needs the extra a2a ({why}). In meshpost's clone run "
        "`pipx install --force '.[a2a]'`, and then `meshpost restart`."
    )


def _store(wanted: Settings, tx: Transaction) -> None:
    if wanted != settings.read(tx.db):
        settings.write(tx.db, wanted)
        event = "a2a.started" if wanted.is_on else "a2a.stopped"
        tx.log(event, listen=wanted.listen, exposed=", ".join(wanted.exposed))


async def _check_loopback(place: Endpoint) -> None:
    try:
        found = await trio.socket.getaddrinfo(place.host, place.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise _cannot_listen(place, error) from None
    if not all(ip_address(address[0]).is_loopback for *_, address in found):
        raise BadInput(
            f"Other machines could reach {place}, and tokens would travel in the clear. Add "
            "--cert and --key for TLS, or listen on 127.0.0.1."
        )


async def _listen(place: Endpoint) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(place.port, host=place.host)
    except (OSError, UnicodeError) as error:
        raise _cannot_listen(place, error) from None


def _cannot_listen(place: Endpoint, error: Exception) -> MeshpostError:
    why = getattr(error, "strerror", None) or error
    return MeshpostError(
        f"Cannot listen on {place}: {why}. Free that port, or give `meshpost a2a serve` another "
        "--listen."
    )
