"""Receipts and statements that a peer has yet to confirm: as durable as mail, and batched.

A run of receipts that say the same is one row, with a space between their ids.
"""

from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from sqlite3 import Connection

from envelope.envelopes import MAX_ITEMS, Receipts
from envelope.letter import Receipt
from envelope.ports import Transaction
from mesh.delivery.outbox import peer_topic

MAX_UNCONFIRMED = 200_000  # Rows. Past this, a peer's withdrawals are no longer answered.


def add(tx: Transaction, peer: int, receipts: Iterable[tuple[str, str, str | None]]) -> None:
    rows = []
    for news, run in groupby(receipts, itemgetter(1, 2)):
        ids = [message_id for message_id, _, _ in run]
        starts = range(0, len(ids), MAX_ITEMS)
        rows += [(peer, " ".join(ids[at : at + MAX_ITEMS]), *news) for at in starts]
    tx.insert_rows("receipts (peer, id, says, reason)", rows)
    tx.touch(peer_topic(peer))


def add_statement(tx: Transaction, peer: int, statement: bytes) -> None:
    tx.db.execute("INSERT INTO receipts (peer, statement) VALUES (?, ?)", (peer, statement))
    tx.touch(peer_topic(peer))


def oldest(db: Connection, peer: int, after: int = 0) -> Receipts | None:
    """As many whole rows as fit in one envelope."""
    receipts: list[Receipt] = []
    statements, last = [], None
    for number, joined, says, reason, statement in db.execute(
        """SELECT number, id, says, reason, statement FROM receipts WHERE peer = ? AND number > ?
           ORDER BY number LIMIT ?""",
        (peer, after, MAX_ITEMS),
    ):
        ids = joined.split() if joined else ()
        if len(receipts) + len(ids) > MAX_ITEMS:
            break
        receipts += [Receipt(each, says, reason) for each in ids]
        statements += [statement] if statement else []
        last = number
    return Receipts(receipts, statements, last) if last else None


def is_piling_up(db: Connection, peer: int) -> bool:
    query = "SELECT 1 FROM receipts WHERE peer = ? LIMIT 1 OFFSET ?"
    return db.execute(query, (peer, MAX_UNCONFIRMED)).fetchone() is not None


def confirm(tx: Transaction, peer: int, last: int) -> None:
    tx.db.execute("DELETE FROM receipts WHERE peer = ? AND number <= ?", (peer, last))
