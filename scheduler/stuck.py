"""What the scheduler should be acting on, read from the tables and not from its own notes."""

import json
from collections.abc import Sequence
from sqlite3 import Connection

from scheduler.sentinels import registry
from scheduler.sentinels.registry import Sentinel
from scheduler.state import agents, budgets, projects
from scheduler.state.agents import Agent
from scheduler.timers.timers import Timer


def idle_with_signals(db: Connection, attached: bool, most: int) -> list[Agent]:
    """Those that no operator or budget holds back, by how long they have been quiet or failed."""
    rows = db.execute(
        f"""SELECT address FROM agents JOIN projects ON name = project
           WHERE agents.state IN (?, ?) AND projects.state = ? AND (runner = ?) = ? AND EXISTS (
               SELECT 1 FROM signals WHERE stage IN ('pending', 'riding') AND target = address
           ) AND NOT {budgets.HOLDS_BACK} ORDER BY agents.since LIMIT ?""",
        (agents.QUIET, agents.FAILED, projects.RUNNING, agents.ATTACHED, attached, most),
    )
    return [agents.named(db, address) for (address,) in rows.fetchall()]


def overdue_sentinel(db: Connection, now: float, but: Sequence[str]) -> Sentinel | None:
    """The armed one whose time ran out first."""
    query = """SELECT id FROM sentinels INDEXED BY sentinels_armed
               WHERE state = 'armed' AND deadline <= ?
               AND id NOT IN (SELECT value FROM json_each(?)) ORDER BY deadline LIMIT 1"""
    row = db.execute(query, (now, json.dumps(but))).fetchone()
    return registry.get(db, row[0]) if row else None


def overdue_timers(db: Connection, now: float, most: int) -> list[Timer]:
    """Those that were due first."""
    query = f"SELECT {', '.join(Timer._fields)} FROM timers WHERE next_at <= ? ORDER BY next_at"
    return list(map(Timer._make, db.execute(f"{query} LIMIT ?", (now, most))))
