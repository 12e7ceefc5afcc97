"""The giver's record of each task, and of the tasks that it comes after."""

import json
from collections.abc import Collection, Iterator, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import NEVER, Transaction
from mesh.delivery.outbox import EXPIRY
from meshpost.protocol.ids import only_match
from node.mail import messages
from node.mail.tasks.lifecycle import GIVEN_UP, MOVES, UNFINISHED

CHANGED = "tasks"  # Topic: any task has moved.

_GIVEN = "(SELECT value FROM json_each(?1))"
_UNFINISHED = "state IN ('waiting', 'open', 'stalled')"
_SENT = "SELECT 1 FROM task_attempts WHERE message = attempt AND NOT (dropped OR over)"
_EARLIER = "SELECT 1 FROM task_order JOIN tasks AS e ON e.message = earlier WHERE task = t.message"


class Task(NamedTuple):
    message: int  # What its giver wrote. Unless the task had to wait, also its first attempt.
    id: str
    giver: str
    address: str  # Whom it is for: an agent with its node, or a role.
    deadline: float
    state: str
    priority: int = 3
    queue: bool = False
    quiet: bool = False
    heartbeat: float | None = None
    attempt: int | None = None  # The message of its latest.
    notice: int | None = None  # The one that told its giver of its state.
    reason: str | None = None  # Why it stalled, or was given up.
    ended_at: float | None = None

    @property
    def lane(self) -> str:
        """The same for tasks that wait for the same workers, and for the same room."""
        return f"{self.address} {self.giver} {self.queue:d}"


_COLUMNS = ", ".join(Task._fields)


def topic(number: int) -> str:
    """Touched when this task moves."""
    return f"task {number}"


def add(tx: Transaction, task: Task, after: Sequence[Task] = ()) -> None:
    tx.insert_rows(f"tasks ({_COLUMNS})", [task])
    tx.insert_rows("task_order", [(task.message, each.message) for each in after])
    tx.touch_by(EXPIRY, task.deadline)
    tx.touch(CHANGED)


def move(tx: Transaction, task: Task, state: str, reason: str | None = None) -> Task:
    """Store it as it is given, in that state."""
    assert state == task.state or state in MOVES[task.state], (task.state, state)
    if state != task.state:
        tx.log(f"task.{state}", task.message, **({"reason": reason} if reason else {}))
        task = task._replace(ended_at=None if state in UNFINISHED else tx.now)
    task = task._replace(state=state, reason=reason)
    marks = ", ".join("?" * len(task))
    tx.db.execute(f"UPDATE tasks SET ({_COLUMNS}) = ({marks}) WHERE message = ?1", task)
    if state in UNFINISHED:
        tx.touch_by(EXPIRY, task.deadline)
    tx.touch(topic(task.message))
    tx.touch(CHANGED)
    return task


def get(db: Connection, number: int) -> Task | None:
    return next(_select(db, "WHERE message = ?", number), None)


def among(db: Connection, numbers: Sequence[int]) -> list[Task]:
    """In that order, but for any that has been pruned."""
    found = {t.message: t for t in _select(db, f"WHERE message IN {_GIVEN}", json.dumps(numbers))}
    return [found[number] for number in numbers if number in found]


def with_ids(db: Connection, ids: Sequence[str], giver: str) -> list[Task]:
    return list(_select(db, f"WHERE id IN {_GIVEN} AND giver = ?2", json.dumps(ids), giver))


def by_notice(db: Connection, number: int) -> Task | None:
    return next(_select(db, "WHERE notice = ?", number), None)


def find(db: Connection, typed: str, giver: str | None) -> Task:
    """By its id, or the start or end of it."""

    def matching(part: str) -> Iterator[Task]:
        exact = list(_select(db, "WHERE id = ?1 AND coalesce(giver = ?2, 1)", part, giver))
        clause = "WHERE (id GLOB ?1 || '*' OR id GLOB '*' || ?1) AND coalesce(giver = ?2, 1)"
        return iter(exact) if exact else _select(db, clause, part, giver)

    return only_match(typed, "task", "tasks --all", matching)


def listed(db: Connection, after: int, giver: str | None, ended_too: bool) -> Iterator[Task]:
    clause = f"""WHERE {"" if ended_too else f"{_UNFINISHED} AND"} message > ?1
                 AND (?2 IS NULL OR giver = ?2) ORDER BY message"""
    return _select(db, clause, after, giver)


def any_waiting(db: Connection) -> bool:
    return db.execute("SELECT 1 FROM tasks WHERE state = 'waiting'").fetchone() is not None


def count_waiting(db: Connection) -> int:
    return int(db.execute("SELECT count(*) FROM tasks WHERE state = 'waiting'").fetchone()[0])


