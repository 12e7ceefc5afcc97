"""What in the event log the operator should hear of, and each notice's cursor in that log.

The log is the queue: a notice has sent all that is at or before its cursor.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from sqlite3 import Connection
from typing import NamedTuple

from envelope.address import USER
from envelope.files import attachments
from envelope.ports import Transaction
from meshpost.protocol.lifecycle import State
from meshpost.units import KIB
from node.mail import listings, mailbox
from node.mail.permissions import requests
from node.mail.tasks import tasks
from node.mail.tasks.lifecycle import BLOCKED, STALLED
from node.notices.spec import FAILED, HELD, MAIL, SUBMITTED
from node.store import database, events
from scheduler.jobs import jobs
from scheduler.state import agents, projects

MAX_BODY = 1_000  # Characters of a body, an error or a report.
MAX_JOB_DATA = 64 * KIB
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
    files: int = 0  # Their names are written freely too, and so are left out.
    files_size: int = 0
    task: str | None = None  # The state, if it says that a task is stalled or blocked.
    job: str | None = None  # The outcome, if it says that a job did not succeed.
    is_request: bool = False  # For a permission.


_EVENTS = {
    HELD: "message.held",
    MAIL: "message.created",
    FAILED: "agent.failed",
    SUBMITTED: "project.submitted",
}


def between(db: Connection, wanted: Collection[str], after: int, last: int) -> list[NoticeEvent]:
    return sorted(each for topic in set(wanted) for each in _of_topic(db, topic, after, last))


def _of_topic(db: Connection, topic: str, after: int, last: int) -> list[NoticeEvent]:
    """Mail and projects count only while they still wait for the operator."""
    logged = events.named(db, _EVENTS[topic], after, last)
    if topic in (FAILED, SUBMITTED):
        waiting = projects.names_in_state(db, projects.SUBMITTED)
        return [
            NoticeEvent(number, at, topic, name)
            for number, at, _, name in logged
            if topic == FAILED or name in waiting
        ]
    # The mailbox also leaves out our own mail that another node holds, which has the same event.
    state, recipient = (State.HELD, None) if topic == HELD else (State.DELIVERED, USER)
    ids = mailbox.ids_in_state(db, [row[2] for row in logged], state, recipient)
    return [NoticeEvent(number, at, topic, ids[n], n) for number, at, n, _ in logged if n in ids]


def details(db: Connection, event: NoticeEvent) -> Details:
    if event.message is not None:
        for each in listings.summaries(db, [event.message]):
            start = listings.read_part(db, each.number, "body", 0, 4 * MAX_BODY)[0]
            body = start.decode(errors="ignore")[:MAX_BODY]
            sizes = [file.size for file in attachments(listings.manifest(db, each.number))]
            heading = (each.source, each.destination, f"P{each.priority}", each.reason)
            task = tasks.by_notice(db, each.number)
            trouble = task.state if task and task.state in (STALLED, BLOCKED) else None
            is_of_job = event.topic == MAIL and each.kind == jobs.NOTICE
            job = _bad_outcome(db, each.number) if is_of_job else None
            is_request = each.kind == requests.KIND
            return Details(*heading, body, len(sizes), sum(sizes), trouble, job, is_request)
        return Details()
    if event.topic == FAILED:
        text = agent.error if (agent := agents.get(db, event.subject)) else None
    else:
        text = projects.report(db, event.subject)
    return Details(body=text and text[:MAX_BODY])


def _bad_outcome(db: Connection, message: int) -> str | None:
    """A peer may have written the data, so only a known word is passed on."""
    with suppress(ValueError, RecursionError):
        match json.loads(listings.read_part(db, message, "data", 0, MAX_JOB_DATA)[0]):
            case {"outcome": str(outcome)} if outcome in jobs.OUTCOMES:
                return None if outcome == jobs.SUCCEEDED else outcome
    return None


def keep_cursors(tx: Transaction, keys: Collection[str]) -> dict[str, int]:
    """A new notice starts now. One that replaces another takes over what that had yet to send,
    so that mending a mistyped URL loses nothing."""
    known = {key: int(value) for key, value in database.settings_under(tx.db, _PREFIX).items()}
    last = events.last_number(tx.db)
    gone = [key for key in known if key not in keys]
    start = min((known[key] for key in gone), default=last)
    kept = {key: min(known.get(key, start), last) for key in keys}
    for key in gone:
        database.remove_setting(tx.db, _PREFIX + key)
    for key, number in kept.items():
        database.set_setting(tx.db, _PREFIX + key, str(number))
    return kept


def move_cursor(key: str, number: int, tx: Transaction) -> None:
    if database.setting(tx.db, _PREFIX + key) is not None:  # A reload may have removed it.
        database.set_setting(tx.db, _PREFIX + key, str(number))
