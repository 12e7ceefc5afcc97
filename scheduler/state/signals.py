"""Signals: the records that wake an agent, or that note an effect."""

import json
from collections.abc import Iterable, Iterator, Sequence
from heapq import merge
from itertools import chain
from operator import attrgetter
from sqlite3 import Connection
from typing import NamedTuple

import ulid

from envelope.address import DEFAULT_PROJECT
from envelope.ports import Transaction
from envelope.priority import Priority
from scheduler.state import agents

MESSAGE = "message.created"
MAX_FAILURES = 3  # Of one signal, before it is given up.

# A signal's stage is finer than the status that users see.
PENDING = "pending"
# As stored. It joins the next activation but starts none: its own failed, or is yet to fetch it.
DEFERRED = "riding"
OUT = "out"  # With an activation, or leased to a reader.
DONE = "done"
CLOSED = "closed"  # It had no target, or was given up.
MOVES = {
    PENDING: {DEFERRED, OUT, DONE, CLOSED},
    DEFERRED: {PENDING, OUT, DONE, CLOSED},
    OUT: {PENDING, DEFERRED, DONE, CLOSED},
    DONE: set[str](),
    CLOSED: set[str](),
}

_WAITING = "stage IN ('pending', 'riding')"  # Spelt as in its index, or SQLite will not use that.


class NewSignal(NamedTuple):
    kind: str
    target: str | None
    priority: int
    size: int = 0
    message: int | None = None
    channel: str | None = None
    source: str | None = None
    source_activation: str | None = None
    useful: bool = False
    chain_root: str | None = None
    chain_depth: int | None = None
    payload: str | None = None  # JSON text. A message's signal has the message instead.


class Signal(NamedTuple):
    kind: str
    target: str | None
    priority: int
    size: int
    message: int | None
    channel: str | None
    source: str | None
    source_activation: str | None
    useful: bool
    chain_root: str | None
    chain_depth: int | None
    payload: str | None
    number: int
    alone: bool  # A batch with it failed, so it is to have an activation to itself.
    stage: str
    created_at: float
    holder: str | None  # The activation or the connection that has it, or last had it.
    handouts: int
    failures: int

    @property
    def is_over(self) -> bool:
        return not MOVES[self.stage]

    @property
    def id(self) -> str:
        """Made on demand: most signals are never shown, and a stored id would need an index."""
        return ulid.from_int(int(self.created_at * 1000) << 80 | self.number).str


_SELECT = f"SELECT {', '.join(Signal._fields)} FROM signals"
_INTO = f"signals ({', '.join(NewSignal._fields)}, stage, created_at)"
urgency = attrgetter("priority", "number")


def topic(agent: str) -> str:
    """Touched when there may be a signal for this agent to take."""
    return f"signals {agent}"


def weight(json_text: str | None) -> int:
    """What structured data adds to a signal's size: a frame limits maps and arrays, too."""
    return 4 * len(json_text or "")


def messages_of(some: Sequence[Signal]) -> list[int]:
    return [each.message for each in some if each.message]


def add(tx: Transaction, signals: Sequence[NewSignal]) -> None:
    rows = [(*each, PENDING if each.target else CLOSED, tx.now) for each in signals]
    tx.insert_rows(_INTO, rows)
    _announce(tx, (each.target for each in signals))


def move(tx: Transaction, signals: Sequence[Signal], stage: str) -> None:
    assert all(stage in MOVES[each.stage] for each in signals), stage
    _update(tx, signals, "stage = ?", stage)
    if stage == PENDING:
        _announce(tx, (each.target for each in signals))


def count_failure(tx: Transaction, signal: Signal) -> None:
    move(tx, [signal], DEFERRED)
    _update(tx, [signal], "failures = failures + 1, alone = 0")


def set_alone(tx: Transaction, signals: Sequence[Signal]) -> None:
    _update(tx, signals, "alone = 1")


def hold(tx: Transaction, signals: Sequence[Signal], activation: str) -> None:
    """They are that activation's from now on, with no lease, wherever they were."""
    change = "stage = 'out', holder = ?, call = NULL, out_at = ?, handouts = max(handouts, 1)"
    _update(tx, signals, change, activation, tx.now)


def offer_again(tx: Transaction, agent: str) -> bool:
    """Have what it failed on start an activation. False if there is none."""
    deferred = list(in_stage(tx.db, agent, DEFERRED))
    move(tx, deferred, PENDING)
    return bool(deferred)


def lease(tx: Transaction, signals: Sequence[Signal], holder: str, call: int | None) -> None:
    assert all(OUT in MOVES[each.stage] for each in signals)
    change = "stage = 'out', holder = ?, call = ?, out_at = ?, handouts = handouts + 1"
    _update(tx, signals, change, holder, call, tx.now)


def hand_out(tx: Transaction, signals: Sequence[Signal], activation: str) -> list[Signal]:
    """Returns them as they are now."""
    lease(tx, signals, activation, None)
    return [s._replace(stage=OUT, holder=activation, handouts=s.handouts + 1) for s in signals]


def in_stage(db: Connection, agent: str, stage: str, after: Sequence[int] = ()) -> Iterator[Signal]:
    """An agent's pending or deferred signals, by priority and then age. Read as they are taken."""
    # With the stage as a parameter, SQLite would plan the statement again at each use.
    clause = f"""WHERE {_WAITING} AND target = ? AND stage = '{stage}'
                 AND (priority, number) > (?, ?) ORDER BY priority, number"""
    return _select(db, clause, agent, *(after or (-1, 0)))


