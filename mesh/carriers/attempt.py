"""One round of a detour: all that a peer is owed goes to one carrier, until something stalls."""

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import trio

from envelope.ports import NEVER, Timeout
from envelope.receipt import LATER, Receipt
from mesh.carriers.carrier import Carrier, Parcel
from mesh.carriers.spool import RECEIPTS_SLOT
from mesh.delivery import outbox
from mesh.delivery.transmitter import Transmitter
from mesh.delivery.window import DETOUR_WINDOW, Window
from mesh.this_node import ThisNode
from meshpost.protocol.lifecycle import State
from meshpost.units import DAY, KIB

UNSTORED = 2  # Parcels that the carrier has yet to answer for.
CARRIER_TIMEOUT = 60  # Seconds for that answer.
SLOW_LINK = 64 * KIB  # Bytes a second. A large parcel is given the time to pass at this speed.
KEEP_NEWS = 30 * DAY  # How long a carrier should keep receipts and verdicts.


class Round:
    def __init__(
        self,
        this_node: ThisNode,
        peer: int,
        key: bytes,
        carrier: Carrier,
        seal: Callable[[Any], bytes],
        is_away: Callable[[], bool],
    ) -> None:
        self._this_node, self._peer, self._key, self._seal = this_node, peer, key, seal
        self.carrier = carrier
        self.refused = False  # The carrier answered `later`.
        self.has_progressed = False
        self._slots = itertools.count()
        self._unstored = self._stored_count = self._largest = 0
        self._due = NEVER
        self._wait: Timeout | None = None
        self._news: list[tuple[int, Receipt]] = []
        self._stirred = trio.Event()
        window = Window(*DETOUR_WINDOW)
        self.transmitter = Transmitter(
            this_node.store, this_node.local_mail, peer, self._post, window, self._room, is_away
        )

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self.transmitter.run)
            while True:
                while not self._news:
                    await self._stirred.wait()
                news, self._news = self._news, []
                record = partial(outbox.record, peer=self._peer, news=news, via=self.carrier.name)
                await self._this_node.store.insist(record)

    async def stall(self, allowed: Callable[[], float]) -> None:
        """Returns once the carrier has failed us, or the peer for `allowed()` seconds."""
        while True:
            while not (self.transmitter.oldest_unanswered() or self.refused or self._unstored):
                await self._stirred.wait()
            before, handed = (
                self.transmitter.oldest_unanswered(),
                self._stored_count + self._unstored,
            )
            with trio.move_on_after(CARRIER_TIMEOUT + self._transit) as silence:
                while self._stored_count < handed:
                    await self._stirred.wait()
            if silence.cancelled_caught:
                return
            clock, wait = self._this_node.clock, allowed() + self._transit
            self._due = clock.now() + wait
            with clock.timeout_after(wait) as self._wait:
                await trio.sleep_forever()
            self._wait = None
            if before & self.transmitter.oldest_unanswered():
                return
            self.has_progressed |= bool(before)
            if self.refused:
                return

    def hurry(self, timeout: float) -> None:
        """It can only shorten the wait, so no carrier can put a stall off for ever."""
        if self._wait:
            self._due = min(self._due, self._this_node.clock.now() + timeout + self._transit)
            self._wait.aim(self._due)

    @property
    def _transit(self) -> float:
        return self._largest / SLOW_LINK

    async def _room(self) -> None:
        while self.refused or self._unstored >= UNSTORED:
            await self._stirred.wait()

    def _post(self, contents: Mapping[str, Any]) -> None:
        letters = contents.get("letters", [])
        slot = f"m{next(self._slots)}" if letters else RECEIPTS_SLOT
        keep = max((letter["ttl"] for letter in letters), default=KEEP_NEWS)
        self._unstored += 1
        self._stir()
        numbers = self.transmitter.numbers_in_flight(letter["id"] for letter in letters)
        parcel = Parcel(self._key, slot, keep, self._seal(contents))
        self._largest = max(self._largest, len(parcel.sealed))
        self.carrier.hand(parcel, partial(self._stored, numbers))

    def _stored(self, numbers: Mapping[str, int], why_not: str | None) -> None:
        self._unstored, self._stored_count = self._unstored - 1, self._stored_count + 1
        self.refused |= why_not is not None
        says = LATER if why_not else State.RELAYED.value
        self._news += [(number, Receipt(each, says, why_not)) for each, number in numbers.items()]
        self._stir()

    def _stir(self) -> None:
        self._stirred.set()
        self._stirred = trio.Event()
