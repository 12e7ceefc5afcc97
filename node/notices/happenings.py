"""Finding in the event log what the operator should hear of."""

from collections.abc import Collection
from sqlite3 import Connection
from typing import NamedTuple

from envelope.address import USER
from node.notices.spec import FAILED, HELD, MAIL, SUBMITTED

MAX_BODY = 1_000  # Characters of a body, an error or a report.


class Happening(NamedTuple):
    number: int  # Its event's.
    at: float
    what: str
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


def between(db: Connection, wanted: Collection[str], after: int, last: int) -> list[Happening]:
    return sorted(
        Happening(number, at, what, subject, message)
        for what in set(wanted)
        for number, at, subject, message in db.execute(
            f"{_QUERIES[what]} AND number > ? AND number <= ?", (after, last)
        )
    )


def details(db: Connection, happening: Happening) -> Details:
    if happening.message is None:
        row = db.execute(_TEXTS[happening.what], (MAX_BODY, happening.subject)).fetchone()
        return Details(body=row and row[0])
    row = db.execute(
        """SELECT sender || '@' || sender_node, messages.recipient || '@' || recipient_node,
                  'P' || priority, reason, substr(body, 1, ?)
           FROM messages JOIN mailbox ON message = number WHERE number = ?""",
        (MAX_BODY, happening.message),
    ).fetchone()
    return Details(*row or ())
