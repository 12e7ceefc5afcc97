"""The giver's side of a task: it is outstanding until one word of its end has come."""

import json
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from sqlite3 import Connection
from typing import NamedTuple

from envelope.message import TIMER, Message
from envelope.ports import NEVER, Transaction
from mesh.delivery.outbox import EXPIRY
from meshpost.protocol.lifecycle import State
from node.mail import mailbox, messages
from scheduler.sentinels import registry

# The worker's node ends the task at its deadline. We wait this much longer for its word.
GRACE = 2

OPEN = "open"
DONE, BLOCKED, EXHAUSTED = "done", "blocked", "exhausted"

RESULT = "sentinel.matched"
ENDINGS = (RESULT, "sentinel.exhausted", "sentinel.killed")

TABLES = """\
-- The giver's side of each task.
CREATE TABLE tasks (
    message INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    giver TEXT NOT NULL,
    worker TEXT NOT NULL,
    deadline REAL NOT NULL,
    state TEXT NOT NULL,
    heard INTEGER NOT NULL,
    ended_at REAL
);
CREATE INDEX tasks_open ON tasks (deadline) WHERE state = 'open';

"""
_GIVEN = "(SELECT value FROM json_each(?))"


class Task(NamedTuple):
    message: int
    id: str
    giver: str
    worker: str  # With its node.
    deadline: float
    state: str  # Open; or how it ended: as its DONE, its sentinel or its message did.
    heard: bool  # From the worker's node, of its end.
    ended_at: float | None


def add(tx: Transaction, number: int, task: Message) -> None:
    row = (number, task.id, task.sender, task.destination, task.expires_at, OPEN)
    tx.db.execute("INSERT INTO tasks VALUES (?, ?, ?, ?, ?, ?, 0, NULL)", row)
    tx.touch(EXPIRY)


def close(tx: Transaction, task: Task, state: str, heard: bool = False) -> None:
    query = "UPDATE tasks SET state = ?1, ended_at = ?2 WHERE message = ?3 AND state != ?1"
    if tx.db.execute(query, (state, tx.now, task.message)).rowcount:
        tx.log(f"task.{state}", task.message)
    tx.db.execute("UPDATE tasks SET heard = ? WHERE message = ?", (heard, task.message))


def reopen(tx: Transaction, task: Task) -> None:
    query = "UPDATE tasks SET state = ?, heard = 0, ended_at = NULL WHERE message = ?"
    tx.db.execute(query, (OPEN, task.message))
    tx.touch(EXPIRY)


def about(db: Connection, notice: Message) -> Task | None:
    """The task that this is a heartbeat or the end of, if it is from its worker to its giver."""
    if notice.reply_to is None or notice.kind not in (TIMER, *ENDINGS):
        return None
    clause = "WHERE id = ? AND giver = ? AND worker = ?"
    return next(_select(db, clause, notice.reply_to, notice.recipient, notice.source), None)


def awaits(db: Connection, task: Task, notice: Message) -> bool:
    """Its worker's node owes us one end, and until then one unread heartbeat at a time."""
    return not task.heard and (notice.kind in ENDINGS or not unread_beats(db, task))


def unread_beats(db: Connection, task: Task) -> list[int]:
    beats = mailbox.delivered_replies(db, task.id, TIMER, task.worker)
    return [number for number, _ in takewhile(lambda beat: beat[1] == State.DELIVERED, beats)]


def get(db: Connection, number: int) -> Task | None:
    return next(_select(db, "WHERE message = ?", number), None)


def listed(db: Connection, after: int, giver: str | None, ended_too: bool) -> Iterator[Task]:
    clause = f"""WHERE {"" if ended_too else "state = 'open' AND"} message > ?1
                 AND (?2 IS NULL OR giver = ?2) ORDER BY message"""
    return _select(db, clause, after, giver)


def overdue(db: Connection, now: float, limit: int) -> list[Task]:
    """Not those of this node's own agents: their sentinel ends them, after a last look."""

    def is_unwatched(task: Task) -> bool:
        return all(each.state != registry.ARMED for each in registry.for_tasks(db, [task.message]))

    due = _select(db, "WHERE state = 'open' AND deadline <= ?", now - GRACE)
    return list(islice(filter(is_unwatched, due), limit))


def next_expiry(db: Connection, now: float) -> float:
    """Of those that are not overdue yet."""
    query = "SELECT min(deadline) FROM tasks WHERE state = 'open' AND deadline > ?"
    (first,) = db.execute(query, (now - GRACE,)).fetchone()
    return NEVER if first is None else float(first) + GRACE


def in_use(db: Connection, numbers: Sequence[int], cutoff: float) -> set[int]:
    """Tasks that are open or ended after the cutoff, and the replies to open ones."""
    clause = f"WHERE message IN {_GIVEN} AND coalesce(ended_at >= ?, 1)"
    recent = {task.message for task in _select(db, clause, json.dumps(numbers), cutoff)}
    answered = messages.answered_by(db, numbers)
    clause = f"WHERE id IN {_GIVEN} AND +state = 'open'"
    still_open = {task.id for task in _select(db, clause, json.dumps(list(answered.values())))}
    return recent | {number for number, task_id in answered.items() if task_id in still_open}


def reported(db: Connection, numbers: Sequence[int]) -> set[int]:
    """Those of these that are tasks, and that their workers have finished."""
    clause = f"WHERE message IN {_GIVEN} AND state IN (?, ?)"
    return {task.message for task in _select(db, clause, json.dumps(numbers), DONE, BLOCKED)}


def forget(tx: Transaction, numbers: Sequence[int]) -> None:
    tx.db.execute(f"DELETE FROM tasks WHERE message IN {_GIVEN}", (json.dumps(numbers),))


def _select(db: Connection, clause: str, *values: object) -> Iterator[Task]:
    return map(Task._make, db.execute(f"SELECT * FROM tasks {clause}", values))
