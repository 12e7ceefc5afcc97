"""What a relay keeps for its peers. It cannot open any of it."""

import json
from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import NEVER, Transaction

STORED = "parcels"  # Topic.
MAIL_SLOT, URGENT_SLOT = "m", "u"  # Each with a number. An urgent parcel starts with a P0.
RECEIPTS_SLOT = "receipts"  # Passed on first, so that a withdrawal overtakes its message.


class SpooledParcel(NamedTuple):
    number: int
    origin: bytes
    stored_at: float
    sealed: bytes


def topic(destination: int) -> str:
    return f"parcels {destination}"


def put(
    tx: Transaction, origin: int, destination: int, slot: str, keep: float, sealed: bytes
) -> None:
    tx.db.execute(
        "INSERT OR REPLACE INTO parcels VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
        (origin, destination, slot, len(sealed), tx.now, tx.now + keep, sealed),
    )
    tx.touch(topic(destination))
    tx.touch(STORED)


def usage(db: Connection, origin: int, destination: int, but_slot: str) -> tuple[int, int]:
    count, size = db.execute(
        """SELECT count(*), total(size) FROM parcels
           WHERE origin = ? AND destination = ? AND slot != ?""",
        (origin, destination, but_slot),
    ).fetchone()
    return count, int(size)


def totals(db: Connection) -> tuple[int, int]:
    count, size = db.execute("SELECT count(*), total(size) FROM parcels").fetchone()
    return count, int(size)


def waiting(
    db: Connection, destination: int, after: int, slot: str | None
) -> Iterator[SpooledParcel]:
    """Those in one slot, or in any."""
    rows = db.execute(
        """SELECT parcels.number, key, stored_at, sealed
           FROM parcels JOIN peers ON peers.number = origin
           WHERE destination = ? AND parcels.number > ? AND coalesce(slot = ?, 1)
           ORDER BY parcels.number""",
        (destination, after, slot),
    )
    return map(SpooledParcel._make, rows)


def drop(tx: Transaction, destination: int, numbers: Sequence[int]) -> None:
    tx.db.execute(
        """DELETE FROM parcels
           WHERE number IN (SELECT value FROM json_each(?)) AND +destination = ?""",
        (json.dumps(numbers), destination),
    )


def expire(tx: Transaction) -> float:
    """Nobody need be told: the sender still has its copy, and its own deadline."""
    tx.db.execute("DELETE FROM parcels WHERE expires_at <= ?", (tx.now,))
    (first,) = tx.db.execute("SELECT min(expires_at) FROM parcels").fetchone()
    return NEVER if first is None else float(first)
