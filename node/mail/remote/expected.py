"""The notices that this node has asked another for, which a standing of `hold` lets through."""

from sqlite3 import Connection

from envelope.ports import NEVER, Transaction
from mesh.delivery.outbox import EXPIRY
from meshpost.units import DAY, HOUR

UNNAMED = 7 * DAY  # For which any notice is expected, after a call whose answer never came.
AFTER_THE_END = HOUR  # In which a notice may come again without its files.

TABLES = """
-- `id` is a sentinel's or a job's; null until the call is answered.
CREATE TABLE expected_notices (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    peer INTEGER NOT NULL,
    listener TEXT NOT NULL,
    id TEXT,
    until REAL,
    UNIQUE (peer, listener, id)
);
"""


def add(tx: Transaction, peer: int, listener: str) -> int:
    tx.touch_by(EXPIRY, tx.now + UNNAMED)
    query = "INSERT INTO expected_notices (peer, listener, until) VALUES (?, ?, ?)"
    return tx.db.execute(query, (peer, listener, tx.now + UNNAMED)).lastrowid or 0


def name(tx: Transaction, row: int, thing: str) -> None:
    """If its notice has come already, that has a row of its own."""
    query = "UPDATE OR IGNORE expected_notices SET id = ?, until = NULL WHERE number = ?"
    if not tx.db.execute(query, (thing, row)).rowcount:
        drop(tx, row)


def drop(tx: Transaction, row: int) -> None:
    tx.db.execute("DELETE FROM expected_notices WHERE number = ?", (row,))


def is_expected(db: Connection, peer: int, listener: str, thing: str) -> bool:
    query = "SELECT 1 FROM expected_notices WHERE peer = ? AND listener = ? AND coalesce(id = ?, 1)"
    return db.execute(query, (peer, listener, thing)).fetchone() is not None


def end(tx: Transaction, peer: int, listener: str, thing: str, successor: str | None) -> None:
    query = """INSERT INTO expected_notices (peer, listener, id, until) VALUES (?1, ?2, ?3, ?4)
               ON CONFLICT (peer, listener, id) DO UPDATE SET until = coalesce(until, ?4)"""
    tx.db.execute(query, (peer, listener, thing, tx.now + AFTER_THE_END))
    tx.touch_by(EXPIRY, tx.now + AFTER_THE_END)
    if successor:
        tx.db.execute(query, (peer, listener, successor, None))


def expire(tx: Transaction) -> float:
    tx.db.execute("DELETE FROM expected_notices WHERE until <= ?", (tx.now,))
    return float(tx.db.execute("SELECT min(until) FROM expected_notices").fetchone()[0] or NEVER)


def any_for(db: Connection, listener: str) -> bool:
    query = "SELECT 1 FROM expected_notices WHERE listener = ? AND until IS NULL"
    return db.execute(query, (listener,)).fetchone() is not None


def forget_peer(tx: Transaction, peer: int) -> None:
    tx.db.execute("DELETE FROM expected_notices WHERE peer = ?", (peer,))
