"""The way to one peer through carriers, for as long as it has no link with us."""

import logging
import math
import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from envelope.backoff import Backoff
from envelope.codec import Fields
from envelope.errors import CannotStore, Malformed, Refused
from envelope.ports import Transaction
from envelope.sealing import Seal
from envelope.status import OWN_STATUS
from envelope.units import HOUR, MINUTE
from mesh import conversation, introductions, peers, presence
from mesh.carrier import Carrier, Parcel
from mesh.office import Office
from mesh.peers import Peer
from mesh.pulse import BEAT_EVERY, Pulse
from mesh.round import KEEP_NEWS, Round

# How long the peer may leave something unanswered before it is all sent again.
WHILE_ONLINE = Backoff(first=2, factor=2, cap=MINUTE)
WHILE_AWAY = Backoff(first=MINUTE, factor=4, cap=HOUR)
# A carrier says how long it had a parcel, and may lie. The sender's clock is believed beyond this.
CLOCK_TOLERANCE = 10 * MINUTE
BEAT_GAP = 0.05  # Seconds between beats at least.

log = logging.getLogger(__name__)


class Detour:
    def __init__(self, office: Office, peer: Peer) -> None:
        self._office, self._number, self._key, self._name = office, peer.number, peer.key, peer.name
        self._box = Seal(office.keys, peer.card)
        self._round: Round | None = None
        self._stalls = self._turn = 0
        self._wait = trio.CancelScope()
        self._sent_at = 0.0
        self.pulse = Pulse()

    @property
    def carrier(self) -> Carrier | None:
        return self._round.carrier if self._round else None

    async def run(self) -> None:
        """Cancel it when there is a link."""
        try:
            while True:
                if carrier := self._choose():
                    await self._use(carrier)
                else:
                    self._lose_pulse()
                    await self._office.carriers.changed.wait()
        finally:
            self.pulse.stop()

    async def take_parcel(self, via: Carrier, sealed: bytes, age: float) -> None:
        """Also while there is a link: what set out before it must not be lost."""

        def answer(contents: Mapping[str, Any]) -> None:
            via.hand(Parcel(self._key, secrets.token_hex(8), KEEP_NEWS, self._seal(contents)))

        with suppress(Malformed, Refused):  # Altered on the way. Its sender will send it again.
            envelope = self._box.open(sealed)
            since_sent = self._office.clock.now() - envelope.need("sentAt", float)
            age = max(age, since_sent - CLOCK_TOLERANCE, 0)
            courier = self._round.courier if self._round else None
            if envelope.get("type", str) != "presence":
                await conversation.receive(
                    self._office, self._key, [envelope], courier, answer, age
                )

    async def take_whisper(self, sealed: bytes) -> None:
        office = self._office
        if self._round is None:
            return
        with suppress(Malformed, CannotStore):
            beat, was_alive = self._box.open(sealed), self.pulse.is_alive
            if beat.get("type", str) != "presence":
                return
            if self.pulse.hear(beat, office.clock.now()):
                await office.store.run(partial(self._hear, beat))
                if not was_alive:
                    log.info("%s is online, through a carrier", self._name)
                    self._hurry()
            if self.pulse.owes_beat:
                office.store.touch(self._beat_topic)

    def _hear(self, beat: Fields, tx: Transaction) -> None:
        if self._round and (peer := peers.by_key(tx.db, self._key)):
            self._office.presence.hear(tx, peer, beat)
            if (card := beat.need("card", bytes)) != peer.signed_card:
                introductions.hear_card(tx, card)

    def _choose(self) -> Carrier | None:
        """One that has the peer connected, if any has; after a stall, the next of them."""
        reaching = self._office.carriers.reaching(self._key)
        best = [each for each in reaching if each.sees(self._key) is not False] or reaching
        return best[self._turn % len(best)] if best else None

    async def _use(self, carrier: Carrier) -> None:
        self._round = current = Round(self._office, self._number, self._key, carrier, self._seal)
        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(current.run)
                tasks.start_soon(self._beat, carrier)
                tasks.start_soon(self._follow_carriers, carrier, tasks.cancel_scope)
                while True:
                    with trio.CancelScope() as self._wait:
                        await current.stall(partial(self._patience, current))
                        break
                self._stalls = 1 if current.has_progressed else self._stalls + 1
                self._turn += 1
                tasks.cancel_scope.cancel()
        finally:
            self._round = None

    def _patience(self, current: Round) -> float:
        expected = self.pulse.is_alive or current.carrier.sees(self._key) or current.refused
        stalls = 0 if current.has_progressed else self._stalls
        return (WHILE_ONLINE if expected else WHILE_AWAY).delay(stalls + 1)

    def _hurry(self) -> None:
        """The peer is back, so an answer is due soon."""
        self._stalls = 0
        self._wait.cancel()

    async def _follow_carriers(self, carrier: Carrier, this_round: trio.CancelScope) -> None:
        seen = None
        while self._choose() is carrier:
            if (sees := carrier.sees(self._key)) is False:
                self._lose_pulse()
            elif sees and not seen:
                self._hurry()
                self.pulse.owes_beat = True
                self._office.store.touch(self._beat_topic)
            seen = sees
            await self._office.carriers.changed.wait()
        this_round.cancel()

    async def _beat(self, carrier: Carrier) -> None:
        """Each beat has all our agents, so that a lost one is made good by the next."""
        office, revision = self._office, None

        def is_due(tx: Transaction) -> bool | None:
            changed = presence.news_for(tx.db, office.mailroom, self._key, revision)
            return True if changed or self.pulse.owes_beat else None

        while True:
            if self.pulse.is_overdue(office.clock.now()):
                self._lose_pulse()
            news = presence.news_for(office.store.db, office.mailroom, self._key, None)
            assert news is not None
            revision = news.revision
            beat = presence.to_wire(news) | self.pulse.beat() | {"card": office.card.signed}
            if carrier.sees(self._key) is not False:
                carrier.whisper(self._key, self._seal(beat))
            await trio.sleep(BEAT_GAP)
            with office.clock.timeout_after(BEAT_EVERY):
                await office.store.until([OWN_STATUS, self._beat_topic], is_due)

    @property
    def _beat_topic(self) -> str:
        return f"beat {self._number}"

    def _lose_pulse(self) -> None:
        if self.pulse.is_alive:
            log.info("%s is offline", self._name)
            self.pulse.stop()
            self._office.presence.forget(self._number)

    def _seal(self, contents: Mapping[str, Any]) -> bytes:
        now = self._office.clock.now()
        # Two beats never share a time, or the second would be taken for a replay.
        self._sent_at = (
            math.nextafter(self._sent_at, math.inf) if 0 <= self._sent_at - now < 1 else now
        )
        return self._box.close({**contents, "sentAt": self._sent_at})