def count_waiting_here(db: Connection) -> int:
    """Not those that are in another node's queue."""
    query = f"SELECT count(*) FROM tasks WHERE state = 'waiting' AND NOT EXISTS ({_SENT})"
    return int(db.execute(query).fetchone()[0])


def any_moving(db: Connection, giver: str) -> bool:
    query = f"SELECT 1 FROM tasks WHERE {_UNFINISHED} AND state != 'stalled' AND giver = ?"
    return db.execute(query, (giver,)).fetchone() is not None


def earlier(db: Connection, task: Task) -> list[Task]:
    clause = "WHERE message IN (SELECT earlier FROM task_order WHERE task = ?) ORDER BY message"
    return list(_select(db, clause, task.message))


def later(db: Connection, task: Task) -> list[Task]:
    clause = "WHERE message IN (SELECT task FROM task_order WHERE earlier = ?) ORDER BY message"
    return list(_select(db, clause, task.message))


def ready(db: Connection, full: Collection[str]) -> Iterator[Task]:
    """Those that are unsent and wait for no other task, by priority and then age.

    It leaves out the lanes in `full`, to which the caller may add meanwhile.
    """
    clause = f"""WHERE state = 'waiting' AND (priority, message) > (?2, ?3)
                 AND address || ' ' || giver || ' ' || queue NOT IN {_GIVEN}
                 AND NOT EXISTS ({_SENT}) AND NOT EXISTS ({_EARLIER} AND e.state != 'done')
                 ORDER BY priority, message LIMIT 1"""
    last = (-1, 0)
    while task := next(_select(db, clause, json.dumps(list(full)), *last), None):
        yield task
        last = task.priority, task.message


def hopeless(db: Connection, limit: int) -> list[Task]:
    """Those that wait for one that was given up."""
    clause = f"WHERE state = 'waiting' AND EXISTS ({_EARLIER} AND e.state IN {_GIVEN}) LIMIT ?2"
    return list(_select(db, clause, json.dumps(sorted(GIVEN_UP)), limit))


def due_by(db: Connection, wall: float) -> Iterator[Task]:
    return _select(db, f"WHERE {_UNFINISHED} AND deadline <= ?", wall)


def first_deadline_after(db: Connection, wall: float) -> float:
    query = f"SELECT min(deadline) FROM tasks WHERE {_UNFINISHED} AND deadline > ?"
    (first,) = db.execute(query, (wall,)).fetchone()
    return NEVER if first is None else float(first)


def in_use(db: Connection, numbers: Sequence[int], cutoff: float) -> set[int]:
    """The messages, attempts and results of tasks that are still needed, and replies to open ones.

    A task is needed until the cutoff has passed its end, and the ends of those that come after it.
    """
    needed = """(coalesce(t.ended_at >= ?2, 1) OR EXISTS (
                    SELECT 1 FROM task_order JOIN tasks AS l ON l.message = task_order.task
                    WHERE earlier = t.message AND coalesce(l.ended_at >= ?2, 1)))"""
    rows = db.execute(
        f"""SELECT message FROM tasks AS t WHERE message IN {_GIVEN} AND {needed}
            UNION SELECT notice FROM tasks AS t WHERE notice IN {_GIVEN} AND {needed}
            UNION SELECT a.message FROM task_attempts AS a JOIN tasks AS t ON t.message = a.task
                  WHERE a.message IN {_GIVEN} AND {needed}""",
        (json.dumps(numbers), cutoff),
    )
    answered = messages.answered_by(db, numbers)
    clause = f"WHERE id IN {_GIVEN} AND +{_UNFINISHED}"
    still_open = {task.id for task in _select(db, clause, json.dumps(list(answered.values())))}
    return {number for (number,) in rows} | {n for n, to in answered.items() if to in still_open}


def forget(tx: Transaction, numbers: Sequence[int]) -> None:
    given = (json.dumps(numbers),)
    tx.db.execute(f"DELETE FROM task_order WHERE task IN {_GIVEN} OR earlier IN {_GIVEN}", given)
    tx.db.execute(f"DELETE FROM task_attempts WHERE task IN {_GIVEN} OR message IN {_GIVEN}", given)
    tx.db.execute(f"UPDATE tasks SET notice = NULL WHERE notice IN {_GIVEN}", given)
    tx.db.execute(f"DELETE FROM tasks WHERE message IN {_GIVEN}", given)


def _select(db: Connection, clause: str, *values: object) -> Iterator[Task]:
    return map(Task._make, db.execute(f"SELECT {_COLUMNS} FROM tasks AS t {clause}", values))
