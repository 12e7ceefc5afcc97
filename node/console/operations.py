"""The operations that start and stop the web console. Every node imports this, so keep it light."""

import secrets
from collections.abc import Awaitable, Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import trio

from envelope.card import Card
from envelope.endpoint import Endpoint
from envelope.ports import Transaction
from mesh.peers.presence import Presence
from node.api.agents import LocalAgents
from node.api.arguments import Arguments
from node.api.call import Call, operation
from node.api.dispatch import Dispatcher
from node.mail.context import MailContext
from node.store import database

if TYPE_CHECKING:
    from node.console.server import Console

DEFAULT_LISTEN = Endpoint("127.0.0.1", 0)  # Any free port, since nodes may share a machine.
METRICS_TOKEN = "metrics token"  # A setting. It outlives a restart, as a scraper's file does.

Answer = Callable[[trio.SocketStream], Awaitable[None]]


class ConsoleParts(NamedTuple):
    """What the console takes from the daemon, beside the local API."""

    card: Card
    mail: MailContext
    presence: Presence
    agents: LocalAgents
    runs: Path
    start_task: Callable[[Callable[[], Awaitable[None]]], None]  # It ends with the node.
    accept: Callable[[trio.SocketListener, Answer], Awaitable[None]]
    reachable_at: Callable[[Endpoint], list[Endpoint]]


class ConsoleSwitch:
    """Turns a node's one console on and off."""

    def __init__(self, parts: ConsoleParts) -> None:
        self.console: Console | None = None
        self.changing = trio.Lock()
        self._parts = parts

    async def open(self, call: Call, dispatcher: Dispatcher, endpoint: Endpoint) -> "Console":
        # On a thread, since the web server and its templates take long enough to delay mail.
        await trio.to_thread.run_sync(import_module, "node.console.server")
        from node.console.server import Console, listen

        token = database.setting(call.db, METRICS_TOKEN) or await call.run(_new_metrics_token)
        with trio.CancelScope(shield=True):  # A caller who leaves must not leave a socket unowned.
            if self.console and self.console.listen.port == endpoint.port:
                await self.close()
            console = Console(dispatcher, self._parts, endpoint.host, await listen(endpoint), token)
            await self.close()
            self.console = console
            self._parts.start_task(console.run)
        await call.run(lambda tx: tx.log("console.started", listen=str(console.listen)))
        return console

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
    """Starts the web console. One that runs stays where it is, unless `listen` names another
    place.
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
        if was_running:
            await call.run(lambda tx: tx.log("console.stopped"))
    return {"stopped": was_running}


def _new_metrics_token(tx: Transaction) -> str:
    database.set_setting(tx.db, METRICS_TOKEN, token := secrets.token_urlsafe(32))
    return token
