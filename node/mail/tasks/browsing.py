"""Tasks for a person to browse. Each query walks an index, and stops after a page."""

import json
from collections.abc import Set
from sqlite3 import Connection
from typing import NamedTuple

from node.mail.tasks import attempts, runs, tasks
from node.mail.tasks.lifecycle import BLOCKED, OPEN, STALLED, WAITING
from node.mail.tasks.runs import Run
from node.mail.tasks.tasks import Task

MAX_PLAN, MAX_ORDER = 5_000, 20_000  # The tasks of one plan that are read, and its pairs.

_UNFINISHED = "state IN ('waiting', 'open', 'stalled')"
_IN_TROUBLE = "INDEXED BY tasks_in_trouble WHERE state IN ('stalled', 'blocked')"
_GIVEN = "(SELECT value FROM json_each(?1))"


class Plan(NamedTuple):
    """Tasks that `after` joins."""

    states: dict[int, str]
    order: list[tuple[int, int]]  # A task, and one that it comes after.
    is_whole: bool


def counts(db: Connection, giver: str | None = None) -> dict[str, int]:
    """Of the tasks that were given from this node, those that may yet move, by state."""
    found = dict.fromkeys((WAITING, OPEN, STALLED, BLOCKED), 0)
    for source in (f"INDEXED BY tasks_unfinished WHERE {_UNFINISHED}", _IN_TROUBLE):
        query = f"""SELECT state, count(*) FROM tasks {source} AND coalesce(giver = ?, 1)
                    GROUP BY state"""
        found.update(db.execute(query, (giver,)))
    return found


def count_in_trouble(db: Connection) -> int:
    return int(db.execute(f"SELECT count(*) FROM tasks {_IN_TROUBLE}").fetchone()[0])


def in_trouble(db: Connection, limit: int) -> list[Task]:
    """Those that are stalled or blocked, and so wait for their giver. Oldest first."""
    return _tasks(db, f"{_IN_TROUBLE} ORDER BY message LIMIT ?", limit)


def in_states(db: Connection, states: Set[str], since: float, limit: int) -> tuple[int, list[Task]]:
    """How many there are that had not ended by `since`, and the newest. It reads every task."""
    clause = f"WHERE state IN {_GIVEN} AND coalesce(ended_at > ?2, 1)"
    values = json.dumps(sorted(states)), since
    (count,) = db.execute(f"SELECT count(*) FROM tasks {clause}", values).fetchone()
    return count, _tasks(db, f"{clause} ORDER BY message DESC LIMIT ?3", *values, limit)


def given(db: Connection, before: int, limit: int, ended_too: bool) -> list[Task]:
    """Newest first."""
    source = "WHERE" if ended_too else f"INDEXED BY tasks_unfinished WHERE {_UNFINISHED} AND"
    return _tasks(db, f"{source} message < ? ORDER BY message DESC LIMIT ?", before, limit)


def taken(db: Connection, before: int, limit: int, ended_too: bool) -> list[Run]:
    """The latest run of each task that was not given from this node. Newest first."""
    query = f"""SELECT message FROM task_runs AS r
                WHERE {"" if ended_too else "state != 'ended' AND"} message < ?
                AND NOT EXISTS (SELECT 1 FROM task_attempts WHERE message = r.message)
                AND NOT EXISTS (SELECT 1 FROM task_runs
                                WHERE task = r.task AND giver = r.giver AND message > r.message)
                ORDER BY message DESC LIMIT ?"""
    found = (runs.get(db, number) for (number,) in db.execute(query, (before, limit)))
    return [each for each in found if each]


def task_of(db: Connection, number: int) -> int | None:
    """The task or the run that this message is, is an attempt of, or told the state of."""
    if attempt := attempts.get(db, number):
        return attempt.task
    found = tasks.get(db, number) or tasks.by_notice(db, number) or runs.get(db, number)
    return found.message if found else None


def plan_of(db: Connection, number: int) -> Plan:
    members, newest, order = {number}, {number}, set[tuple[int, int]]()
    query = f"""SELECT task, earlier FROM task_order WHERE task IN {_GIVEN}
                UNION ALL SELECT task, earlier FROM task_order WHERE earlier IN {_GIVEN} LIMIT ?2"""
    while newest and len(members) < MAX_PLAN and len(order) < MAX_ORDER:
        order.update(pairs := db.execute(query, (json.dumps([*newest]), MAX_ORDER)).fetchall())
        newest = {each for pair in pairs for each in pair} - members
        members |= newest
    query = f"SELECT message, state FROM tasks WHERE message IN {_GIVEN}"
    is_whole = not newest and len(order) < MAX_ORDER
    return Plan(dict(db.execute(query, (json.dumps([*members]),))), list(order), is_whole)


def _tasks(db: Connection, clause: str, *values: object) -> list[Task]:
    numbers = db.execute(f"SELECT message FROM tasks {clause}", values)
    return [task for (number,) in numbers if (task := tasks.get(db, number))]
