"""The giver's side of a task: it is outstanding until one word of its end has come."""

from collections.abc import Iterator, Mapping
from sqlite3 import Connection
from typing import NamedTuple

from envelope.data import data_from_text
from envelope.message import TASK, TIMER, Message
from envelope.ports import NEVER, Transaction
from mesh.outbox import EXPIRY

# The worker's node ends the task at its deadline. We wait this much longer for its word.
GRACE = 2

OPEN = "open"
DONE, BLOCKED, EXHAUSTED = "done", "blocked", "exhausted"


class Task(NamedTuple):
    message: int
    id: str
    giver: str
    worker: str  # With its node.
    deadline: float
    state: str  # Open; or how it ended: as its DONE, its sentinel or its message did.
    heard: bool  # From the worker's node, of its end.
    ended_at: float | None


def add(tx: Transaction, sent: Mapping[int, Message]) -> None:
    """Note the tasks among this mail."""
    for number, task in sent.items():
        if task.kind == TASK:
            row = (number, task.id, task.sender, task.destination, task.expires_at, OPEN)
            tx.db.execute("INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, 0, NULL)", row)
            tx.touch(EXPIRY)


def close(tx: Transaction, task: Task, state: str, heard: bool = False) -> None:
    query = "UPDATE tasks SET state = ?, heard = ?, ended_at = ? WHERE message = ?"
    tx.db.execute(query, (state, heard, tx.now, task.message))
    tx.log(f"task.{state}", task.message)


def awaiting(db: Connection, notice: Message) -> Task | None:
    """The task that this is a heartbeat or the end of, if its worker's node still owes us that."""
    if notice.reply_to is None or not (notice.kind == TIMER or is_ending(notice)):
        return None
    clause = "WHERE id = ? AND giver = ? AND worker = ? AND NOT heard"
    return next(_select(db, clause, notice.reply_to, notice.recipient, notice.source), None)


def hear(tx: Transaction, notice: Message) -> bool:
    """Note a delivered notice. False if it is stale: the giver has already had the same news."""
    task = awaiting(tx.db, notice)
    if task is None:
        return True
    state = notice.kind.removeprefix("sentinel.")
    if state == "matched":
        data = data_from_text(notice.data)
        state = BLOCKED if isinstance(data, dict) and data.get("status") == BLOCKED else DONE
    is_news = task.state == OPEN or state in (DONE, BLOCKED)
    if is_ending(notice):
        close(tx, task, state if is_news else task.state, heard=True)
    return is_news


def is_ending(notice: Message) -> bool:
    return notice.kind in ("sentinel.matched", "sentinel.exhausted", "sentinel.killed")


def get(db: Connection, number: int) -> Task | None:
    return next(_select(db, "WHERE message = ?", number), None)


def listed(db: Connection, after: int, giver: str | None, ended_too: bool) -> Iterator[Task]:
    clause = f"""WHERE {"" if ended_too else "state = 'open' AND"} message > ?1
                 AND (?2 IS NULL OR giver = ?2) ORDER BY message"""
    return _select(db, clause, after, giver)


def overdue(db: Connection, now: float, limit: int) -> list[Task]:
    return list(_select(db, "WHERE state = 'open' AND deadline <= ? LIMIT ?", now - GRACE, limit))


def next_expiry(db: Connection) -> float:
    (first,) = db.execute("SELECT min(deadline) FROM tasks WHERE state = 'open'").fetchone()
    return NEVER if first is None else float(first) + GRACE


def _select(db: Connection, clause: str, *values: object) -> Iterator[Task]:
    return map(Task._make, db.execute(f"SELECT * FROM tasks {clause}", values))
