"""A carrier takes sealed parcels to peers that have no link with us: a relay, or NATS.

No carrier is trusted. It may drop, repeat, reorder or alter anything, and its ack is not delivery.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import trio


class Parcel(NamedTuple):
    to: bytes  # The destination's key.
    # Up to 32 letters and digits. A parcel replaces the one that its origin left in the same slot
    # for the same destination, so that sending everything again piles nothing up.
    slot: str
    keep: float  # Seconds after which it is of no use.
    sealed: bytes


# Told None once the carrier has stored a parcel, or else why it has not.
Stored = Callable[[str | None], None]


class Carrier(Protocol):
    @property
    def name(self) -> str:
        """The route, as `peers` and `trace` show it."""

    def reaches(self, key: bytes) -> bool: ...

    def sees(self, key: bytes) -> bool | None:
        """Whether that node is connected to it now; None if it cannot tell."""

    def hand(self, parcel: Parcel, stored: Stored | None = None) -> None:
        """Parcels leave in order. `stored` is never called if the carrier goes away first."""

    def whisper(self, to: bytes, sealed: bytes) -> None:
        """Pass this on if that node is connected, and store nothing."""


class Addressee(Protocol):
    """Where a carrier brings what it has for this node. `origin` is only the carrier's claim."""

    async def take_parcel(self, via: Carrier, origin: bytes, sealed: bytes, age: float) -> None:
        """Once this returns the carrier may forget it. CannotStore means: bring it again."""

    async def take_whisper(self, via: Carrier, origin: bytes, sealed: bytes) -> None: ...


class Carriers:
    """Those that this node is connected to now."""

    def __init__(self) -> None:
        self._connected: list[Carrier] = []
        self.changed = trio.Event()

    def reaching(self, key: bytes) -> list[Carrier]:
        return [carrier for carrier in self._connected if carrier.reaches(key)]

    @contextmanager
    def connected(self, carrier: Carrier) -> Iterator[None]:
        """Use a new carrier object for each connection, so that all that is owed is sent again."""
        self._connected.append(carrier)
        self.note_change()
        try:
            yield
        finally:
            self._connected.remove(carrier)
            self.note_change()

    def note_change(self) -> None:
        """Call this when a carrier's `reaches` or `sees` would answer differently."""
        self.changed.set()
        self.changed = trio.Event()
