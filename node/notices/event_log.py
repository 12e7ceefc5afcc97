"""What in the event log the operator should hear of, and each notice's cursor in that log.

The log is the queue: a notice has sent all that is at or before its cursor.
"""

from collections.abc import Collection
from sqlite3 import Connection
from typing import NamedTuple

from envelope.address import USER
from envelope.ports import Transaction
from node.notices.spec import FAILED, HELD, MAIL, SUBMITTED
from node.store import events

MAX_BODY = 1_000  # Characters of a body, an error or a report.
_PREFIX = "notice "  # Of the cursors' names in the table `settings`.


class NoticeEvent(NamedTuple):
    number: int  # In the log.
    at: float
    topic: str
    subject: str  # A message's id, an agent's local part or a project's name.
    message: int | None = None


class Details(NamedTuple):
    sender: str | None = None
    to: str | None = None
    priority: str | None = None
    reason: str | None = None
    body: str | None = None  # The one field that somebody else wrote freely.


# Mail and projects count only while they still wait for the operator. The mailbox also leaves
# out our own mail that another node holds, which has the same event.
_MAIL = "SELECT number, at, id, message FROM events CROSS JOIN mailbox USING (message) WHERE"
_QUERIES = {
    HELD: f"{_MAIL} event = 'message.held' AND state = 'held'",
    MAIL: f"{_MAIL} event = 'message.created' AND state = 'delivered' AND recipient = '{USER}'",
    FAILED: "SELECT number, at, subject, NULL FROM events WHERE event = 'agent.failed'",
    SUBMITTED: """SELECT number, at, subject, NULL FROM events WHERE event = 'project.submitted'
                  AND subject IN (SELECT name FROM projects WHERE state = 'submitted')""",
}
_TEXTS = {
    FAILED: "SELECT substr(error, 1, ?) FROM agents WHERE address = ?",
    SUBMITTED: "SELECT substr(report, 1, ?) FROM projects WHERE name = ?",
}


def between(db: Connection, wanted: Collection[str], after: int, last: int) -> list[NoticeEvent]:
    return sorted(
        NoticeEvent(number, at, topic, subject, message)
        for topic in set(wanted)
        for number, at, subject, message in db.execute(
            f"{_QUERIES[topic]} AND number > ? AND number <= ?", (after, last)
        )
    )


def details(db: Connection, event: NoticeEvent) -> Details:
    if event.message is None:
        row = db.execute(_TEXTS[event.topic], (MAX_BODY, event.subject)).fetchone()
        return Details(body=row and row[0])
    row = db.execute(
        """SELECT sender || '@' || sender_node, messages.recipient || '@' || recipient_node,
                  'P' || priority, reason, substr(body, 1, ?)
           FROM messages JOIN mailbox ON message = number WHERE number = ?""",
        (MAX_BODY, event.message),
    ).fetchone()
    return Details(*row or ())


def _cursors(db: Connection) -> dict[str, int]:
    rows = db.execute("SELECT name, value FROM settings WHERE name GLOB ? || '*'", (_PREFIX,))
    return {name.removeprefix(_PREFIX): int(value) for name, value in rows}


def keep_cursors(tx: Transaction, keys: Collection[str]) -> dict[str, int]:
    """A new notice starts now. One that replaces another takes over what that had yet to send,
    so that mending a mistyped URL loses nothing."""
    known, last = _cursors(tx.db), events.last_number(tx.db)
    gone = [key for key in known if key not in keys]
    start = min((known[key] for key in gone), default=last)
    kept = {key: min(known.get(key, start), last) for key in keys}
    tx.db.executemany("DELETE FROM settings WHERE name = ?", [(_PREFIX + key,) for key in gone])
    tx.db.executemany(
        "INSERT OR REPLACE INTO settings VALUES (?, ?)",
        [(_PREFIX + key, number) for key, number in kept.items()],
    )
    return kept


def move_cursor(key: str, number: int, tx: Transaction) -> None:
    tx.db.execute("UPDATE settings SET value = ? WHERE name = ?", (number, _PREFIX + key))
