"""What the mesh needs from the node whose mail it carries."""

from collections.abc import Mapping, Sequence
from sqlite3 import Connection
from typing import NamedTuple, Protocol

from envelope.message import Message
from envelope.ports import Transaction
from envelope.receipt import Receipt
from envelope.status import StatusNews
from mesh.peers.peers import Peer


class Letter(NamedTuple):
    message: Message
    # The message before it with the same sender, recipient and priority, if that was still
    # unacked. It must be stored first: this keeps order through any loss, delay or `later`.
    after: str | None = None
    needs: Sequence[str] = ()  # Features without which it must be refused.
    ignored: Sequence[str] = ()  # The names of its fields that this release does not know.


class LocalMail(Protocol):
    def load(self, db: Connection, numbers: Sequence[int]) -> Mapping[int, Message]: ...

    def needs(self, message: Message) -> Sequence[str]:
        """The features, beyond the first release's, that its destination must have."""

    def take(self, tx: Transaction, peer: Peer, letters: Sequence[Letter]) -> list[Receipt]:
        """Store a peer's mail, and give a verdict on each letter."""

    def hear(self, tx: Transaction, peer: Peer, receipts: Sequence[Receipt]) -> None:
        """Act on a peer's verdicts, receipts and withdrawals."""

    def unpair(self, tx: Transaction, peer: Peer) -> None:
        """Remove a peer, and bounce what it was owed."""

    def tell_operator(self, tx: Transaction, text: str) -> None: ...

    def status_news(self, db: Connection, after: int | None) -> StatusNews | None:
        """What changed among our agents after a revision; everything when that is None."""
