"""The front of what a peer is owed. While it stays the same, nothing is getting through."""

from sqlite3 import Connection
from typing import NamedTuple

from envelope.priority import PRIORITIES


class Front(NamedTuple):
    """The oldest unacked message of one priority."""

    message: int
    priority: int
    recipient: str
    size: int
    reason: str | None  # Why it was put off.
    files: int | None  # Their bytes.


def fronts(db: Connection, peer: int) -> list[Front]:
    """The most urgent first. It costs one step of an index for each priority."""
    query = """SELECT message, priority, recipient, size, reason, files
               FROM outbox INDEXED BY outbox_unacked
               WHERE state IN ('queued', 'relayed') AND peer = ? AND priority = ?
               ORDER BY message LIMIT 1"""
    return [Front(*row) for each in PRIORITIES for row in db.execute(query, (peer, int(each)))]


def files_acked(db: Connection, peer: int) -> int:
    """A number that changes whenever the peer acks more of any message's files."""
    query = "SELECT acked FROM transfers WHERE peer = ? AND acked != x'' ORDER BY message"
    return hash(tuple(db.execute(query, (peer,))))


def first_receipt(db: Connection, peer: int) -> int | None:
    query = "SELECT min(number) FROM receipts WHERE peer = ?"
    first: int | None = db.execute(query, (peer,)).fetchone()[0]
    return first
