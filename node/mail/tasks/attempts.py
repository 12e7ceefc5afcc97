"""The giver's record of each message that has taken a task to a worker."""

from collections.abc import Iterator
from sqlite3 import Connection
from typing import NamedTuple

from envelope.address import is_role
from envelope.message import Message
from envelope.ports import Transaction
from meshpost.protocol.data import data_from_text
from node.mail.tasks import tasks
from node.mail.tasks.tasks import Task


class Attempt(NamedTuple):
    message: int
    id: str
    task: int
    worker: str  # With its node. A role, until that node's queue has said who has it.
    started_at: float | None
    dropped: bool = False  # Its giver has cancelled or replaced it, so its end is no news.
    over: bool = False  # It is certain not to be running.
    heard: bool = False  # From its worker's node, of its end.

    @property
    def node(self) -> str:
        return self.worker.rpartition("@")[2]


_COLUMNS = ", ".join(Attempt._fields)
# The latest attempts of the tasks that may occupy a worker. One that has stalled does not.
_MOVING = """SELECT attempt FROM tasks INDEXED BY tasks_unfinished
             WHERE state IN ('waiting', 'open', 'stalled') AND attempt AND state != 'stalled'"""


def put(tx: Transaction, attempt: Attempt) -> Attempt:
    marks = ", ".join("?" * len(attempt))
    tx.db.execute(f"INSERT OR REPLACE INTO task_attempts ({_COLUMNS}) VALUES ({marks})", attempt)
    tx.touch(tasks.CHANGED)
    return attempt


def get(db: Connection, number: int | None) -> Attempt | None:
    return next(_select(db, "WHERE message = ?", number), None)


def by_id(db: Connection, attempt_id: object) -> Attempt | None:
    return next(_select(db, "WHERE id = ?", str(attempt_id)), None)


def of(db: Connection, task: Task) -> list[Attempt]:
    return list(_select(db, "WHERE task = ? ORDER BY message", task.message))


def busy_workers(db: Connection) -> set[str]:
    query = f"SELECT DISTINCT worker FROM task_attempts WHERE message IN ({_MOVING}) AND NOT over"
    return {worker for (worker,) in db.execute(query)}


def placed_from_here(db: Connection) -> list[Attempt]:
    """The current attempts of the tasks that waited in this node's queue for a worker."""
    latest = f"{_MOVING} AND queue AND NOT instr(address, '@')"
    return list(_select(db, f"WHERE message IN ({latest}) AND NOT (dropped OR over)"))


def not_over(db: Connection, task: int) -> list[Attempt]:
    return list(_select(db, "WHERE task = ? AND NOT over", task))


def about(db: Connection, notice: Message) -> tuple[Task, Attempt] | None:
    """What this is news of, if it is from the worker of an attempt to the giver of its task."""
    data = data_from_text(notice.data)
    # A notice that was delivered once has been made a reply to the task, and names its attempt.
    named = by_id(db, data.get("taskAttempt")) if isinstance(data, dict) else None
    attempt = named or by_id(db, notice.reply_to)
    task = attempt and tasks.get(db, attempt.task)
    if not (attempt and task and task.giver == notice.recipient):
        return None
    is_from_queue = is_role(attempt.worker) and attempt.node == notice.sender_node
    is_reply = notice.reply_to in (attempt.id, task.id)
    return (
        (task, attempt) if is_reply and (is_from_queue or attempt.worker == notice.source) else None
    )


def _select(db: Connection, clause: str, *values: object) -> Iterator[Attempt]:
    return map(Attempt._make, db.execute(f"SELECT {_COLUMNS} FROM task_attempts {clause}", values))
