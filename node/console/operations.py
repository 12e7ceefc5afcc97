"""The operations that start and stop the web console. Every node imports this, so keep it light."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import trio

from envelope.address import USER
from envelope.card import Card
from envelope.endpoint import Endpoint
from envelope.ports import Transaction
from mesh.peers.presence import Presence
from meshpost.errors import BadInput, CannotStore, MeshpostError
from node.api.agents import LocalAgents
from node.api.arguments import Arguments
from node.api.call import Call, Caller, operation
from node.api.dispatch import Dispatcher
from node.console import remembered
from node.console.remembered import Remembered
from node.mail.context import MailContext
from node.store import database
from node.web.accepting import Accept
from scheduler.attached.leases import Lessee

if TYPE_CHECKING:
    from node.console.server import Console

DEFAULT_LISTEN = Endpoint("127.0.0.1", 0)  # Any free port, since nodes may share a machine.
METRICS_TOKEN = "metrics token"  # A setting. It outlives a restart, as a scraper's file does.


log = logging.getLogger(__name__)


class ConsoleParts(NamedTuple):
    """What the console takes from the daemon, beside the local API."""

    card: Card
    mail: MailContext
    presence: Presence
    agents: LocalAgents
    runs: Path
    start_task: Callable[[Callable[[], Awaitable[None]]], None]  # It ends with the node.
    accept: Accept
    reachable_at: Callable[[Endpoint], list[Endpoint]]


class ConsoleSwitch:
    """Turns a node's one console on and off."""

    def __init__(self, parts: ConsoleParts, home: Path) -> None:
        self.console: Console | None = None
        self.changing = trio.Lock()
        self._parts, self.home = parts, home

    async def open(
        self, call: Call, dispatcher: Dispatcher, at: Endpoint, before: Remembered | None = None
    ) -> "Console":
        """With `before`, its link and its cookies work again."""
        # On a thread, since the web server and its templates take long enough to delay mail.
        await trio.to_thread.run_sync(import_module, "node.console.server")
        from node.console.server import Console, listen

        token = database.setting(call.db, METRICS_TOKEN) or await call.run(_new_metrics_token)
        with trio.CancelScope(shield=True):  # A caller who leaves must not leave a socket unowned.
            if self.console and self.console.listen.port == at.port:
                await self.close()
            console = Console(dispatcher, self._parts, at.host, await listen(at), token, before)
            await self.close()
            self.console, known = console, console.secrets
            self._parts.start_task(console.run)
            if before is None:
                try:
                    now = Remembered(str(console.listen), known.token, known.cookie)
                    remembered.write(self.home, now)
                except CannotStore as error:
                    call.warnings.append(str(error))
        await call.run(lambda tx: tx.log("console.started", listen=str(console.listen)))
        return console

    async def resume(self, dispatcher: Dispatcher) -> None:
        """If it was on. Whoever has taken its port may have been sent its cookie, so in any other
        place it has new secrets.
        """
        async with self.changing:
            if self.console or not (before := remembered.read(self.home)):
                return
            call, last = dispatcher.call(Caller(USER), Lessee("console", 0)), DEFAULT_LISTEN
            with suppress(BadInput):
                last = Endpoint.parse(before.listen)
            for place in (last, last._replace(port=0), DEFAULT_LISTEN):
                try:
                    await self.open(call, dispatcher, place, before if place.port else None)
                except MeshpostError as error:
                    log.warning("the console did not come back as it was: %s", error)
                if self.console:
                    return

    async def close(self) -> bool:
        console, self.console = self.console, None
        if console:
            await console.stop()
        return console is not None


class Start(Arguments):
    listen: str | None = None


class MetricsAccess(TypedDict):
    url: str
    token: str


class Started(TypedDict):
    url: str
    listen: str
    loopback: bool
    metrics: MetricsAccess


@operation("console", operator=True)
async def start(call: Call, args: Start, switch: ConsoleSwitch, dispatcher: Dispatcher) -> Started:
    """Starts the web console, which then comes back whenever the node starts. One that runs stays
    where it is, unless `listen` names another place.
    """
    wanted = None if args.listen is None else Endpoint.parse(args.listen)
    async with switch.changing:
        console = switch.console
        if not console or wanted not in (None, console.listen, console.listen._replace(port=0)):
            console = await switch.open(call, dispatcher, wanted or DEFAULT_LISTEN)
    return {
        "url": console.url,
        "listen": str(console.listen),
        "loopback": console.is_loopback,
        "metrics": {"url": f"{console.address}/metrics", "token": console.secrets.metrics_token},
    }


class Stopped(TypedDict):
    stopped: bool


@operation("console.stop", operator=True)
async def stop(call: Call, switch: ConsoleSwitch) -> Stopped:
    """Stops the web console. Its link and its cookies end with it."""
    async with switch.changing:
        was_running = await switch.close()
        remembered.forget(switch.home)
        if was_running:
            await call.run(lambda tx: tx.log("console.stopped"))
    return {"stopped": was_running}


def _new_metrics_token(tx: Transaction) -> str:
    database.set_setting(tx.db, METRICS_TOKEN, token := secrets.token_urlsafe(32))
    return token
