"""Lists of mail for a person to browse. Each query walks an index, and stops after a page."""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

from mesh.delivery import outbox

_SUMMARIES = """
SELECT number, m.origin, m.id, kind, sender || '@' || sender_node,
       m.recipient || '@' || recipient_node, priority, created_at, m.expires_at, thread, author,
       message IS NOT NULL, typeof(data) != 'null', typeof(m.files) != 'null', state, reason
FROM messages AS m LEFT JOIN mailbox ON message = number
WHERE number IN (SELECT value FROM json_each(?))"""
_HELD = "FROM mailbox INDEXED BY mailbox_held WHERE state = 'held'"


class Summary(NamedTuple):
    """A message without its contents, which may have megabytes."""

    number: int
    origin: int
    id: str
    kind: str
    source: str
    destination: str
    priority: int
    created_at: float
    expires_at: float
    thread: str
    author: str | None
    is_incoming: bool
    has_data: bool
    has_files: bool
    state: str
    reason: str | None


def summaries(db: Connection, numbers: Sequence[int]) -> list[Summary]:
    """In the order given, without those that were pruned."""
    found = {row[0]: Summary._make(row) for row in db.execute(_SUMMARIES, (json.dumps(numbers),))}
    for number, entry in outbox.entries(db, list(found)).items():
        own = found[number]
        found[number] = own._replace(
            state=own.state or entry.state, reason=own.reason or entry.reason
        )
    return [found[number] for number in numbers if number in found]


def read_part(
    db: Connection, number: int, part: Literal["body", "data"], start: int, most: int
) -> tuple[bytes, int, int]:
    """Some bytes of it, where they start, and its whole size.

    SQL's substr would load all of it, and would stop at a NUL, which could hide the rest.
    """
    with db.blobopen("messages", part, number, readonly=True) as stored:
        stored.seek(start := min(start, len(stored)))
        return stored.read(most), start, len(stored)


def manifest(db: Connection, number: int) -> str | None:
    row = db.execute("SELECT files FROM messages WHERE number = ?", (number,)).fetchone()
    return row[0] if row else None


def held(db: Connection, after: int, limit: int) -> list[int]:
    query = f"SELECT message {_HELD} AND message > ? ORDER BY message LIMIT ?"
    return _numbers(db, query, after, limit)


def last_held(db: Connection) -> int:
    return int(db.execute(f"SELECT max(message) {_HELD}").fetchone()[0] or 0)


def latest(db: Connection, before: int, limit: int) -> list[int]:
    query = "SELECT number FROM messages WHERE number < ? ORDER BY number DESC LIMIT ?"
    return _numbers(db, query, before, limit)


def thread_before(db: Connection, thread: str, number: int, limit: int) -> list[int]:
    """The nearest ones, oldest first."""
    replies = """SELECT number FROM messages WHERE thread = ? AND reply_to IS NOT NULL
                 AND number < ? ORDER BY number DESC LIMIT ?"""
    root = "SELECT number FROM messages WHERE id = ? AND number < ? LIMIT ?"
    terms = (thread, number, limit)
    return sorted({*_numbers(db, replies, *terms), *_numbers(db, root, *terms)})[-limit:]


def thread_after(db: Connection, thread: str, number: int, limit: int) -> list[int]:
    query = """SELECT number FROM messages WHERE thread = ? AND reply_to IS NOT NULL
               AND number > ? ORDER BY number LIMIT ?"""
    return _numbers(db, query, thread, number, limit)


def _numbers(db: Connection, query: str, *values: Any) -> list[int]:
    return [number for (number,) in db.execute(query, values)]
