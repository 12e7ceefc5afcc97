"""The event log: every change of state, in order."""

import json
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from sqlite3 import Connection
from typing import Any, NamedTuple

from node.store.database import insert_rows

LOGGED = "events"  # Topic.

TABLES = """
CREATE TABLE events (
    number INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    event TEXT NOT NULL,
    message INTEGER,
    subject TEXT,
    detail TEXT
);
CREATE INDEX events_by_message ON events (message) WHERE message IS NOT NULL;
"""

_INTO = "events (at, event, message, subject, detail)"
_GIVEN = "(SELECT value FROM json_each(?))"
# The last is never removed, or its number would be given out again.
_NOT_LAST = "number < (SELECT max(number) FROM events)"
_RUN = 8

Row = tuple[float, str, int | None, str | None, str | None]


class Event(NamedTuple):
    number: int
    at: float
    event: str
    message: int | None
    subject: str | None
    detail: dict[str, Any]


def detail_text(detail: dict[str, Any]) -> str | None:
    given = {name: value for name, value in detail.items() if value is not None}
    return json.dumps(given) if given else None


def append(db: Connection, rows: Sequence[Row]) -> None:
    if len(rows) < _RUN:
        insert_rows(db, _INTO, rows)
        return
    # A batch of mail logs the same thing of each message, and SQLite can spell that out itself.
    for (at, event, subject, detail), run in groupby(rows, itemgetter(0, 1, 3, 4)):
        db.execute(
            f"INSERT INTO {_INTO} SELECT ?, ?, value, ?, ? FROM json_each(?)",
            (at, event, subject, detail, json.dumps([row[2] for row in run])),
        )


def about_message(db: Connection, message: int) -> list[Event]:
    return _select(db, "WHERE message = ? ORDER BY number", message)


def after(db: Connection, number: int, limit: int) -> list[Event]:
    return _select(db, "WHERE number > ? ORDER BY number LIMIT ?", number, limit)


def named(db: Connection, event: str, after: int, last: int) -> list[tuple[int, float, Any, Any]]:
    """The number, time, message and subject of each such event in a stretch of the log."""
    query = """SELECT number, at, message, subject FROM events
               WHERE event = ? AND number > ? AND number <= ?"""
    return db.execute(query, (event, after, last)).fetchall()


def last_number(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(number), 0) FROM events").fetchone()[0])


def stride(db: Connection, number: int, limit: int) -> list[tuple[int, float, int | None]]:
    """For pruning: the number, time and message of those after `number`."""
    query = f"""SELECT number, at, message FROM events
                WHERE number > ? AND {_NOT_LAST} ORDER BY number LIMIT ?"""
    return db.execute(query, (number, limit)).fetchall()


def forget(db: Connection, numbers: Sequence[int]) -> None:
    db.execute(f"DELETE FROM events WHERE number IN {_GIVEN}", (json.dumps(numbers),))


def forget_about(db: Connection, messages: Sequence[int]) -> None:
    query = f"DELETE FROM events WHERE message IN {_GIVEN} AND +{_NOT_LAST}"
    db.execute(query, (json.dumps(messages),))


def _select(db: Connection, clause: str, *values: int) -> list[Event]:
    rows = db.execute(f"SELECT * FROM events {clause}", values)
    return [Event._make((*row[:5], json.loads(row[5] or "{}"))) for row in rows]
