"""The search index. It follows the mail at a distance, so that storing a message never waits."""

from sqlite3 import Connection

from envelope.ports import Transaction
from meshpost.units import KIB
from node.mail.search.query import words

STEP_ROWS, STEP_SIZE = 250, 64 * KIB  # One step ends at either, after a few milliseconds.

TABLES = """
-- Words alone, by message number: the bodies are not stored twice.
CREATE VIRTUAL TABLE search USING fts5 (
    body, content = '', columnsize = 0, tokenize = 'unicode61 remove_diacritics 2'
);
-- One row: the last message that the index has.
CREATE TABLE search_progress (number INTEGER NOT NULL);
INSERT INTO search_progress VALUES (0);

-- FTS5 forgets a row only when given its old text, which waits here for the next step.
CREATE TABLE search_stale (message INTEGER PRIMARY KEY, body TEXT NOT NULL);
CREATE TRIGGER search_follows_change AFTER UPDATE OF body ON messages
WHEN old.number <= (SELECT number FROM search_progress) AND old.body != new.body
    BEGIN INSERT OR IGNORE INTO search_stale VALUES (old.number, old.body); END;
CREATE TRIGGER search_follows_removal AFTER DELETE ON messages
WHEN old.number <= (SELECT number FROM search_progress) AND old.body != ''
    BEGIN INSERT OR IGNORE INTO search_stale VALUES (old.number, old.body); END;
"""


def newest(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(number), 0) FROM messages").fetchone()[0])


def progress(db: Connection) -> int:
    return int(db.execute("SELECT number FROM search_progress").fetchone()[0])


def has_stale(db: Connection) -> bool:
    return db.execute("SELECT 1 FROM search_stale").fetchone() is not None


def is_behind(db: Connection, goal: int | None = None) -> bool:
    return has_stale(db) or progress(db) < (newest(db) if goal is None else goal)


def step(tx: Transaction) -> None:
    if has_stale(tx.db):
        mend(tx)
        return
    query = "SELECT number, body FROM messages WHERE number > ? ORDER BY number"
    if rows := _some(tx.db, query, progress(tx.db)):
        _add(tx, rows)
        tx.db.execute("UPDATE search_progress SET number = ?", (rows[-1][0],))


def mend(tx: Transaction) -> None:
    """Replace what the index has of some rows that were changed or removed."""
    rows = _some(tx.db, "SELECT message, body FROM search_stale ORDER BY message")
    tx.db.executemany(
        "INSERT INTO search (search, rowid, body) VALUES ('delete', ?, ?)",
        [(number, words(body)) for number, body in rows if body],
    )
    for number, _ in rows:
        _add(tx, _some(tx.db, "SELECT number, body FROM messages WHERE number = ?", number))
        tx.db.execute("DELETE FROM search_stale WHERE message = ?", (number,))


def matches(db: Connection, expression: str, before: int, limit: int) -> list[int]:
    """Newest first."""
    query = (
        "SELECT rowid FROM search WHERE search MATCH ? AND rowid < ? ORDER BY rowid DESC LIMIT ?"
    )
    return [number for (number,) in db.execute(query, (expression, before, limit))]


def _add(tx: Transaction, rows: list[tuple[int, str]]) -> None:
    tx.db.executemany(
        "INSERT INTO search (rowid, body) VALUES (?, ?)",
        [(number, words(body)) for number, body in rows if body],
    )


def _some(db: Connection, query: str, *values: int) -> list[tuple[int, str]]:
    rows, size = [], 0
    cursor = db.execute(query, values)
    for row in cursor:
        rows.append(row)
        size += len(row[1])
        if len(rows) >= STEP_ROWS or size >= STEP_SIZE:
            break
    cursor.close()
    return rows
