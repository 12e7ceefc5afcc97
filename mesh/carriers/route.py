"""The way to one peer through carriers, for as long as it has no link with us."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from envelope.backoff import Backoff
from envelope.sealing import Seal
from mesh.carriers.attempt import KEEP_NEWS, Round
from mesh.carriers.carrier import Carrier, Parcel
from mesh.carriers.keepalive import Heartbeat
from mesh.delivery import receiver
from mesh.peers.peers import Peer
from mesh.this_node import ThisNode
from meshpost.errors import Malformed, Refused
from meshpost.units import HOUR, MINUTE

# How long the peer may leave something unanswered before it is all sent again.
WHILE_ONLINE = Backoff(first=2, factor=2, cap=MINUTE)
WHILE_AWAY = Backoff(first=MINUTE, factor=4, cap=6 * HOUR)
SHORTEST_ROUND = 0.25  # Seconds, so that a carrier that comes and goes cannot make us spin.


class Detour:
    def __init__(self, this_node: ThisNode, peer: Peer) -> None:
        self._this_node, self._number, self._key = this_node, peer.number, peer.key
        self._box = Seal(this_node.keys, peer.card)
        self._round: Round | None = None
        self._stalls = 0
        self._tried: list[Carrier] = []  # Each stalled, and now the others have their turn.
        self.heartbeat = Heartbeat(this_node, peer, self._box, self._hurry)
        self.pulse = self.heartbeat.pulse

    @property
    def carrier(self) -> Carrier | None:
        return self._round.carrier if self._round else None

    async def run(self) -> None:
        """Cancel it when there is a link."""
        self._stalls, self._tried = 0, []
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self.heartbeat.run)
            while True:
                if carrier := self._choose():
                    await self._use(carrier)
                else:
                    await self._this_node.carriers.changed.wait()

    async def take_parcel(self, via: Carrier, sealed: bytes, age: float) -> None:
        """Also while there is a link: what set out before it must not be lost."""

        def answer(contents: Mapping[str, Any]) -> None:
            via.hand(Parcel(self._key, secrets.token_hex(8), KEEP_NEWS, self._seal(contents)))

        with suppress(Malformed, Refused):  # Altered on the way. Its sender will send it again.
            envelope = self._box.open(sealed)
            age = self.pulse.age(envelope.need("sentAt", float), age, self._this_node.clock.now())
            transmitter = self._round.transmitter if self._round else None
            if envelope.get("type", str) != "presence":
                await receiver.receive(
                    self._this_node, self._key, [envelope], transmitter, answer, age
                )

    def _choose(self) -> Carrier | None:
        """First those that have the peer connected. That may be a lie, so all get a turn."""
        hopeful, reaching = self.heartbeat.hopeful(), self._this_node.carriers.reaching(self._key)
        choices = hopeful if hopeful and self.pulse.is_alive else hopeful + reaching
        if all(carrier in self._tried for carrier in choices):
            self._tried = []
        return next((carrier for carrier in choices if carrier not in self._tried), None)

    async def _use(self, carrier: Carrier) -> None:
        is_away = partial(self._is_away, carrier)
        current = Round(self._this_node, self._number, self._key, carrier, self._seal, is_away)
        self._round = current
        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(current.run)
                tasks.start_soon(self._follow_carriers, carrier, tasks.cancel_scope)
                await current.stall(partial(self._timeout, current))
                self._stalls = 1 if current.has_progressed else self._stalls + 1
                self._tried.append(carrier)
                tasks.cancel_scope.cancel()
        finally:
            self._round = None

    def _is_away(self, carrier: Carrier) -> bool:
        return not (self.pulse.is_alive or carrier.sees(self._key))

    def _timeout(self, current: Round) -> float:
        backoff = WHILE_AWAY if self._is_away(current.carrier) else WHILE_ONLINE
        return backoff.delay(1 if current.has_progressed else self._stalls + 1)

    def _hurry(self) -> None:
        """The peer is back, so an answer is due soon."""
        self._stalls = 0
        if self._round:
            self._round.hurry(self._timeout(self._round))

    async def _follow_carriers(self, carrier: Carrier, this_round: trio.CancelScope) -> None:
        """Ends the round when its carrier is gone, or the peer turns up at another."""
        carriers, earliest = self._this_node.carriers, trio.current_time() + SHORTEST_ROUND
        before, seen = self.heartbeat.hopeful(), carrier.sees(self._key)
        while carrier in carriers.reaching(self._key):
            hopeful, sees = self.heartbeat.hopeful(), carrier.sees(self._key)
            if hopeful and hopeful != before and carrier not in hopeful:
                break
            if sees and not seen:
                self._hurry()
            before, seen = hopeful, sees
            await carriers.changed.wait()
        await trio.sleep_until(earliest)
        self._stalls, self._tried = 0, []
        this_round.cancel()

    def _seal(self, contents: Mapping[str, Any]) -> bytes:
        return self._box.close({**contents, "sentAt": self._this_node.clock.now()})
