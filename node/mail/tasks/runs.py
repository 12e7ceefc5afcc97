"""The worker's record of each attempt that has come to this node."""

import json
from collections.abc import Iterator, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import NEVER, Transaction
from mesh.delivery.outbox import EXPIRY
from scheduler.ports import TICK

CHANGED = "task runs"  # Topic.

QUEUED, WORKING, STALLED, STOPPING, ENDED = "queued", "working", "stalled", "stopping", "ended"
MOVES = {
    QUEUED: {WORKING, ENDED},
    WORKING: {STALLED, STOPPING, ENDED},
    STALLED: {WORKING, STOPPING, ENDED},
    STOPPING: {ENDED},
    ENDED: {STOPPING},  # Its time was up, and its worker was still at work.
}


class Run(NamedTuple):
    message: int
    task: str  # Its id, as its giver knows it.
    giver: str  # With its node.
    worker: str
    priority: int
    expires_at: float
    role: str | None = None  # Any agent here with this role may take it from the queue.
    state: str = QUEUED
    sentinel: str | None = None  # The one that waits for its DONE.
    activation: str | None = None  # The one that must end before it has stopped.


_COLUMNS = ", ".join(Run._fields)


def put(tx: Transaction, run: Run) -> Run:
    marks = ", ".join("?" * len(run))
    tx.db.execute(f"INSERT OR REPLACE INTO task_runs ({_COLUMNS}) VALUES ({marks})", run)
    tx.touch(CHANGED)
    tx.touch(TICK)  # Presence tells who is free.
    if run.state == QUEUED:
        tx.touch_by(EXPIRY, run.expires_at)
    return run


def move(tx: Transaction, run: Run, state: str) -> Run:
    assert state in MOVES[run.state], (run.state, state)
    return put(tx, run._replace(state=state))


def get(db: Connection, number: int | None) -> Run | None:
    return next(_select(db, "WHERE message = ?", number), None)


def of_task(db: Connection, part: str) -> list[Run]:
    """By the task's id, or the start or end of it. Oldest first."""
    whole = list(_select(db, "WHERE task = ? ORDER BY message", part))
    clause = "WHERE task GLOB ?1 || '*' OR task GLOB '*' || ?1 ORDER BY message"
    return whole or list(_select(db, clause, part))


def before(db: Connection, task: str, giver: str, worker: str, number: int) -> Run | None:
    """The last run of that task that this worker started."""
    clause = """WHERE task = ? AND giver = ? AND worker = ? AND message < ? AND sentinel NOT NULL
                ORDER BY message DESC"""
    return next(_select(db, clause, task, giver, worker, number), None)


def unfinished(db: Connection) -> list[Run]:
    """By priority and then age."""
    return list(_select(db, "WHERE state != 'ended' ORDER BY priority, message"))


def started_by(db: Connection, worker: str) -> list[Run]:
    return list(_select(db, "WHERE state != 'ended' AND state != 'queued' AND worker = ?", worker))


def any_unfinished(db: Connection, worker: str | None = None) -> bool:
    query = "SELECT 1 FROM task_runs WHERE state != 'ended' AND coalesce(worker = ?, 1)"
    return db.execute(query, (worker,)).fetchone() is not None


def listed(db: Connection, after: int, worker: str | None, ended_too: bool) -> Iterator[Run]:
    clause = f"""WHERE {"" if ended_too else "state != 'ended' AND"} message > ?
                 AND coalesce(worker = ?, 1) ORDER BY message"""
    return _select(db, clause, after, worker)


def open_counts(db: Connection) -> dict[str, int]:
    """For each agent that is not free, its tasks. One that has stalled does not count."""
    query = """SELECT worker, count(*) FROM task_runs
               WHERE state != 'ended' AND state != 'stalled' AND (state != 'queued' OR role IS NULL)
               GROUP BY worker"""
    return dict(db.execute(query))


def count_queued(db: Connection) -> int:
    query = "SELECT count(*) FROM task_runs WHERE state != 'ended' AND state = 'queued'"
    return int(db.execute(query).fetchone()[0])


def queued_until(db: Connection, wall: float, limit: int) -> list[Run]:
    clause = "WHERE state != 'ended' AND state = 'queued' AND expires_at <= ? LIMIT ?"
    return list(_select(db, clause, wall, limit))


def next_expiry(db: Connection) -> float:
    query = "SELECT min(expires_at) FROM task_runs WHERE state != 'ended' AND state = 'queued'"
    (first,) = db.execute(query).fetchone()
    return NEVER if first is None else float(first)


def note_question(tx: Transaction, agent: str, number: int) -> None:
    if any_unfinished(tx.db, agent):
        tx.db.execute("INSERT OR IGNORE INTO task_questions VALUES (?, ?)", (number, agent))


def questions(db: Connection, agent: str, after: int) -> list[int]:
    query = "SELECT message FROM task_questions WHERE agent = ? AND message > ?"
    return [number for (number,) in db.execute(query, (agent, after))]


def forget(tx: Transaction, numbers: Sequence[int]) -> None:
    given, among = (json.dumps(numbers),), "message IN (SELECT value FROM json_each(?))"
    tx.db.execute(f"DELETE FROM task_runs WHERE {among}", given)
    tx.db.execute(f"DELETE FROM task_questions WHERE {among}", given)


def _select(db: Connection, clause: str, *values: object) -> Iterator[Run]:
    return map(Run._make, db.execute(f"SELECT {_COLUMNS} FROM task_runs {clause}", values))
