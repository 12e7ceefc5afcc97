"""What a relay keeps for its peers. It cannot open any of it."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import NEVER, Transaction

STORED = "parcels"  # Topic.
MAIL_SLOT, URGENT_SLOT = "m", "u"  # Each with a number. An urgent parcel starts with a P0.
RECEIPTS_SLOT = "receipts"  # Passed on first, so that a withdrawal overtakes its message.
# Slots that start so keep their own order, and all others pass them: offers, chunks, and the
# letters that must follow those.
FILES_SLOT, CHUNK_SLOT = "x", "xc"


class SpooledParcel(NamedTuple):
    number: int
    origin: bytes
    stored_at: float
    sealed: bytes


def slot_for(kind: str, *contents: object) -> str:
    """The same for the same contents, and of no meaning to a carrier."""
    return kind + hashlib.sha256(repr(contents).encode()).hexdigest()[:24]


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
    """Of chunks if that slot is a chunk's, and else of all but chunks."""
    is_chunk = f"slot GLOB '{CHUNK_SLOT}*'"
    count, size = db.execute(
        f"""SELECT count(*), total(size) FROM parcels
            WHERE origin = ? AND destination = ? AND slot != ? AND ({is_chunk}) = ?""",
        (origin, destination, but_slot, but_slot.startswith(CHUNK_SLOT)),
    ).fetchone()
    return count, int(size)


def totals(db: Connection) -> tuple[int, int]:
    count, size = db.execute("SELECT count(*), total(size) FROM parcels").fetchone()
    return count, int(size)


def waiting(db: Connection, destination: int, after: int, slots: str) -> Iterator[SpooledParcel]:
    """Those whose slot matches a glob. A bare parameter would be planned again at each use."""
    rows = db.execute(
        """SELECT parcels.number, key, stored_at, sealed
           FROM parcels JOIN peers ON peers.number = origin
           WHERE destination = ? AND parcels.number > ? AND slot GLOB ? || ''
           ORDER BY parcels.number""",
        (destination, after, slots),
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
