"""Keeping one link to one peer: dialling with backoff, and choosing when both ends dial."""

import logging
import random
from contextlib import suppress
from typing import NamedTuple

import trio

from envelope.backoff import Backoff
from envelope.card import Card
from envelope.frames import Copied
from envelope.ports import Transaction
from envelope.status import PEER_STATUS
from mesh.carriers.relay_server import Relay
from mesh.carriers.route import CarrierRoute
from mesh.delivery import introductions
from mesh.exchange import exchange
from mesh.link.dialling import LINK_ERRORS, Connect, dial, explain
from mesh.link.greeting import Greeted, Greeter
from mesh.link.ssh import NEEDS_KEY
from mesh.peers import copies, peers, ssh_routes
from mesh.peers.peers import NOTE_SEEN_EVERY, Peer
from mesh.peers.ssh_routes import SshRoute
from mesh.ports import Inbound
from mesh.this_node import ThisNode
from meshpost.errors import CannotStore, MeshpostError, Refused

DIAL_BACKOFF = Backoff(first=0.2, factor=1.6, cap=30)
# Two links that open this close together were dialled at once.
SAME_MOMENT = 5
# A link that dies younger than this does not reset the backoff, so a fault cannot spin.
HEALTHY_AGE = 2
LOGGED_FLAPS = 3  # After this many such links in a row, the log waits for one that lasts.
REFUSED_LOGIN = 12  # Counts as this many failures, since a host may ban one who keeps trying.

log = logging.getLogger(__name__)


class Route(NamedTuple):
    """How a peer is reached now."""

    via: str | None  # The carrier's name; None for a link.
    heard_at: float | None  # None while the peer is not at the other end.
    skew: float  # Its clock less ours.
    over_ssh: bool = False

    @property
    def is_online(self) -> bool:
        return self.heard_at is not None


def replaces(new: Greeted, old: Greeted, old_age: float, own_key: bytes) -> bool:
    """A peer dials only when it has no link, so the old one is dead, unless the two crossed."""
    crossed = new.boot == old.boot and new.dialled != old.dialled and old_age < SAME_MOMENT
    if crossed and new.over_ssh != old.over_ssh:
        return old.over_ssh
    return not crossed or new.dialled == (own_key < new.card.key)


