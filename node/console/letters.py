"""Mail as the pages show it. Each query walks an index, and stops after a page."""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any, NamedTuple

from meshpost.errors import NotFound
from node.console import excerpts
from node.console.excerpts import Excerpt

_HEADINGS = """
SELECT number, m.origin, m.id, kind, m.sender || '@' || sender_node,
       m.recipient || '@' || recipient_node, m.priority, created_at, m.expires_at, thread, author,
       coalesce(mailbox.state, outbox.state), coalesce(mailbox.reason, outbox.reason),
       mailbox.message IS NOT NULL, typeof(data) != 'null'
FROM messages AS m
LEFT JOIN mailbox ON mailbox.message = number LEFT JOIN outbox ON outbox.message = number
WHERE number IN (SELECT value FROM json_each(?))"""
_HELD = "FROM mailbox INDEXED BY mailbox_held WHERE state = 'held'"


class ShownMessage(NamedTuple):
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
    state: str
    reason: str | None
    is_incoming: bool
    has_data: bool
    body: Excerpt


def load(db: Connection, numbers: Sequence[int], most: int = excerpts.LINE) -> list[ShownMessage]:
    """In the order given, each with the first `most` bytes of its body."""
    rows = {row[0]: row for row in db.execute(_HEADINGS, (json.dumps(numbers),))}
    return [
        ShownMessage._make((*rows[number], excerpts.read(db, "messages", "body", number, most)))
        for number in numbers
        if number in rows
    ]


def one(db: Connection, number: int) -> ShownMessage:
    for message in load(db, [number], excerpts.SCREEN):
        return message
    raise NotFound("There is no such message. It may have been pruned.")


def data_of(db: Connection, message: ShownMessage) -> Excerpt | None:
    if not message.has_data:
        return None
    return excerpts.read(db, "messages", "data", message.number, excerpts.SCREEN)


def held(db: Connection, after: int, limit: int) -> list[int]:
    query = f"SELECT message {_HELD} AND message > ? ORDER BY message LIMIT ?"
    return _numbers(db, query, after, limit)


def last_held(db: Connection) -> int:
    return int(db.execute(f"SELECT max(message) {_HELD}").fetchone()[0] or 0)


def latest(db: Connection, before: int, limit: int) -> list[int]:
    query = "SELECT number FROM messages WHERE number < ? ORDER BY number DESC LIMIT ?"
    return _numbers(db, query, before, limit)


def undelivered(db: Connection, limit: int) -> list[int]:
    """Those that will expire first."""
    query = """SELECT message FROM outbox INDEXED BY outbox_undelivered
               WHERE state IN ('queued', 'relayed', 'held') ORDER BY expires_at LIMIT ?"""
    return _numbers(db, query, limit)


def thread_before(db: Connection, message: ShownMessage, limit: int) -> list[int]:
    """The nearest ones, oldest first."""
    replies = """SELECT number FROM messages WHERE thread = ? AND reply_to IS NOT NULL
                 AND number < ? ORDER BY number DESC LIMIT ?"""
    root = "SELECT number FROM messages WHERE id = ? AND number < ? LIMIT ?"
    terms = (message.thread, message.number, limit)
    return sorted({*_numbers(db, replies, *terms), *_numbers(db, root, *terms)})[-limit:]


def thread_after(db: Connection, message: ShownMessage, limit: int) -> list[int]:
    query = """SELECT number FROM messages WHERE thread = ? AND reply_to IS NOT NULL
               AND number > ? ORDER BY number LIMIT ?"""
    return _numbers(db, query, message.thread, message.number, limit)


def _numbers(db: Connection, query: str, *values: Any) -> list[int]:
    return [number for (number,) in db.execute(query, values)]
