"""Timers: durable heartbeats and reminders, which arrive as ordinary mail."""

import json
import logging
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from sqlite3 import Connection
from typing import Any, NamedTuple

import trio

from envelope.message import TIMER, Draft, Message
from envelope.ports import NEVER, Clock, Store, Transaction
from meshpost.protocol.data import data_from_text
from meshpost.protocol.ids import new_id, only_match
from meshpost.units import show_duration, show_time
from scheduler.ports import Mailer
from scheduler.state import agents
from scheduler.timers.schedule import Schedule

CHANGED = "timers"  # Topic.
AT_ONCE = 200  # Beats in one commit.
PREVIEW = 2_000  # Characters of a body, in a list.
MAX_LOGGED = 100_000  # Paused timers that are remembered as logged.
CLOCK_CHECK = 10  # Seconds between checks for a clock that was set back.

log = logging.getLogger(__name__)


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
    tx: Transaction, draft: Draft, schedule: Schedule, first: float, task: int | None = None
) -> Timer:
    timer_id = new_id()
    tx.db.execute(
        "INSERT INTO timers VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, 0, NULL, ?)",
        (timer_id, draft.sender, draft.to, draft.priority, first, *schedule, task, draft.body),
    )
    tx.log("timer.set", subject=draft.sender, timer=timer_id, schedule=str(schedule))
    tx.touch(CHANGED)
    return next(_select(tx.db, "WHERE id = ?", timer_id))


def cancel(tx: Transaction, timer: Timer) -> None:
    tx.db.execute("DELETE FROM timers WHERE id = ?", (timer.id,))
    tx.log("timer.cancelled", subject=timer.owner, timer=timer.id)


def stop_heartbeat(tx: Transaction, task: int) -> None:
    tx.db.execute("DELETE FROM timers WHERE task = ?", (task,))


def fire(mailer: Mailer, tx: Transaction) -> float:
    """Send the beats that are due. Returns when the next one is."""
    for timer in _first(tx.db, tx.now, AT_ONCE):
        beat, beats = timer.last_beat, timer.beats
        if beat is None or not mailer.is_unread(tx.db, beat):
            beat, beats = mailer.notify(tx, _beat(tx, mailer, timer)), beats + 1
        if (next_at := timer.schedule.after(timer.next_at, tx.now)) is None:
            tx.db.execute("DELETE FROM timers WHERE id = ?", (timer.id,))
        else:
            tx.db.execute(
                "UPDATE timers SET next_at = ?, last_beat = ?, beats = ? WHERE id = ?",
                (next_at, beat, beats, timer.id),
            )
    return min((timer.next_at for timer in _first(tx.db, NEVER, 1)), default=NEVER)


async def follow_clock(store: Store, clock: Clock) -> None:
    """A clock that is set back must not silence a heartbeat for longer than its interval."""

    def pull_in(tx: Transaction) -> None:
        query = "UPDATE timers SET next_at = ?1 + interval WHERE next_at > ?1 + interval"
        if tx.db.execute(query, (tx.now,)).rowcount:
            tx.touch(CHANGED)

    while True:
        offset = clock.now() - trio.current_time()
        await store.insist(pull_in)
        while (latest := clock.now() - trio.current_time()) > offset - 1:
            offset = latest
            await trio.sleep(CLOCK_CHECK)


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


def listed(db: Connection, after: int = 0, owner: str | None = None) -> Iterator[Timer]:
    clause = "WHERE task IS NULL AND number > ?1 AND (?2 IS NULL OR owner = ?2) ORDER BY number"
    return _select(db, clause, after, owner)


def find(db: Connection, typed: str, owner: str | None) -> Timer:
    clause = """WHERE (id GLOB ?1 || '*' OR id GLOB '*' || ?1) AND task IS NULL
                AND (?2 IS NULL OR owner = ?2)"""
    return only_match(typed, "timer", "timers", lambda part: _select(db, clause, part, owner))


def _first(db: Connection, until: float, most: int) -> list[Timer]:
    in_order = _select(db, "WHERE next_at <= ? ORDER BY next_at", until)
    return list(islice(filter(_can_fire, in_order), most))


def _can_fire(timer: Timer) -> bool:
    """One that cannot stays due and unchanged, so it goes on once its schedule can be followed."""
    if why := timer.why_paused:
        _log_once(f"the timer {timer.id} of {timer.owner} is paused: {why}")
    return not why


@lru_cache(maxsize=MAX_LOGGED)
def _log_once(line: str) -> None:
    log.warning("%s", line)


def _beat(tx: Transaction, mailer: Mailer, timer: Timer) -> Draft:
    facts = {"timer": timer.id, "due": show_time(timer.next_at), "beat": timer.beats + 1}
    draft = Draft(timer.owner, timer.recipient, timer.body, timer.priority, TIMER, automatic=True)
    if timer.task:
        task, agent = mailer.load(tx.db, [timer.task])[timer.task], agents.get(tx.db, timer.owner)
        status = agent.status.status if agent else "the operator"
        duration = f", for {show_duration(tx.now - agent.since)} now" if agent else ""
        facts |= {"task": task.id, "worker": task.destination, "workerStatus": status}
        body = f"The task {task.id} is not finished. {task.destination} is {status}{duration}."
        draft = draft._replace(body=body, answers=task)
    return draft._replace(data=json.dumps(facts))


def _select(db: Connection, clause: str, *values: object) -> Iterator[Timer]:
    return map(Timer._make, db.execute(f"SELECT * FROM timers {clause}", values))