class Connector:
    """Owns every link to its peer, from the greeting until it is closed."""

    def __init__(
        self,
        this_node: ThisNode,
        peer: Peer,
        greeter: Greeter,
        connect: Connect,
        relay: Relay | None,
        inbound: Inbound,
    ) -> None:
        self._this_node, self._greeter, self._connect = this_node, greeter, connect
        self._relay, self._inbound = relay, inbound
        self._number, self.name, self._card = peer.number, peer.name, peer.card
        self._linked_at, self._starts = 0.0, copies.Starts()
        self._failures = self._flaps = 0
        self._last_error: str | None = None
        self._changed = trio.Event()
        self._scope = trio.CancelScope()
        self._using_carriers = trio.CancelScope()
        self._dialling = trio.CancelScope()
        self.current: Greeted | None = None
        self.carrier_route = CarrierRoute(this_node, peer)

    @property
    def route(self) -> Route | None:
        if current := self.current:
            return Route(None, current.link.heard_at, current.skew, current.over_ssh)
        carrier, liveness = self.carrier_route.carrier, self.carrier_route.liveness
        return Route(carrier.name, liveness.heard_at, liveness.skew) if carrier else None

    def update(self, signed_card: bytes) -> None:
        """New addresses are tried at once."""
        if signed_card != self._card.signed:
            addresses, self._card = self._card.addresses, Card.verify(signed_card)
            if self._card.addresses != addresses:
                self._failures = 0
                self._announce_change()

    def dial_now(self) -> None:
        """Its route through ssh is new, so a dial that is under way is out of date."""
        self._failures = 0
        self._dialling.cancel()
        self._announce_change()

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        with self._scope:
            async with trio.open_nursery() as self._links:
                self._links.start_soon(self._use_carriers)
                task_status.started()
                while True:
                    await self._keep_linked()

    def stop(self) -> None:
        self._scope.cancel()
        self.carrier_route.liveness.reset()
        self._this_node.presence.forget(self._number)

    def check_caller(self, card: Card) -> None:
        """Raises Refused for the second of two copies, which would end the first one's link."""
        current, now = self.current, trio.current_time()
        if current and self._starts.turns_away(card.issued, current.card.issued, now):
            self._note_copies(current)
            why = f"{self._this_node.card.name} is linked with the other, so this one waits."
            raise Refused(copies.describe(self.name, why))

    def _note_copies(self, linked: Greeted) -> None:
        self._this_node.copies.note_peer(self.name)
        linked.link.send(Copied())

    def adopt(self, greeted: Greeted) -> None:
        old, age = self.current, trio.current_time() - self._linked_at
        if old and not replaces(greeted, old, age, self._this_node.keys.public):
            self._links.start_soon(greeted.link.aclose)
            return
        if old:
            old.link.drop("a newer link took its place")
        elif self._flaps < LOGGED_FLAPS:
            log.info("%s is online", self.name)
        self.current, self._card, self._linked_at = greeted, greeted.card, trio.current_time()
        if self._starts.linked(greeted.card.issued, greeted.began, self._linked_at):
            self._note_copies(greeted)
        self._last_error = None
        self._using_carriers.cancel()
        self.carrier_route.liveness.hear_greeting(self._this_node.clock.now() + greeted.skew)
        self._announce_change()
        self._links.start_soon(self._use, greeted)

    async def _keep_linked(self) -> None:
        changed = self._changed
        ssh = ssh_routes.of(self._this_node.store.db, self._number)
        if self.current or not (self._card.addresses or ssh):
            await changed.wait()
            return
        if self._failures:
            clock = self._this_node.clock
            pause = DIAL_BACKOFF.delay(self._failures, random.random())
            due = clock.now() + pause
            with clock.timeout_after(pause):
                await changed.wait()
                return
            if clock.now() - due > DIAL_BACKOFF.cap:
                self._failures = 0  # The machine slept, and its network may need a moment more.
        try:
            with trio.CancelScope() as self._dialling:
                self.adopt(await self._dial(ssh))
        except MeshpostError as error:
            if not self.current:
                await self._note_failure(str(error))

    async def _dial(self, ssh: SshRoute | None) -> Greeted:
        card = self._card
        greeted = await dial(self._greeter, self._connect, card.addresses, card.link_key, ssh=ssh)
        if greeted.card.key != card.key:
            await greeted.link.aclose()
            raise Refused("another node answers there")
        return greeted

    async def _note_failure(self, error: str) -> None:
        self._failures += REFUSED_LOGIN if NEEDS_KEY in error else 1
        if error != self._last_error:  # Days of the same failure are one line.
            log.info("cannot reach %s: %s", self.name, error)
            self._last_error = error
        with suppress(CannotStore):
            await self._this_node.store.run(
                lambda tx: peers.note_failed_dial(tx, self._number, error)
            )

    async def _use(self, greeted: Greeted) -> None:
        reason = "this node is stopping"
        try:
            await self._note_seen(greeted)
            await self._exchange(greeted)
        except* LINK_ERRORS as errors:
            reason = explain(errors)
        except* Exception:
            reason = "a fault in meshpost"
            log.exception("the link to %s failed", self.name)
        finally:
            if self.current is greeted:
                if self._flaps < LOGGED_FLAPS:
                    log.info("%s is offline: %s", self.name, reason)
                healthy = trio.current_time() - self._linked_at >= HEALTHY_AGE
                self._flaps = 0 if healthy else self._flaps + 1
                self.current, self._failures = None, 1 if healthy else self._failures + 1
                self._this_node.presence.forget(self._number)
                self._announce_change()
            await greeted.link.aclose()
        if self.current is None:
            await self._note_seen(greeted)

    async def _exchange(self, greeted: Greeted) -> None:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._note_healthy, greeted)
            await exchange(
                self._this_node, self._number, self.name, greeted, self._relay, self._inbound
            )

    async def _use_carriers(self) -> None:
        """A link is preferred, so carriers are used only while there is none."""
        while True:
            while self.current:
                await self._changed.wait()
            with trio.CancelScope() as self._using_carriers:
                try:
                    await self.carrier_route.run()
                except Exception:
                    log.exception("the route through carriers to %s failed", self.name)
                    self._this_node.presence.forget(self._number)
                    await trio.sleep(DIAL_BACKOFF.cap)

    async def _note_healthy(self, greeted: Greeted) -> None:
        await trio.sleep(HEALTHY_AGE)
        if self._flaps >= LOGGED_FLAPS:
            log.info("%s is online, after %d links that broke at once", self.name, self._flaps)
        self._flaps = 0
        while True:
            await trio.sleep(NOTE_SEEN_EVERY)
            await self._note_seen(greeted)

    async def _note_seen(self, greeted: Greeted) -> None:
        def note(tx: Transaction) -> None:
            peers.note_seen(tx, self._number, greeted.link.heard_at)
            if self.current is greeted and (peer := peers.by_number(tx.db, self._number)):
                introductions.adopt_card(tx, peer, greeted.card)

        with suppress(CannotStore):
            await self._this_node.store.run(note)

    def _announce_change(self) -> None:
        self._changed.set()
        self._changed = trio.Event()
        self._this_node.store.touch(PEER_STATUS)
