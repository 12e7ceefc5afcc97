"""Keeping a node connected to NATS, and offering each connection to the mesh as a carrier."""

import itertools
import logging
import random
from collections.abc import Callable
from dataclasses import dataclass

import trio

from envelope.backoff import Backoff
from envelope.endpoint import Endpoint
from mesh.carriers.nats.carrier import NatsCarrier
from mesh.carriers.nats.connection import (
    ANSWER_TIMEOUT,
    Login,
    NatsAccess,
    NatsConnection,
    NatsLost,
)
from mesh.carriers.nats.copies import claim_key
from mesh.carriers.nats.directory import GONE, NatsDirectory
from mesh.carriers.nats.pieces import MIN_PIECE
from mesh.carriers.nats.stream import Stream
from mesh.carriers.nats.subjects import Subjects, address_of, is_through_nats
from mesh.carriers.nats.tunnel import Tunnels
from mesh.link.dialling import Connect, explain
from mesh.ports import Inbound
from mesh.this_node import ThisNode
from meshpost.errors import BadInput, MeshpostError

RECONNECT = Backoff(first=0.2, factor=1.6, cap=10)
HEALTHY_AGE = 10  # A connection that dies younger does not reset the backoff, or the log.
LOGGED_FAULTS = 6  # Different ones, in one outage.

log = logging.getLogger(__name__)


class NatsConnector:
    def __init__(self, access: NatsAccess, login: Callable[[], Login]) -> None:
        """`login` is asked before each connection, so that renewed credentials are picked up."""
        try:
            import nkeys  # type: ignore[import-untyped]  # noqa: F401

            from mesh.carriers.nats.client import connected
        except ImportError:
            raise BadInput(
                "node.yaml sets `node.nats`, but the NATS client is not installed. In meshpost's "
                "clone run `pipx install --force '.[nats]'`, or remove the key."
            ) from None
        self.access, self._login, self._connected = access, login, connected
        self._subjects = Subjects(access.name)
        self._tunnels: Tunnels | None = None
        self._ready = trio.Event()
        self._ready_at = float("inf")
        self._logged: set[str] = set()
        self.server: str | None = None  # While connected.
        self.error: str | None = "it is still connecting"

    async def run(self, this_node: ThisNode, inbound: Inbound) -> None:
        directory, failures = NatsDirectory(this_node.carriers.note_change), 0
        urls = random.sample(self.access.urls, len(self.access.urls))  # A fleet spreads itself.
        for url in itertools.cycle(urls):
            self._ready_at = float("inf")
            try:
                async with self._connected(url, self._login(), self._subjects.replies) as made:
                    await self._use(made, url, this_node, inbound, directory)
            except* MeshpostError as errors:
                why = explain(errors)
            except* Exception:
                why = "a fault in meshpost"
                if not any(why in line for line in self._logged):
                    log.exception("the connection to NATS failed")
            if trio.current_time() - self._ready_at >= HEALTHY_AGE:
                failures = 0
                self._logged.clear()
            failures, self.error = failures + 1, f"{url}: {why}"
            self._log(f"cannot use NATS at {self.error}")
            rounds = -(-failures // len(urls))
            await trio.sleep(RECONNECT.delay(rounds, random.random()))

    async def call(self, address: Endpoint) -> trio.abc.Stream:
        with trio.move_on_after(ANSWER_TIMEOUT):  # `join` may come straight after `up`.
            await self._ready.wait()
        if self._tunnels is None:
            raise MeshpostError(f"this node is not connected to NATS: {self.error}")
        return await self._tunnels.call(address)

    async def _use(
        self,
        connection: NatsConnection,
        url: str,
        this_node: ThisNode,
        inbound: Inbound,
        directory: NatsDirectory,
    ) -> None:
        if connection.max_payload < MIN_PIECE:
            raise NatsLost(f"its max_payload is too small; raise it to {MIN_PIECE} or more")
        key, subjects = this_node.keys.public, self._subjects
        stream = Stream(connection, self.access, key, this_node.clock)
        carrier = NatsCarrier(connection, stream, subjects, key, directory, inbound)
        directory.reconnected()
        async with trio.open_nursery() as tasks:
            await tasks.start(claim_key, connection, subjects, this_node)
            tunnels = Tunnels(connection, subjects, tasks)
            await tasks.start(tunnels.serve, address_of(this_node.card.link_key), inbound.answer)
            await stream.open()
            await tasks.start(carrier.run)
            self._tunnels, self.server, self.error = tunnels, url, None
            self._ready_at = trio.current_time()
            self._ready.set()
            self._log(f"connected to NATS at {url}")
            try:
                with this_node.carriers.connected(carrier):
                    await trio.sleep_forever()
            finally:
                self._tunnels = self.server = None
                self._ready, self.error = trio.Event(), f"{url}: the connection has ended"
                connection.publish(subjects.directory, GONE + key)

    def _log(self, line: str) -> None:
        """Days of the same failure are one line."""
        is_good_news = self.server is not None
        if line not in self._logged and (is_good_news or len(self._logged) < LOGGED_FAULTS):
            self._logged.add(line)
            log.info("%s", line)


@dataclass(frozen=True)
class Dialler:
    """A `Connect` that also knows the address in a ticket which means "through NATS"."""

    direct: Connect
    nats: NatsConnector | None

    async def __call__(self, address: Endpoint) -> trio.abc.Stream:
        if not is_through_nats(address):
            return await self.direct(address)
        if self.nats is None:
            raise MeshpostError("that is a way through NATS, and `node.nats` is not set here")
        return await self.nats.call(address)


def nats_behind(connect: Connect) -> NatsConnector | None:
    return connect.nats if isinstance(connect, Dialler) else None
