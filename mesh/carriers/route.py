"""The way to one peer through carriers, for as long as it has no link with us."""

import secrets
from contextlib import suppress
from functools import partial

import trio

from envelope.backoff import Backoff
from envelope.card import Card
from envelope.envelopes import Envelope, EnvelopeCodec, Statuses, Verdicts
from envelope.frames import Parcel
from envelope.transfer import TransferStatus
from mesh import receiver
from mesh.carriers.attempt import KEEP_RECEIPTS, Attempt
from mesh.carriers.keepalive import KeepaliveExchange
from mesh.carriers.spool import slot_for
from mesh.delivery import introductions
from mesh.peers import peers
from mesh.peers.peers import Peer
from mesh.ports import Carrier
from mesh.this_node import ThisNode
from meshpost.errors import CannotStore, Malformed, Refused
from meshpost.units import HOUR, MINUTE

# How long the peer may leave something unanswered before it is all sent again.
WHILE_ONLINE = Backoff(first=2, factor=2, cap=MINUTE)
WHILE_AWAY = Backoff(first=MINUTE, factor=4, cap=6 * HOUR)
SHORTEST_ATTEMPT = 0.25  # Seconds, so that a carrier that comes and goes cannot make us spin.


class CarrierRoute:
    def __init__(self, this_node: ThisNode, peer: Peer) -> None:
        self._this_node, self._number, self._key = this_node, peer.number, peer.key
        self.codec = EnvelopeCodec(this_node.keys, this_node.card, peer.card, peer.name)
        self._attempt: Attempt | None = None
        self._latest: Attempt | None = None  # Kept when it ends, for verdicts that come late.
        self._stalls = 0
        self._tried: list[Carrier] = []  # Each stalled, and now the others have their turn.
        self.keepalives = KeepaliveExchange(this_node, peer, self.codec, self._expect_answer)
        self.liveness = self.keepalives.liveness

    @property
    def carrier(self) -> Carrier | None:
        return self._attempt.carrier if self._attempt else None

    async def run(self) -> None:
        """Cancel it when there is a link."""
        self._stalls, self._tried = 0, []
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self.keepalives.run)
            while True:
                if carrier := self._choose():
                    await self._use(carrier)
                else:
                    await self._this_node.carriers.changed.wait()

    async def take_parcel(self, via: Carrier, sealed: bytes, claimed_age: float) -> None:
        """Also while there is a link: what set out before it must not be lost."""
        this_node, clock = self._this_node, self._this_node.clock

        def by_our_clock(sent_at: float) -> float:
            now = clock.now()
            return now - self.liveness.age(sent_at, claimed_age, now)

        def answer(envelope: Envelope) -> None:
            reply = self.codec.seal_parcel(envelope, clock.now())
            slot = secrets.token_hex(8)
            if isinstance(envelope, TransferStatus):  # Each says all that the last one did.
                slot = slot_for("t", envelope.id, envelope.says, envelope.reason)
            via.submit(Parcel(self._key, slot, KEEP_RECEIPTS, reply))

        with suppress(Malformed, Refused):  # Altered on the way. Its sender will send it again.
            envelope, card = self.codec.open_parcel(sealed, by_our_clock)
            if card:
                await self._hear_card(card)
            if isinstance(envelope, Verdicts) and self._latest:
                await self._latest.note_carried(via, envelope.receipts)
            # Statuses count only in a keepalive, which is proved fresh.
            if envelope is not None and not isinstance(envelope, Statuses):
                senders = self._attempt.senders if self._attempt else None
                await receiver.receive(this_node, self._key, [envelope], senders, answer, True)

    async def _hear_card(self, signed: bytes) -> None:
        store = self._this_node.store
        if (peer := peers.by_key(store.db, self._key)) and signed != peer.signed_card:
            with suppress(CannotStore):  # The next parcel brings it again.
                await store.run(partial(introductions.hear_card, card=Card.verify(signed)))

    def _choose(self) -> Carrier | None:
        """First those that have the peer connected. That may be a lie, so all get a turn."""
        likely, reaching = (
            self.keepalives.likely_carriers(),
            self._this_node.carriers.reaching(self._key),
        )
        choices = likely if likely and self.liveness.is_alive else likely + reaching
        if all(carrier in self._tried for carrier in choices):
            self._tried = []
        return next((carrier for carrier in choices if carrier not in self._tried), None)

    async def _use(self, carrier: Carrier) -> None:
        is_away = partial(self._is_away, carrier)
        attempt = Attempt(self._this_node, self._number, self._key, carrier, self.codec, is_away)
        self._attempt = self._latest = attempt
        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(attempt.run)
                tasks.start_soon(self._follow_carriers, carrier, tasks.cancel_scope)
                await attempt.until_stalled(partial(self._timeout, attempt))
                self._stalls = 1 if attempt.has_progressed else self._stalls + 1
                self._tried.append(carrier)
                tasks.cancel_scope.cancel()
        finally:
            self._attempt = None

    def _is_away(self, carrier: Carrier) -> bool:
        return not (self.liveness.is_alive or carrier.sees(self._key))

    def _timeout(self, attempt: Attempt) -> float:
        backoff = WHILE_AWAY if self._is_away(attempt.carrier) else WHILE_ONLINE
        return backoff.delay(1 if attempt.has_progressed else self._stalls + 1)

    def _expect_answer(self) -> None:
        """The peer is back, so an answer is due soon."""
        self._stalls = 0
        if self._attempt:
            self._attempt.shorten_wait(self._timeout(self._attempt))

    async def _follow_carriers(self, carrier: Carrier, scope: trio.CancelScope) -> None:
        """Ends the attempt when its carrier is gone, or the peer turns up at another."""
        carriers, earliest = self._this_node.carriers, trio.current_time() + SHORTEST_ATTEMPT
        before, seen = self.keepalives.likely_carriers(), carrier.sees(self._key)
        while carrier in carriers.reaching(self._key):
            likely, sees = self.keepalives.likely_carriers(), carrier.sees(self._key)
            if likely and likely != before and carrier not in likely:
                break
            if sees and not seen:
                self._expect_answer()
            before, seen = likely, sees
            await carriers.changed.wait()
        await trio.sleep_until(earliest)
        self._stalls, self._tried = 0, []
        scope.cancel()
