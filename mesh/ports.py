"""The mesh's interfaces: to the node whose mail it carries, and to each carrier."""

from collections.abc import Callable, Mapping, Sequence
from sqlite3 import Connection
from typing import Protocol

import trio

from envelope.frames import Parcel
from envelope.letter import Letter, Receipt
from envelope.message import Message
from envelope.ports import Transaction
from envelope.status import StatusNews
from envelope.transfer import Chunk, Offer, TransferStatus
from mesh.peers.peers import Peer


class LocalMail(Protocol):
    def load(self, db: Connection, numbers: Sequence[int]) -> Mapping[int, Message]: ...

    def needs(self, message: Message) -> Sequence[str]:
        """The features, beyond the first release's, that its destination must have."""

    def take(self, tx: Transaction, peer: Peer, letters: Sequence[Letter]) -> list[Receipt]:
        """Store a peer's mail, and give a verdict on each letter."""

    def hear(self, tx: Transaction, peer: Peer, receipts: Sequence[Receipt]) -> None:
        """Act on a peer's verdicts, receipts and withdrawals."""

    def send_again(self, tx: Transaction, peer: Peer) -> int:
        """It has lost mail that it had acked. Returns how many messages were queued again."""

    def ask_for_news(self, tx: Transaction, peer: Peer) -> None:
        """This node has gone back, and may have forgotten what became of its mail to that peer."""

    def unpair(self, tx: Transaction, peer: Peer) -> None:
        """Remove a peer, and bounce what it was owed."""

    def tell_operator(self, tx: Transaction, text: str) -> None: ...

    def status_news(self, db: Connection, after: int | None) -> StatusNews | None:
        """What changed among our agents after a revision; everything when that is None."""


class LocalFiles(Protocol):
    def read(self, blob: str, offset: int, size: int) -> bytes: ...

    async def take(
        self,
        peer: Peer,
        envelope: Offer | Chunk,
        answer: Callable[[TransferStatus], None],
        wait: bool,
    ) -> None:
        """The answer may come later. With `wait`, all is on disk and answered when this returns."""


# Told None once a carrier has stored a parcel, or else why it has not.
OnStored = Callable[[str | None], None]


class Carrier(Protocol):
    """Takes sealed parcels to peers that have no link with us: a relay, or NATS.

    None is trusted. It may drop, repeat, reorder or alter anything, and its ack is not delivery.
    """

    @property
    def name(self) -> str:
        """The route, as `peers` and `trace` show it."""

    @property
    def file_room(self) -> int:
        """The bytes of files for one peer that it can keep, and still have room for mail."""

    def reaches(self, key: bytes) -> bool: ...

    def sees(self, key: bytes) -> bool | None:
        """Whether that node is connected to it now; None if it cannot tell."""

    def submit(self, parcel: Parcel, stored: OnStored | None = None) -> None:
        """Parcels leave in order. `stored` is never called if the carrier goes away first."""

    def send_keepalive(self, to: bytes, sealed: bytes) -> None:
        """Pass this on if that node is connected, and store nothing."""


class Inbound(Protocol):
    """Where a carrier brings what it has for this node. `origin` is only the carrier's claim."""

    async def take_parcel(self, via: Carrier, origin: bytes, sealed: bytes, age: float) -> None:
        """Once this returns the carrier may forget it. CannotStore means: bring it again."""

    async def take_keepalive(self, origin: bytes, sealed: bytes) -> None: ...

    async def answer(self, transport: trio.abc.Stream, host: str) -> None:
        """Take over a connection that another node has made."""
