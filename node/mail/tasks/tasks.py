"""The giver's side of a task: it is outstanding until one word of its end has come."""

from collections.abc import Iterator, Mapping
from itertools import takewhile
from sqlite3 import Connection
from typing import NamedTuple

from envelope.message import MESSAGE, TASK, TIMER, Message
from envelope.ports import NEVER, Transaction
from mesh.delivery.outbox import EXPIRY
from meshpost.protocol.data import data_from_text
from meshpost.protocol.lifecycle import State

# The worker's node ends the task at its deadline. We wait this much longer for its word.
GRACE = 2

OPEN = "open"
DONE, BLOCKED, EXHAUSTED = "done", "blocked", "exhausted"

_LATE = "This came after the wait for the task had ended.\n\n"
# A task for one of this node's own agents is ended by its sentinel, after a last look.
_UNWATCHED = """state = 'open' AND NOT EXISTS (
    SELECT 1 FROM sentinels WHERE task = tasks.message AND sentinels.state = 'armed')"""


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
    query = "UPDATE tasks SET state = ?1, ended_at = ?2 WHERE message = ?3 AND state != ?1"
    if tx.db.execute(query, (state, tx.now, task.message)).rowcount:
        tx.log(f"task.{state}", task.message)
    tx.db.execute("UPDATE tasks SET heard = ? WHERE message = ?", (heard, task.message))


def about(db: Connection, notice: Message) -> Task | None:
    """The task that this is a heartbeat or the end of, if it is from its worker to its giver."""
    if notice.reply_to is None or not (notice.kind == TIMER or is_ending(notice)):
        return None
    clause = "WHERE id = ? AND giver = ? AND worker = ?"
    return next(_select(db, clause, notice.reply_to, notice.recipient, notice.source), None)


def awaits(db: Connection, task: Task, notice: Message) -> bool:
    """Its worker's node owes us one end, and until then one unread heartbeat at a time."""
    return not task.heard and (is_ending(notice) or not unread_beats(db, task))


def unread_beats(db: Connection, task: Task) -> list[int]:
    rows = db.execute(
        """SELECT number, state FROM messages JOIN mailbox ON message = number
           WHERE reply_to = ? AND kind = ? AND sender || '@' || sender_node = ?
           AND state IN ('delivered', 'read') ORDER BY number DESC""",
        (task.id, TIMER, task.worker),
    )
    return [number for number, _ in takewhile(lambda row: row[1] == State.DELIVERED, rows)]


def hear(tx: Transaction, task: Task, number: int, notice: Message) -> bool:
    """Note a delivered notice. False if it is stale: the giver has already had an end."""
    if task.heard or not is_ending(notice):
        return task.state == OPEN
    state = notice.kind.removeprefix("sentinel.")
    if state == "matched":
        data = data_from_text(notice.data)
        state = BLOCKED if isinstance(data, dict) and data.get("status") == BLOCKED else DONE
    is_late = task.state != OPEN and state in (DONE, BLOCKED)
    if is_late:  # The report must not be lost, and must not pass for a second end.
        query = "UPDATE messages SET kind = ?, body = ? || body WHERE number = ?"
        tx.db.execute(query, (MESSAGE, _LATE, number))
    is_news = task.state == OPEN or is_late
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
    return list(_select(db, f"WHERE {_UNWATCHED} AND deadline <= ? LIMIT ?", now - GRACE, limit))


def next_expiry(db: Connection, now: float) -> float:
    """It is asked for each message that is sent, so it looks at no task that is not yet due."""
    if overdue(db, now, 1):
        return now
    query = "SELECT min(deadline) FROM tasks WHERE state = 'open' AND deadline > ?"
    (first,) = db.execute(query, (now - GRACE,)).fetchone()
    return NEVER if first is None else float(first) + GRACE


def _select(db: Connection, clause: str, *values: object) -> Iterator[Task]:
    return map(Task._make, db.execute(f"SELECT * FROM tasks {clause}", values))
