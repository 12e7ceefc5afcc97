"""The node's mail as the other two packages use it: the mesh's mailroom, the scheduler's post."""

from collections.abc import Callable, Mapping, Sequence
from sqlite3 import Connection

from envelope.draft import Draft
from envelope.lifecycle import State
from envelope.limits import Limits
from envelope.message import Message
from envelope.ports import Transaction
from envelope.receipt import Receipt
from envelope.status import StatusNews
from mesh import peers
from mesh.mailroom import Letter
from mesh.peers import Peer
from node.mail import delivery, intake, mailbox, messages, sending
from node.mail.desk import Desk
from scheduler import agents
from scheduler.ports import Sighting


class PostOffice:
    def __init__(self, desk: Desk, sight: Callable[[Peer, str], Sighting | None]) -> None:
        self._desk, self._sight = desk, sight

    def load(self, db: Connection, numbers: Sequence[int]) -> Mapping[int, Message]:
        return messages.load(db, numbers)

    # mesh.mailroom.Mailroom

    def take(self, tx: Transaction, peer: Peer, letters: Sequence[Letter]) -> list[Receipt]:
        return intake.take(tx, self._desk, peer, letters)

    def hear(self, tx: Transaction, peer: Peer, receipts: Sequence[Receipt]) -> None:
        intake.hear(tx, self._desk, peer, receipts)

    def status_news(self, db: Connection, after: int | None) -> StatusNews | None:
        return agents.news(db, after)

    # scheduler.ports.Post

    @property
    def name(self) -> str:
        return self._desk.name

    @property
    def limits(self) -> Limits:
        return self._desk.limits

    def notify(self, tx: Transaction, draft: Draft) -> str:
        return sending.notify(tx, self._desk, draft)

    def mark_read(self, tx: Transaction, numbers: Sequence[int]) -> None:
        delivery.settle(tx, self._desk, numbers, State.READ)

    def mark_failed(self, tx: Transaction, numbers: Sequence[int], reason: str) -> None:
        delivery.settle(tx, self._desk, numbers, State.FAILED, reason)

    def tell_of_attempt(self, tx: Transaction, numbers: Sequence[int], reason: str) -> None:
        items = [item._replace(reason=reason) for item in mailbox.items(tx.db, numbers)]
        for item in items:
            tx.log("message.attempt_failed", item.message, reason=reason)
        delivery.tell_senders(tx, self._desk, items)

    def sight(self, db: Connection, node: str, agent: str) -> Sighting | None:
        peer = peers.by_name(db, node)
        return self._sight(peer, agent) if peer else None
