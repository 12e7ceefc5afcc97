"""Presence through carriers: our keepalives to one peer, and what its own tell us."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from envelope.calls import CallStep
from envelope.card import Card
from envelope.envelopes import EnvelopeCodec, Keepalive, Statuses
from envelope.ports import NEVER, Transaction
from envelope.status import OWN_STATUS
from mesh.carriers.liveness import KEEPALIVE_EVERY, Liveness
from mesh.delivery import introductions
from mesh.peers import peers, presence
from mesh.peers.peers import NOTE_SEEN_EVERY, Peer
from mesh.ports import Carrier
from mesh.this_node import ThisNode
from meshpost.errors import CannotStore, Malformed

KEEPALIVE_GAP = 0.05  # Seconds between two at least.

log = logging.getLogger(__name__)


class KeepaliveExchange:
    def __init__(
        self, this_node: ThisNode, peer: Peer, codec: EnvelopeCodec, on_online: Callable[[], None]
    ) -> None:
        self._this_node, self._codec, self._on_online = this_node, codec, on_online
        self._number, self._key, self._name = peer.number, peer.key, peer.name
        self._topic = f"keepalive {peer.number}"
        self._is_running = False
        self.liveness = Liveness()

    async def run(self) -> None:
        """What it learnt of the peer's agents outlasts it, for the link that takes over."""
        self._is_running = True
        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self._send)
                await self._watch()
        finally:
            self._is_running = False
            self.liveness.reset()

    def likely_carriers(self) -> list[Carrier]:
        """Those that may have the peer connected."""
        reaching = self._this_node.carriers.reaching(self._key)
        return [carrier for carrier in reaching if carrier.sees(self._key) is not False]

    async def take(self, sealed: bytes) -> None:
        with suppress(Malformed, CannotStore):
            keepalive, was_alive = self._codec.open_keepalive(sealed), self.liveness.is_alive
            if isinstance(keepalive, CallStep):
                self._this_node.calls.take(self._key, keepalive)
            if not (isinstance(keepalive, Keepalive) and self._is_running):
                return
            is_fresh = self.liveness.hear(keepalive.stamp, self._this_node.clock.now())
            if self.liveness.owes_keepalive:
                self._this_node.store.touch(self._topic)
            if is_fresh:
                if keepalive.copied:
                    self._this_node.copies.note_peer(self._name)
                if not was_alive:
                    log.info("%s is online, through a carrier", self._name)
                    self._on_online()
                await self._this_node.store.run(partial(self._store, keepalive))

    def _store(self, keepalive: Keepalive, tx: Transaction) -> None:
        if self.liveness.is_alive and (peer := peers.by_key(tx.db, self._key)):
            self._this_node.presence.hear(tx, peer, keepalive.statuses)
            if abs(tx.now - (peer.last_seen or 0)) >= NOTE_SEEN_EVERY:
                peers.note_seen(tx, self._number, tx.now)
            if keepalive.card != peer.signed_card:
                introductions.hear_card(tx, Card.verify(keepalive.card))

    async def _send(self) -> None:
        """Each has all our agents and goes by every carrier, so that a lost one does no harm."""
        this_node, revision = self._this_node, None
        own_news = this_node.local_mail.status_news

        def is_due(tx: Transaction) -> bool | None:
            changed = presence.news_for(tx.db, own_news, self._key, revision)
            return True if changed or self.liveness.owes_keepalive else None

        while True:
            while not (carriers := self.likely_carriers()):
                await this_node.carriers.changed.wait()
            news = presence.news_for(this_node.store.db, own_news, self._key, None)
            assert news is not None
            revision, stamp = news.revision, self.liveness.stamp(this_node.clock.now())
            statuses, is_copied = Statuses(news.whole, news.agents), this_node.copies.is_copied
            keepalive = Keepalive(statuses, this_node.card.signed, stamp, is_copied)
            sealed = self._codec.seal_keepalive(keepalive)
            for carrier in carriers:
                carrier.send_keepalive(self._key, sealed)
            await trio.sleep(KEEPALIVE_GAP)
            with this_node.clock.timeout_after(KEEPALIVE_EVERY):
                await this_node.store.until([OWN_STATUS, self._topic], is_due)

    async def _watch(self) -> None:
        this_node, before = self._this_node, self.likely_carriers()
        while True:
            changed, likely = this_node.carriers.changed, self.likely_carriers()
            if any(carrier not in before for carrier in likely):
                self.liveness.owes_keepalive = True
                this_node.store.touch(self._topic)
            before = likely
            if not likely or self.liveness.time_left(this_node.clock.now()) <= KEEPALIVE_GAP:
                await self._note_offline()
            wait = self.liveness.time_left(this_node.clock.now()) if likely else NEVER
            with this_node.clock.timeout_after(wait):
                await changed.wait()

    async def _note_offline(self) -> None:
        if (heard_at := self.liveness.heard_at) is not None:
            log.info("%s is offline", self._name)
            self.liveness.reset()
            self._this_node.presence.forget(self._number)
            with suppress(CannotStore):
                await self._this_node.store.run(
                    lambda tx: peers.note_seen(tx, self._number, heard_at)
                )
