"""All of a node's links: it answers callers, joins by ticket, and keeps a connector per peer."""

import logging
import secrets
from contextlib import suppress
from sqlite3 import Connection

import trio

from envelope.calls import CallStep
from envelope.card import Card
from envelope.frames import Sealed
from envelope.ports import Transaction
from envelope.sealing import Seal
from mesh.carriers.relay_server import Relay
from mesh.connector import Connector, Route
from mesh.delivery import introductions
from mesh.link.dialling import LINK_ERRORS, Connect, Unreachable, dial, explain
from mesh.link.greeting import Greeted, Greeter, Strangers
from mesh.peers import pairing, peers
from mesh.peers.pairing import Admission
from mesh.peers.peers import Peer
from mesh.peers.ssh_routes import SSH
from mesh.peers.ticket import Ticket
from mesh.ports import Carrier
from mesh.this_node import ThisNode
from meshpost.errors import MeshpostError, Refused

COMPLAIN_EVERY = 60  # Strangers get at most one line of the log in this many seconds.

log = logging.getLogger(__name__)


class Router:
    def __init__(self, this_node: ThisNode, connect: Connect, relay: Relay | None = None) -> None:
        self._this_node, self._connect, self._relay = this_node, connect, relay
        self._greeter = Greeter(
            this_node.keys, this_node.card, secrets.token_bytes(8), this_node.clock
        )
        self._strangers = Strangers()
        this_node.calls.send = self._send_now
        self._connectors: dict[bytes, Connector] = {}
        self._adding = trio.Lock()
        self._next_complaint = -float("inf")

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Keeps a connector for each peer in the database, and no other."""
        store = self._this_node.store
        known: dict[bytes, tuple[str, bytes]] = {}

        def read(db: Connection) -> dict[bytes, tuple[str, bytes]]:
            return {peer.key: (peer.name, peer.signed_card) for peer in peers.everyone(db)}

        def has_changed(tx: Transaction) -> bool | None:
            return read(tx.db) != known or bool(self._connectors.keys() - known.keys()) or None

        async with trio.open_nursery() as self._tasks:
            await self._tasks.start(self._this_node.calls.incoming.run)
            while True:
                known = read(store.db)
                for key in list(self._connectors):
                    # A connector names the origin of mail, so pairing under a new name ends it.
                    if key not in known or known[key][0] != self._connectors[key].name:
                        self._connectors.pop(key).stop()
                for key, (_, card) in known.items():
                    if connector := self._connectors.get(key):
                        connector.update(card)
                    else:
                        with suppress(MeshpostError):
                            await self._connector(key)
                task_status.started()
                task_status = trio.TASK_STATUS_IGNORED
                await store.until([peers.CHANGED], has_changed)

    def link(self, peer: Peer) -> Greeted | None:
        connector = self._connectors.get(peer.key)
        return connector.current if connector else None

    def route(self, peer: Peer) -> Route | None:
        connector = self._connectors.get(peer.key)
        return connector.route if connector else None

    def error(self, peer: Peer) -> str | None:
        """Why it is not online, or what is wrong between us though it is."""
        route = self.route(peer)
        unreached = None if route and route.is_online else peer.error
        return self._this_node.copies.warning(peer.name) or unreached

    async def take_parcel(self, via: Carrier, origin: bytes, sealed: bytes, age: float) -> None:
        """One from a node that we do not know is dropped. If it is introduced, it sends again."""
        if peers.by_key(self._this_node.store.db, origin):
            with suppress(Refused):
                await (await self._connector(origin)).carrier_route.take_parcel(via, sealed, age)

    async def take_keepalive(self, origin: bytes, sealed: bytes) -> None:
        if connector := self._connectors.get(origin):
            await connector.carrier_route.keepalives.take(sealed)

    async def answer(self, transport: trio.abc.Stream, host: str) -> None:
        """Take over an incoming connection. Nothing that it sends can raise from here."""
        adopted = False
        try:
            with self._strangers.greeting(host):
                greeted = await self._greeter.answer(transport, self._admit)
                await self._adopt(greeted._replace(over_ssh=host == SSH))
                adopted = True
        except LINK_ERRORS as error:
            if trio.current_time() >= self._next_complaint:
                self._next_complaint = trio.current_time() + COMPLAIN_EVERY
                log.info("turned away a connection from %s: %s", host, explain(error))
        except Exception:
            log.exception("a connection from %s failed", host)
        finally:
            if not adopted:
                await trio.aclose_forcefully(transport)

    async def join(self, ticket: Ticket, accept: bool, introduces: str | None = None) -> Peer:
        """`introduces` is the standing for the nodes that the inviter introduces."""
        store, own = self._this_node.store, self._this_node.card
        pairing.check_name(store.db, own, ticket.name, ticket.link_key)
        try:
            greeted = await dial(
                self._greeter, self._connect, ticket.addresses, ticket.link_key, ticket.secret
            )
        except Unreachable as error:
            raise MeshpostError(
                f"Cannot reach {ticket.name} ({error}). Check that it is up and that its port is "
                "open; if it has another address, set `node.advertise` there and invite again."
            ) from None
        except Refused as refusal:
            raise Refused(f"{ticket.name} refused: {refusal}") from None
        try:
            if greeted.ticket_was_used and peers.by_key(store.db, greeted.card.key):
                raise Refused(
                    f"The ticket has been used: this node is already paired with {ticket.name}. "
                    "See `meshpost peers`."
                )

            def work(tx: Transaction) -> Peer:
                peer = pairing.pair(tx, own, greeted.card, accept)
                return peers.set_introduces(tx, peer, introduces) if introduces else peer

            Seal(self._this_node.keys, greeted.card)
            peer = await store.run(work)
            await self._adopt(greeted)
        except BaseException:
            await greeted.link.aclose()
            raise
        return peer

    def _send_now(self, key: bytes, step: CallStep) -> None:
        """By its link, or as a keepalive goes. With neither, it is dropped."""
        if connector := self._connectors.get(key):
            route = connector.carrier_route
            sealed = route.codec.seal(step, self._this_node.clock.now())
            if connector.current:
                connector.current.link.send(Sealed(sealed))
            else:
                for carrier in route.keepalives.likely_carriers():
                    carrier.send_keepalive(key, sealed)

    async def dial_now(self, peer: Peer) -> None:
        (await self._connector(peer.key)).dial_now()

    async def _admit(self, card: Card, secret: bytes | None) -> Admission:
        this_node = self._this_node
        Seal(this_node.keys, card)  # Raises for a key that nothing can be sealed to.
        if connector := self._connectors.get(card.key):
            connector.check_caller(card)

        def work(tx: Transaction) -> Admission:
            admission = pairing.admit(tx, this_node.card, card, secret)
            if admission.is_introduced:
                introductions.introduce(tx, this_node.keys, admission.peer)
            return admission

        return await this_node.store.run(work)

    async def _adopt(self, greeted: Greeted) -> None:
        (await self._connector(greeted.card.key)).adopt(greeted)

    async def _connector(self, key: bytes) -> Connector:
        # Shielded, so that a peer which is on disk always gets its connector.
        with trio.CancelScope(shield=True):
            async with self._adding:
                peer = peers.by_key(self._this_node.store.db, key)
                if peer and key not in self._connectors:
                    connector = Connector(
                        self._this_node, peer, self._greeter, self._connect, self._relay, self
                    )
                    self._connectors[key] = connector
                    await self._tasks.start(connector.run)
        if key not in self._connectors:
            raise Refused("It was unpaired meanwhile.")
        return self._connectors[key]
