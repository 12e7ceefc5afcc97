"""Presence through carriers: our beats to one peer, and what its beats tell us."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio

from envelope.ports import NEVER, Transaction
from envelope.sealing import Seal
from envelope.status import OWN_STATUS
from mesh.carriers.carrier import Carrier
from mesh.carriers.liveness import BEAT_EVERY, Pulse
from mesh.peers import introductions, peers, presence
from mesh.peers.peers import NOTE_SEEN_EVERY, Peer
from mesh.this_node import ThisNode
from meshpost.errors import CannotStore, Malformed
from meshpost.protocol.codec import Fields

BEAT_GAP = 0.05  # Seconds between beats at least.

log = logging.getLogger(__name__)


class Heartbeat:
    def __init__(self, this_node: ThisNode, peer: Peer, seal: Seal, returned: Callable[[], None]):
        """`returned` is called when the peer comes online."""
        self._this_node, self._number, self._key, self._name = (
            this_node,
            peer.number,
            peer.key,
            peer.name,
        )
        self._seal, self._returned = seal, returned
        self._topic = f"beat {peer.number}"
        self._is_running = False
        self.pulse = Pulse()

    async def run(self) -> None:
        """What it learnt of the peer's agents outlasts it, for the link that takes over."""
        self._is_running = True
        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self._beat)
                await self._watch()
        finally:
            self._is_running = False
            self.pulse.stop()

    def hopeful(self) -> list[Carrier]:
        """The carriers that may have the peer connected."""
        reaching = self._this_node.carriers.reaching(self._key)
        return [carrier for carrier in reaching if carrier.sees(self._key) is not False]

    async def take(self, sealed: bytes) -> None:
        if not self._is_running:
            return
        with suppress(Malformed, CannotStore):
            beat, was_alive = self._seal.open(sealed), self.pulse.is_alive
            if beat.get("type", str) != "presence":
                return
            is_fresh = self.pulse.hear(beat, self._this_node.clock.now())
            if self.pulse.owes_beat:
                self._this_node.store.touch(self._topic)
            if is_fresh:
                if not was_alive:
                    log.info("%s is online, through a carrier", self._name)
                    self._returned()
                await self._this_node.store.run(partial(self._hear, beat))

    def _hear(self, beat: Fields, tx: Transaction) -> None:
        if self.pulse.is_alive and (peer := peers.by_key(tx.db, self._key)):
            self._this_node.presence.hear(tx, peer, beat)
            if abs(tx.now - (peer.last_seen or 0)) >= NOTE_SEEN_EVERY:
                peers.note_seen(tx, self._number, tx.now)
            if (card := beat.need("card", bytes)) != peer.signed_card:
                introductions.hear_card(tx, card)

    async def _beat(self) -> None:
        """Each has all our agents and goes by every carrier, so that a lost one does no harm."""
        this_node, revision = self._this_node, None

        def is_due(tx: Transaction) -> bool | None:
            changed = presence.news_for(tx.db, this_node.local_mail, self._key, revision)
            return True if changed or self.pulse.owes_beat else None

        while True:
            while not (carriers := self.hopeful()):
                await this_node.carriers.changed.wait()
            news = presence.news_for(this_node.store.db, this_node.local_mail, self._key, None)
            assert news is not None
            revision = news.revision
            beat = presence.to_wire(news) | self.pulse.beat(this_node.clock.now())
            sealed = self._seal.close(beat | {"card": this_node.card.signed})
            for carrier in carriers:
                carrier.whisper(self._key, sealed)
            await trio.sleep(BEAT_GAP)
            with this_node.clock.timeout_after(BEAT_EVERY):
                await this_node.store.until([OWN_STATUS, self._topic], is_due)

    async def _watch(self) -> None:
        this_node, before = self._this_node, self.hopeful()
        while True:
            changed, hopeful = this_node.carriers.changed, self.hopeful()
            if any(carrier not in before for carrier in hopeful):
                self.pulse.owes_beat = True
                this_node.store.touch(self._topic)
            before = hopeful
            if not hopeful or self.pulse.time_left(this_node.clock.now()) <= BEAT_GAP:
                await self._lose()
            wait = self.pulse.time_left(this_node.clock.now()) if hopeful else NEVER
            with this_node.clock.timeout_after(wait):
                await changed.wait()

    async def _lose(self) -> None:
        if (heard_at := self.pulse.heard_at) is not None:
            log.info("%s is offline", self._name)
            self.pulse.stop()
            self._this_node.presence.forget(self._number)
            with suppress(CannotStore):
                await self._this_node.store.run(
                    lambda tx: peers.note_seen(tx, self._number, heard_at)
                )
