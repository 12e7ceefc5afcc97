"""The record of each caller's task, and of the turns in it."""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import Transaction
from node.mail.a2a.states import Status

ADDED = "a2a task added"  # Topic.

_GIVEN = "(SELECT value FROM json_each(?1))"
_OPEN = "state IN ('submitted', 'working', 'input-required')"
# One that has ended, or waits for its caller, is kept for as long as mail is.
_KEPT = "(state IN ('submitted', 'working') OR changed_at >= ?2)"


class OutsideTask(NamedTuple):
    message: int  # Its first request, which is also the record of the task that its agent gets.
    id: str
    caller: str
    agent: str  # With its node.
    context: str
    changed_at: float
    state: str
    note: str | None = None
    said: int | None = None
    digest: str | None = None  # Of its caller's last message, unless it has cancelled since.
    size: int = 0  # Of all that its caller has sent in it.

    @property
    def status(self) -> Status:
        return Status(self.state, self.note, self.said)


class Turn(NamedTuple):
    message: int
    task: int
    kind: str
    copy: int | None = None  # The plain mail that took a request to an agent at work.


class Filter(NamedTuple):
    caller: str
    cutoff: float
    agent: str
    context: str | None
    state: str | None
    since: float


_COLUMNS = ", ".join(OutsideTask._fields)
_FILTERED = f"""caller = ?1 AND {_KEPT} AND agent = ?3 AND coalesce(context = ?4, 1)
                AND coalesce(state = ?5, 1) AND changed_at >= ?6"""


def topic(number: int) -> str:
    return f"a2a task {number}"


def put(tx: Transaction, task: OutsideTask) -> OutsideTask:
    marks = ", ".join("?" * len(task))
    tx.db.execute(f"INSERT OR REPLACE INTO a2a_tasks ({_COLUMNS}) VALUES ({marks})", task)
    tx.touch(topic(task.message))
    return task


def get(db: Connection, number: int) -> OutsideTask | None:
    return next(iter(_select(db, "message = ?", number)), None)


def by_id(db: Connection, task_id: str, cutoff: float) -> OutsideTask | None:
    return next(iter(_select(db, f"id = ?1 AND {_KEPT}", task_id, cutoff)), None)


def by_digest(db: Connection, digest: str, cutoff: float) -> OutsideTask | None:
    return next(iter(_select(db, f"digest = ?1 AND {_KEPT}", digest, cutoff)), None)


def open_of(db: Connection, caller: str, cutoff: float) -> list[OutsideTask]:
    return _select(db, f"caller = ?1 AND {_OPEN} AND {_KEPT}", caller, cutoff)


def open_numbers(db: Connection) -> set[int]:
    query = f"SELECT message FROM a2a_tasks INDEXED BY a2a_tasks_open WHERE {_OPEN}"
    return {number for (number,) in db.execute(query)}


def page(db: Connection, wanted: Filter, before: tuple[float, int], most: int) -> list[OutsideTask]:
    """The latest change first."""
    clause = "(changed_at, message) < (?7, ?8) ORDER BY changed_at DESC, message DESC LIMIT ?9"
    return _select(db, f"{_FILTERED} AND {clause}", *wanted, *before, most)


def count(db: Connection, wanted: Filter) -> int:
    return int(
        db.execute(f"SELECT count(*) FROM a2a_tasks WHERE {_FILTERED}", wanted).fetchone()[0]
    )


def put_turn(tx: Transaction, turn: Turn) -> None:
    tx.db.execute("INSERT OR REPLACE INTO a2a_turns VALUES (?, ?, ?, ?)", turn)
    tx.touch(topic(turn.task))


def turns(db: Connection, task: int) -> list[Turn]:
    query = "SELECT message, task, kind, copy FROM a2a_turns WHERE task = ? ORDER BY message"
    return list(map(Turn._make, db.execute(query, (task,))))


def in_use(db: Connection, numbers: Sequence[int], cutoff: float) -> set[int]:
    rows = db.execute(
        f"""SELECT turn.message FROM a2a_turns AS turn JOIN a2a_tasks AS t ON t.message = task
            WHERE turn.message IN {_GIVEN} AND {_KEPT}""",
        (json.dumps(numbers), cutoff),
    )
    return {number for (number,) in rows}


def forget(tx: Transaction, numbers: Sequence[int]) -> None:
    """The tasks that these messages began."""
    for task in _select(tx.db, f"message IN {_GIVEN}", json.dumps(numbers)):
        tx.db.execute("DELETE FROM a2a_turns WHERE task = ?", (task.message,))
        tx.db.execute("DELETE FROM a2a_tasks WHERE message = ?", (task.message,))
        tx.touch(topic(task.message))


def forget_caller(tx: Transaction, caller: str) -> None:
    own = "SELECT message FROM a2a_tasks WHERE caller = ?"
    tx.db.execute(f"DELETE FROM a2a_turns WHERE task IN ({own})", (caller,))
    tx.db.execute("DELETE FROM a2a_tasks WHERE caller = ?", (caller,))


def _select(db: Connection, clause: str, *values: object) -> list[OutsideTask]:
    rows = db.execute(f"SELECT {_COLUMNS} FROM a2a_tasks WHERE {clause}", values)
    return list(map(OutsideTask._make, rows))