def waiting(db: Connection, agent: str, after: Sequence[int] = ()) -> Iterator[Signal]:
    pending, deferred = (in_stage(db, agent, stage, after) for stage in (PENDING, DEFERRED))
    first = next(deferred, None)
    return pending if first is None else merge(pending, chain([first], deferred), key=urgency)


def unread(db: Connection, agent: str, after: Sequence[int] = ()) -> Iterator[Signal]:
    """Those that wait, and those that are out but not yet done with."""
    out = [each for each in out_for(db, agent) if urgency(each) > tuple(after)]
    return merge(waiting(db, agent, after), sorted(out, key=urgency), key=urgency)


def count_waiting(db: Connection, agent: str) -> int:
    query = f"SELECT count(*) FROM signals WHERE {_WAITING} AND target = ?"
    return int(db.execute(query, (agent,)).fetchone()[0])


def count_waiting_posts(db: Connection, agent: str) -> int:
    query = f"SELECT count(channel) FROM signals WHERE {_WAITING} AND target = ?"
    return int(db.execute(query, (agent,)).fetchone()[0])


def any_waiting(db: Connection, project: str) -> bool:
    query = f"""SELECT 1 FROM signals CROSS JOIN agents ON address = target
                WHERE {_WAITING} AND target >= ?1 AND target < ?2 AND project = ?3"""
    # The local parts of a named project's agents all start with its name and a slash.
    span = ("", "~") if project == DEFAULT_PROJECT else (f"{project}/", f"{project}0")
    return db.execute(query, (*span, project)).fetchone() is not None


def has_p0_after(db: Connection, agent: str, number: int) -> bool:
    first = next(in_stage(db, agent, PENDING, (Priority.P0, number)), None)
    return first is not None and first.priority == Priority.P0


def held_by(db: Connection, holder: str, call: int | None = None) -> list[Signal]:
    clause = "WHERE stage = 'out' AND holder = ? AND coalesce(call = ?, 1) ORDER BY number"
    return list(_select(db, clause, holder, call))


def held_last(db: Connection, holder: str, after: float) -> list[Signal]:
    held = "FROM signals WHERE stage = 'out' AND holder = ?1"
    clause = f"WHERE number IN (SELECT number {held} AND out_at = (SELECT max(out_at) {held}))"
    return list(_select(db, f"{clause} AND out_at > ?2", holder, after))


def leased(db: Connection, before: float) -> list[Signal]:
    return list(_select(db, "WHERE stage = 'out' AND call IS NOT NULL AND out_at <= ?", before))


def oldest_lease(db: Connection) -> float | None:
    query = "SELECT min(out_at) FROM signals WHERE stage = 'out' AND call IS NOT NULL"
    oldest: float | None = db.execute(query).fetchone()[0]
    return oldest


def out_for(db: Connection, agent: str) -> list[Signal]:
    return list(_select(db, "WHERE stage = 'out' AND target = ?", agent))


def unfinished(db: Connection, messages: Iterable[int]) -> list[Signal]:
    clause = """WHERE message IN (SELECT value FROM json_each(?))
                AND stage != 'done' AND stage != 'closed'"""
    return list(_select(db, clause, json.dumps(list(messages))))


def any_unfinished(db: Connection, message: int) -> bool:
    """From the last, since a post's members mostly finish with it in their order."""
    query = """SELECT 1 FROM signals WHERE message = ? AND +stage IN ('pending', 'riding', 'out')
               ORDER BY number DESC LIMIT 1"""
    return db.execute(query, (message,)).fetchone() is not None


def by_numbers(db: Connection, numbers: Iterable[int]) -> list[Signal]:
    clause = "WHERE number IN (SELECT value FROM json_each(?)) ORDER BY priority, number"
    return list(_select(db, clause, json.dumps(list(numbers))))


def by_ids(db: Connection, ids: Sequence[str]) -> list[Signal]:
    wanted = set(ids)
    numbers = (ulid.from_str(each).int & (2**63 - 1) for each in wanted)
    return [each for each in by_numbers(db, numbers) if each.id in wanted]


def listed(db: Connection, after: int, agent: str | None) -> Iterator[Signal]:
    clause = "WHERE number > ?1 AND (?2 IS NULL OR ?2 IN (target, source)) ORDER BY number"
    return _select(db, clause, after, agent)


def messages_sent_by(db: Connection, activation: str, after: int) -> list[int]:
    query = """SELECT DISTINCT message FROM signals
               WHERE number > ? AND source_activation = ? AND +message IS NOT NULL"""
    return [message for (message,) in db.execute(query, (after, activation))]


def last_number(db: Connection) -> int:
    return int(db.execute("SELECT coalesce(max(number), 0) FROM signals").fetchone()[0])


def _announce(tx: Transaction, targets: Iterable[str | None]) -> None:
    for target in filter(None, dict.fromkeys(targets)):
        tx.touch(topic(target))
        agents.mark_due(tx, target)


def _update(tx: Transaction, signals: Sequence[Signal], change: str, *values: object) -> None:
    if signals:
        tx.db.execute(
            f"UPDATE signals SET {change} WHERE number IN (SELECT value FROM json_each(?))",
            (*values, json.dumps([each.number for each in signals])),
        )


def _select(db: Connection, clause: str, *values: object) -> Iterator[Signal]:
    return map(Signal._make, db.execute(f"{_SELECT} {clause}", values))
