"""All of a node's links: it answers callers, joins by ticket, and keeps a contact per peer."""

import logging
import secrets

import trio

from envelope.card import Card
from envelope.errors import MeshpostError, Refused
from mesh import pairing, peers
from mesh.contact import Contact
from mesh.conversation import Office
from mesh.dialling import LINK_ERRORS, Connect, Unreachable, dial, explain
from mesh.gate import Gate
from mesh.greeting import Greeted, Greeter
from mesh.pairing import Admission
from mesh.peers import Peer
from mesh.ticket import Ticket

COMPLAIN_EVERY = 60  # Strangers get at most one line of the log in this many seconds.

log = logging.getLogger(__name__)


class Switchboard:
    def __init__(self, office: Office, connect: Connect) -> None:
        self._office, self._connect = office, connect
        self._greeter = Greeter(office.keys, office.card, secrets.token_bytes(8), office.clock)
        self._gate = Gate()
        self._contacts: dict[bytes, Contact] = {}
        self._adding = trio.Lock()
        self._next_complaint = -float("inf")

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        async with trio.open_nursery() as self._tasks:
            for peer in peers.everyone(self._office.store.db):
                await self._contact(peer.key)
            task_status.started()
            await trio.sleep_forever()

    def link(self, peer: Peer) -> Greeted | None:
        contact = self._contacts.get(peer.key)
        return contact.current if contact else None

    def forget(self, peer: Peer) -> None:
        if contact := self._contacts.pop(peer.key, None):
            contact.stop()

    async def answer(self, transport: trio.abc.Stream, host: str) -> None:
        """Take over an incoming connection. Nothing that it sends can raise from here."""
        adopted = False
        try:
            with self._gate.stranger(host):
                await self._adopt(await self._greeter.answer(transport, self._admit))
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

    async def join(self, ticket: Ticket, accept: bool) -> Peer:
        store, own = self._office.store, self._office.card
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
            peer = await store.run(lambda tx: pairing.pair(tx, own, greeted.card, accept))
            await self._adopt(greeted)
        except BaseException:
            await greeted.link.aclose()
            raise
        return peer

    async def _admit(self, card: Card, secret: bytes | None) -> Admission:
        own = self._office.card
        return await self._office.store.run(lambda tx: pairing.admit(tx, own, card, secret))

    async def _adopt(self, greeted: Greeted) -> None:
        (await self._contact(greeted.card.key)).adopt(greeted)

    async def _contact(self, key: bytes) -> Contact:
        # Shielded, so that a peer which is on disk always gets its contact.
        with trio.CancelScope(shield=True):
            async with self._adding:
                peer = peers.by_key(self._office.store.db, key)
                if peer and key not in self._contacts:
                    contact = Contact(self._office, self._greeter, self._connect, peer)
                    self._contacts[key] = contact
                    await self._tasks.start(contact.run)
        if key not in self._contacts:
            raise Refused("It was unpaired meanwhile.")
        return self._contacts[key]
