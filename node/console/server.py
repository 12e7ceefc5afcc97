"""A running console: its sockets, its secrets and its connections."""

import secrets
import socket
from functools import partial
from ipaddress import ip_address

import trio

from envelope.address import USER
from envelope.endpoint import Endpoint
from meshpost.errors import MeshpostError
from meshpost.protocol.ids import new_id
from meshpost.units import KIB
from node.api.call import Caller
from node.api.dispatch import Dispatcher
from node.api.remote import Remote
from node.console import admission
from node.console.admission import Secrets
from node.console.change_feed import ChangeFeed
from node.console.guard import Guard
from node.console.operations import ConsoleParts
from node.console.other_nodes import OtherNodes
from node.console.remembered import Remembered
from node.console.routes import application
from node.console.visit import Visit
from node.web.connections import Connections
from scheduler.attached.leases import Lessee

MAX_CONNECTIONS = 128
FORM_MARGIN = 64 * KIB  # For all of a form but a message's body.


async def listen(endpoint: Endpoint) -> list[trio.SocketListener]:
    try:
        return await trio.open_tcp_listeners(endpoint.port, host=endpoint.host)
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", None) or error
        raise MeshpostError(
            f"The console cannot listen on {endpoint}: {why}. Give another --listen."
        ) from None


class Console:
    def __init__(
        self,
        dispatcher: Dispatcher,
        parts: ConsoleParts,
        host: str,
        listeners: list[trio.SocketListener],
        metrics_token: str,
        before: Remembered | None = None,
    ) -> None:
        self._parts, names = parts, [each.socket.getsockname() for each in listeners]
        self.listen = Endpoint(host, names[0][1])
        self.is_loopback = all(ip_address(name[0]).is_loopback for name in names)
        # Browsers share cookies among the ports of a host, and two nodes may have one name.
        cookie_name = f"meshpost-{parts.card.name}-{parts.card.key.hex()[:8]}"
        token = before.token if before else secrets.token_urlsafe(32)
        cookie = before.cookie if before else secrets.token_urlsafe(32)
        self.secrets = Secrets(token, cookie_name, cookie, metrics_token)
        self._listeners, self._feed = listeners, ChangeFeed(dispatcher.store)
        call = dispatcher.call(Caller(USER), Lessee(new_id(), 0))
        self._others = OtherNodes(dispatcher.part(Remote), call, self._feed.announce)
        visit = partial(Visit, dispatcher, parts, call, self._others)
        guard = Guard(
            application(visit, self.secrets, self._feed),
            admission.LOOPBACK | {host, socket.gethostname().lower()},
            self.secrets,
            lambda: 3 * parts.mail.limits.body + FORM_MARGIN,  # A form spells a byte as %XX.
        )
        advice = "Close some of its tabs."
        self._connections = Connections(guard, "console", MAX_CONNECTIONS, advice)

    @property
    def address(self) -> str:
        return f"http://{self._parts.reachable_at(self.listen)[0]}"

    @property
    def url(self) -> str:
        return f"{self.address}{admission.SIGN_IN}?token={self.secrets.token}"

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            self._others.tasks = tasks
            tasks.start_soon(self._feed.run)
            await self._connections.run(self._parts.accept, self._listeners)
            tasks.cancel_scope.cancel()

    async def stop(self) -> None:
        await self._connections.stop()
