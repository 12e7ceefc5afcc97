"""A running gateway: its sockets, and the routes of each exposed agent."""

import logging
import ssl
from collections.abc import Sequence
from typing import TYPE_CHECKING

import trio
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH as CARD
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.routing import BaseRoute, Route

from envelope.endpoint import Endpoint
from node.a2a import errors
from node.a2a.card import card_of
from node.a2a.downloads import FILE_PATH, Downloads
from node.a2a.guard import Guard
from node.a2a.operations import AgentOperations
from node.a2a.settings import Settings
from node.web.connections import Connections

if TYPE_CHECKING:
    from node.a2a.switch import GatewayParts

MAX_CONNECTIONS = 256
IDLE_CONNECTION = 10  # Seconds. httpx keeps one for 5, and must not find it closed.

# The SDK logs each bad request, some with a traceback, which `status` would count as a fault.
logging.getLogger("a2a").setLevel(logging.CRITICAL)


class Gateway:
    url: str

    def __init__(
        self, parts: "GatewayParts", host: str, listeners: list[trio.SocketListener]
    ) -> None:
        self._parts, self._listeners = parts, listeners
        self.listen = Endpoint(host, listeners[0].socket.getsockname()[1])
        self._guard = Guard(parts.store)
        self._connections = Connections(self._guard, "gateway", MAX_CONNECTIONS, "Try again.")
        self._connections.config.keep_alive_timeout = IDLE_CONNECTION
        self._connections.config.h2_max_concurrent_streams = 1  # Or it would dodge that limit.

    def configure(self, settings: Settings, tls: ssl.SSLContext | None) -> None:
        own = f"{'https' if tls else 'http'}://{self._parts.reachable_at(self.listen)[0]}"
        self.url, self._connections.tls = settings.url or own, tls
        routes = [each for agent in settings.exposed for each in self._routes(agent, settings)]
        app = Starlette(
            routes=routes,
            exception_handlers={
                HTTPException: errors.no_such_path,
                UnicodeEncodeError: errors.bad_text,
            },
        )
        app.router.redirect_slashes = False
        cards = {each.path for each in routes if isinstance(each, Route) and CARD in each.path}
        self._guard.configure(app, settings.exposed, cards)

    async def run(self) -> None:
        await self._connections.run(self._parts.accept, self._listeners)

    async def stop(self) -> None:
        await self._connections.stop()

    def close_sockets(self) -> None:
        """For one that will never run."""
        for listener in self._listeners:
            listener.socket.close()

    def _routes(self, agent: str, settings: Settings) -> Sequence[BaseRoute]:
        store, mail, path = self._parts.store, self._parts.mail, f"/{agent}"
        operations = AgentOperations(store, mail, agent, self.url + path)
        card = card_of(agent, self.url + path)
        # Some clients look for a card only at the root.
        card_paths = [path + CARD, CARD] if len(settings.exposed) == 1 else [path + CARD]
        return [
            *(
                route
                for each in card_paths
                for route in create_agent_card_routes(card, None, each, "max-age=60")
            ),
            *create_jsonrpc_routes(operations, path),
            *create_jsonrpc_routes(operations, f"{path}/"),
            # Without the SDK's mount for tenants, which the card does not offer.
            *(r for r in create_rest_routes(operations, path_prefix=path) if isinstance(r, Route)),
            Route(path + FILE_PATH, Downloads(store, mail, agent).answer),
        ]
