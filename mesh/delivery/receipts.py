"""Receipts and statements that a peer has yet to confirm: as durable as mail, and batched."""

from collections.abc import Iterable
from sqlite3 import Connection

from envelope.envelopes import MAX_ITEMS, Receipts
from envelope.letter import Receipt
from envelope.ports import Transaction
from mesh.delivery.outbox import peer_topic

MAX_UNCONFIRMED = 200_000  # Past this, a peer's withdrawals are no longer answered.


def add(tx: Transaction, peer: int, receipts: Iterable[Receipt]) -> None:
    tx.insert_rows("receipts (peer, id, says, reason)", [(peer, *each) for each in receipts])
    tx.touch(peer_topic(peer))


def add_statement(tx: Transaction, peer: int, statement: bytes) -> None:
    tx.db.execute("INSERT INTO receipts (peer, statement) VALUES (?, ?)", (peer, statement))
    tx.touch(peer_topic(peer))


def oldest(db: Connection, peer: int, after: int = 0) -> Receipts | None:
    rows = db.execute(
        """SELECT number, id, says, reason, statement FROM receipts WHERE peer = ? AND number > ?
           ORDER BY number LIMIT ?""",
        (peer, after, MAX_ITEMS),
    ).fetchall()
    receipts = [Receipt(*row[1:4]) for row in rows if row[4] is None]
    return Receipts(receipts, [row[4] for row in rows if row[4]], rows[-1][0]) if rows else None


def is_piling_up(db: Connection, peer: int) -> bool:
    query = "SELECT 1 FROM receipts WHERE peer = ? LIMIT 1 OFFSET ?"
    return db.execute(query, (peer, MAX_UNCONFIRMED)).fetchone() is not None


def confirm(tx: Transaction, peer: int, last: int) -> None:
    tx.db.execute("DELETE FROM receipts WHERE peer = ? AND number <= ?", (peer, last))
