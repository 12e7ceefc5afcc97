"""One round of a detour: all that a peer is owed goes to one carrier, until something stalls."""

import itertools
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import trio

from envelope.lifecycle import State
from envelope.receipt import LATER, Receipt
from envelope.units import DAY
from mesh import outbox
from mesh.carrier import Carrier, Parcel
from mesh.courier import Courier
from mesh.office import Office
from mesh.window import DETOUR_WINDOW, Window

UNSTORED = 2  # Parcels that the carrier has yet to answer for.
CARRIER_PATIENCE = 60  # Seconds for that answer.
KEEP_NEWS = 30 * DAY  # How long a carrier should keep receipts and verdicts.


class Round:
    def __init__(
        self, office: Office, peer: int, key: bytes, carrier: Carrier, seal: Callable[[Any], bytes]
    ) -> None:
        self._office, self._peer, self._key, self._seal = office, peer, key, seal
        self.carrier = carrier
        self.refused = False  # The carrier answered `later`.
        self.has_progressed = False
        self._slots = itertools.count()
        self._unstored = self._stored_count = 0
        self._news: list[tuple[int, Receipt]] = []
        self._stirred = trio.Event()
        window = Window(*DETOUR_WINDOW)
        self.courier = Courier(office.store, office.mailroom, peer, self._post, window, self._room)

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self.courier.run)
            while True:
                while not self._news:
                    await self._stirred.wait()
                news, self._news = self._news, []
                record = partial(outbox.record, peer=self._peer, news=news, via=self.carrier.name)
                await self._office.store.insist(record)

    async def stall(self, patience: Callable[[], float]) -> None:
        """Returns once the same thing has awaited the peer's answer for `patience()` seconds."""
        while True:
            while not (before := self.courier.oldest_unanswered()):
                await self._stirred.wait()
            with trio.move_on_after(CARRIER_PATIENCE):
                handed = self._stored_count + self._unstored
                while self._stored_count < handed:
                    await self._stirred.wait()
            with self._office.clock.timeout_after(patience()):
                await trio.sleep_forever()
            if self.refused or before & self.courier.oldest_unanswered():
                return
            self.has_progressed = True

    async def _room(self) -> None:
        while self.refused or self._unstored >= UNSTORED:
            await self._stirred.wait()

    def _post(self, contents: Mapping[str, Any]) -> None:
        letters = contents.get("letters", [])
        slot = f"m{next(self._slots)}" if letters else "receipts"
        keep = max((letter["ttl"] for letter in letters), default=KEEP_NEWS)
        self._unstored += 1
        self._stir()
        numbers = self.courier.numbers_in_flight(letter["id"] for letter in letters)
        parcel = Parcel(self._key, slot, keep, self._seal(contents))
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
