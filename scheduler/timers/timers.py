"""Timers: durable heartbeats and reminders, which arrive as ordinary mail."""

from collections.abc import Iterator
from sqlite3 import Connection
from typing import Any, NamedTuple

from envelope.message import Draft, Message
from envelope.ports import Transaction
from meshpost.protocol.data import data_from_text
from meshpost.protocol.ids import new_id, only_match
from meshpost.units import show_time
from scheduler.timers.schedule import Schedule

CHANGED = "timers"  # Topic.
PREVIEW = 2_000  # Characters of a body, in a list.


class Timer(NamedTuple):
    number: int
    id: str
    owner: str
    recipient: str  # A whole address.
    priority: int
    next_at: float
    interval: float | None
    cron: str | None
    zone: str | None
    task: int | None  # A task's heartbeat says how its worker is, and has no body of its own.
    last_beat: str | None
    beats: int
    bounced: int | None  # Which of its beats was the last to bounce.
    body: str
    delay: float | None  # Of a reminder that was set for a duration, and not for a time.
    told_of_pause: bool

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.interval, self.cron, self.zone)

    @property
    def why_paused(self) -> str | None:
        fault = self.schedule.fault(self.next_at)
        return fault and f"{fault}. Set it again, or mend that and restart the node"

    def to_json(self) -> dict[str, Any]:
        paused = f" (paused: {why})" if (why := self.why_paused) else ""
        return {
            "id": self.id,
            "owner": self.owner,
            "to": self.recipient.removeprefix("default/"),
            "priority": f"P{self.priority}",
            "schedule": f"{self.schedule}{paused}",
            "nextAt": show_time(self.next_at),
            "beats": self.beats,
            "body": self.body[:PREVIEW],
        }


def add(
    tx: Transaction,
    draft: Draft,
    schedule: Schedule,
    first: float,
    task: int | None = None,
    delay: float | None = None,
) -> Timer:
    timer_id = new_id()
    heading = (timer_id, draft.sender, draft.to, draft.priority)
    tx.db.execute(
        "INSERT INTO timers VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, 0, NULL, ?, ?, 0)",
        (*heading, first, *schedule, task, draft.body, delay),
    )
    tx.log("timer.set", subject=draft.sender, timer=timer_id, schedule=str(schedule))
    tx.touch(CHANGED)
    return next(_select(tx.db, "WHERE id = ?", timer_id))


def cancel(tx: Transaction, timer: Timer) -> None:
    tx.db.execute("DELETE FROM timers WHERE id = ?", (timer.id,))
    tx.log("timer.cancelled", subject=timer.owner, timer=timer.id)


def stop_heartbeat(tx: Transaction, task: int) -> None:
    tx.db.execute("DELETE FROM timers WHERE task = ?", (task,))


def advance(tx: Transaction, timer: Timer, next_at: float | None) -> None:
    """Store it as it is now. None ends it."""
    if next_at is None:
        tx.db.execute("DELETE FROM timers WHERE id = ?", (timer.id,))
        return
    tx.db.execute(
        "UPDATE timers SET next_at = ?, last_beat = ?, beats = ?, told_of_pause = ? WHERE id = ?",
        (next_at, timer.last_beat, timer.beats, timer.told_of_pause, timer.id),
    )


def shorten_waits(tx: Transaction, reminders_too: bool) -> None:
    """Leave no timer that counts a duration further off than that duration."""
    latest = "?1 + coalesce(interval, delay)" if reminders_too else "?1 + interval"
    tx.db.execute(f"UPDATE timers SET next_at = {latest} WHERE next_at > {latest}", (tx.now,))


def note_bounce(tx: Transaction, beat: Message, refused: bool) -> str | None:
    """What to add to the bounce of this beat. None if its owner is not to get one."""
    facts = data_from_text(beat.data)
    timer = next(_select(tx.db, "WHERE id = ?", facts["timer"]), None)
    if timer and refused:
        cancel(tx, timer)
    if "task" in facts:  # The worker never asked for this heartbeat.
        return None
    if timer is None or timer.schedule == Schedule():
        return ""
    if refused:
        return f"The timer {timer.id} is cancelled. Set it again once its mail is welcome."
    tx.db.execute("UPDATE timers SET bounced = ? WHERE id = ?", (facts["beat"], timer.id))
    if timer.bounced == facts["beat"] - 1:
        return None
    return f"The timer {timer.id} goes on, with no more bounces until a beat has been read."


def count(db: Connection) -> int:
    return int(db.execute("SELECT count(*) FROM timers WHERE task IS NULL").fetchone()[0])


def count_own(db: Connection, owner: str, most: int) -> int:
    query = "SELECT count(*) FROM (SELECT 1 FROM timers WHERE task IS NULL AND owner = ? LIMIT ?)"
    return int(db.execute(query, (owner, most)).fetchone()[0])


def listed(db: Connection, after: int = 0, owner: str | None = None) -> Iterator[Timer]:
    clause = "WHERE task IS NULL AND number > ?1 AND (?2 IS NULL OR owner = ?2) ORDER BY number"
    return _select(db, clause, after, owner)


def find(db: Connection, typed: str, owner: str | None) -> Timer:
    clause = """WHERE (id GLOB ?1 || '*' OR id GLOB '*' || ?1) AND task IS NULL
                AND (?2 IS NULL OR owner = ?2)"""
    return only_match(typed, "timer", "timers", lambda part: _select(db, clause, part, owner))


def due_by(db: Connection, wall: float) -> Iterator[Timer]:
    return _select(db, "WHERE next_at <= ? ORDER BY next_at", wall)


def by_cron(db: Connection) -> list[Timer]:
    return list(_select(db, "WHERE cron IS NOT NULL"))


def _select(db: Connection, clause: str, *values: object) -> Iterator[Timer]:
    return map(Timer._make, db.execute(f"SELECT * FROM timers {clause}", values))
