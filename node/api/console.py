"""Operations that start and stop the web console."""

import secrets
from dataclasses import dataclass, field
from importlib import import_module
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import trio

from envelope.endpoint import Endpoint
from envelope.ports import Transaction
from node.api.call import Call, Json, operation
from node.daemon.assembly import Node
from node.store import database

if TYPE_CHECKING:
    from node.console.server import Console

DEFAULT_LISTEN = Endpoint("127.0.0.1", 0)  # Any free port, since nodes may share a machine.
METRICS_TOKEN = "metrics token"  # A setting. It outlives a restart, as a scraper's file does.


@dataclass
class _Seat:
    console: "Console | None" = None
    changing: trio.Lock = field(default_factory=trio.Lock)


_SEATS: WeakKeyDictionary[Node, _Seat] = WeakKeyDictionary()


@operation("console", operator=True)
async def start(call: Call) -> Json:
    """It stays where it is, unless `listen` names another place."""
    typed, seat = call.args.get("listen", str), _SEATS.setdefault(call.node, _Seat())
    wanted = None if typed is None else Endpoint.parse(typed)
    async with seat.changing:
        console = seat.console
        if not console or wanted not in (None, console.listen, console.listen._replace(port=0)):
            console = await _open(call, seat, wanted or DEFAULT_LISTEN)
    return {
        "url": console.url,
        "listen": str(console.listen),
        "loopback": console.is_loopback,
        "metrics": {"url": f"{console.address}/metrics", "token": console.secrets.metrics_token},
    }


@operation("console.stop", operator=True)
async def stop(call: Call) -> Json:
    """Its link and its cookies end with it."""
    seat = _SEATS.setdefault(call.node, _Seat())
    async with seat.changing:
        was_running = await _close(seat)
        if was_running:
            await call.run(lambda tx: tx.log("console.stopped"))
    return {"stopped": was_running}


async def _open(call: Call, seat: _Seat, endpoint: Endpoint) -> "Console":
    # On a thread, since the web server and its templates take long enough to delay mail.
    await trio.to_thread.run_sync(import_module, "node.console.server")
    from node.console.server import Console, listen

    token = database.setting(call.db, METRICS_TOKEN) or await call.run(_new_metrics_token)
    with trio.CancelScope(shield=True):  # A caller who leaves must not leave a socket unowned.
        if seat.console and seat.console.listen.port == endpoint.port:
            await _close(seat)
        console = Console(call, endpoint.host, await listen(endpoint), token)
        await _close(seat)
        seat.console = console
        call.node.tasks.start_soon(console.run)
    await call.run(lambda tx: tx.log("console.started", listen=str(console.listen)))
    return console


async def _close(seat: _Seat) -> bool:
    console, seat.console = seat.console, None
    if console:
        await console.stop()
    return console is not None


def _new_metrics_token(tx: Transaction) -> str:
    database.set_setting(tx.db, METRICS_TOKEN, token := secrets.token_urlsafe(32))
    return token
