"""This node's agents: their rows, their states, and what the mesh is told of them."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope import status
from envelope.address import split_local_part
from envelope.ports import NEVER, Transaction
from envelope.status import MAX_AGENTS, OWN_STATUS, AgentStatus, StatusNews
from meshpost.errors import NotFound, Refused
from meshpost.text import did_you_mean
from scheduler.ports import TICK
from scheduler.state import budgets, projects

ATTACHED = "attached"

QUIET, RUNNING, FAILED, STOPPED = "quiet", "running", "failed", "stopped"
MOVES = {
    QUIET: {RUNNING, FAILED, STOPPED},  # It fails without a run if its settings are unusable.
    RUNNING: {QUIET, FAILED, STOPPED},
    FAILED: {RUNNING, QUIET, STOPPED},
    STOPPED: {QUIET, RUNNING},
}
_SEEN_AS = {
    QUIET: status.IDLE,
    RUNNING: status.BUSY,
    FAILED: status.FAILED,
    STOPPED: status.STOPPED,
}
_NEXT = "(SELECT coalesce(max(number), 0) + 1 FROM activations)"
_LISTED = "+ended_at IS NULL"


class Agent(NamedTuple):
    address: str  # Its local part.
    project: str
    role: str | None
    runner: str
    declared: bool  # By a file, and not by a command.
    state: str
    since: float
    # 0 when the tick need not look at it; else the number of the next activation at that time.
    due: int
    # When it is nudged, if quiet or failed; when its `busy` lapses, if attached.
    alarm_at: float | None
    activation: str | None  # Its latest.
    error: str | None
    no_effect_nudges: int  # In a row.
    failed_nudges: int
    wants_disk: int  # Bytes of input that it waits for room for, or 0.
    for_session: bool = False  # A client's session named it, and it ends with that session.
    ended_at: float | None = None  # From then on it is in no listing, role or channel.

    @property
    def name(self) -> str:
        return split_local_part(self.address)[1]

    @property
    def status(self) -> AgentStatus:
        return AgentStatus(self.address, self.role, _SEEN_AS[self.state], self.since)


class RoleHolder(NamedTuple):
    address: str
    paused: bool  # Its project is not running, or a budget is spent.
    attached: bool


class Place(NamedTuple):
    """In the queue for slots. The least goes first."""

    rank: int
    first_signal: int


class Revision(NamedTuple):
    """The numbers of the last change to an agent, removal of one, and change to a project."""

    agents: int
    removal: int
    projects: int


_COLUMNS = ", ".join(Agent._fields)


def get(db: Connection, address: str) -> Agent | None:
    return next(iter(_select(db, "WHERE address = ?", address)), None)


def named(db: Connection, address: str) -> Agent:
    if agent := get(db, address):
        return agent
    otherwise = f"Add it with `meshpost agents add {address}`, or in node.yaml."
    advice = did_you_mean(address, addresses(db), otherwise)
    raise NotFound(f"There is no agent {address!r} on this node. {advice}")


def addresses(db: Connection) -> list[str]:
    return [address for (address,) in db.execute(f"SELECT address FROM agents WHERE {_LISTED}")]


def everyone(db: Connection) -> list[Agent]:
    return _select(db, f"WHERE {_LISTED} ORDER BY address")


def of_open_sessions(db: Connection) -> list[Agent]:
    return _select(db, "WHERE for_session AND ended_at IS NULL")


def ended(db: Connection, most: int = -1) -> list[Agent]:
    """The one that ended first comes first."""
    return _select(db, "WHERE for_session AND ended_at > 0 ORDER BY ended_at LIMIT ?", most)


def count_ended(db: Connection) -> int:
    query = "SELECT count(*) FROM agents WHERE for_session AND ended_at > 0"
    return int(db.execute(query).fetchone()[0])


def failed(db: Connection) -> list[Agent]:
    return _select(db, "WHERE state = ? ORDER BY since", FAILED)


def in_project(db: Connection, project: str) -> list[Agent]:
    return _select(db, f"WHERE project = ? AND {_LISTED}", project)


def in_role(db: Connection, role: str | None) -> list[Agent]:
    return _select(db, f"WHERE role = ? AND {_LISTED} ORDER BY address", role)


def with_roles(db: Connection, address: str | None = None) -> list[RoleHolder]:
    """Every agent that has a role, or only the one at `address`."""
    query = f"""SELECT address, projects.state != ? OR {budgets.HOLDS_BACK}, runner = ?
               FROM agents JOIN projects ON name = project WHERE role IS NOT NULL AND {_LISTED}"""
    values = [projects.RUNNING, ATTACHED]
    if address is not None:
        query += " AND address = ?"
        values.append(address)
    rows = db.execute(query, values)
    return [RoleHolder(agent, bool(paused), bool(attached)) for agent, paused, attached in rows]


def roles(db: Connection) -> list[str]:
    query = f"SELECT DISTINCT role FROM agents WHERE role IS NOT NULL AND {_LISTED} ORDER BY role"
    return [role for (role,) in db.execute(query)]


def all_quiet(db: Connection, project: str) -> bool:
    others = "SELECT 1 FROM agents WHERE project = ? AND state IN (?, ?, ?)"
    return db.execute(others, (project, RUNNING, FAILED, STOPPED)).fetchone() is None


def newly_due(db: Connection) -> list[Agent]:
    """Those that may have a signal to act on, and have changed since they were given a place."""
    return _select(db, "INDEXED BY agents_due WHERE due AND rank IS NULL ORDER BY due, address")


def next_in_queue(db: Connection, after: Place | None) -> tuple[Agent, Place] | None:
    where = "(rank, first_signal) > (?, ?)" if after else "rank IS NOT NULL"
    query = f"""SELECT {_COLUMNS}, rank, first_signal FROM agents INDEXED BY agents_due
                WHERE due AND {where} ORDER BY rank, first_signal LIMIT 1"""
    row = db.execute(query, after or ()).fetchone()
    return (Agent(*row[:-2]), Place(*row[-2:])) if row else None


def revision(db: Connection) -> Revision:
    return Revision(*db.execute("SELECT revision, removal, projects FROM roster").fetchone())


def projects_of_changed(db: Connection, after: int) -> set[str]:
    query = "SELECT project FROM agents INDEXED BY agents_by_revision WHERE revision > ?"
    return {project for (project,) in db.execute(query, (after,))}


def alarmed(db: Connection, now: float) -> list[Agent]:
    return _select(db, "WHERE alarm_at <= ?", now)


def next_alarm(db: Connection, now: float) -> float:
    (first,) = db.execute("SELECT min(alarm_at) FROM agents WHERE alarm_at > ?", (now,)).fetchone()
    return NEVER if first is None else float(first)


def put(tx: Transaction, address: str, role: str | None, runner: str, declared: bool) -> Agent:
    known = get(tx.db, address)
    if known and (known.role, known.runner, known.declared) == (role, runner, declared):
        return known
    if not known and tx.db.execute("SELECT count(*) FROM agents").fetchone()[0] >= MAX_AGENTS:
        raise Refused(f"A node has at most {MAX_AGENTS:,} agents. Remove one first.")
    project = split_local_part(address)[0]
    tx.db.execute(
        f"""INSERT INTO agents
            (address, project, role, runner, declared, state, since, revision, due)
            VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, {_NEXT})
            ON CONFLICT (address) DO UPDATE
            SET role = ?3, runner = ?4, declared = ?5, revision = ?8, due = excluded.due,
                rank = NULL, for_session = for_session AND NOT ?5, ended_at = NULL""",
        (address, project, role, runner, declared, QUIET, tx.now, _revise(tx)),
    )
    tx.log("agent.updated" if known else "agent.added", subject=address, role=role, runner=runner)
    return named(tx.db, address)


def open_for_session(tx: Transaction, address: str, role: str | None) -> None:
    """`role` is for a new one. One that had ended is listed again, with its mail."""
    if (known := get(tx.db, address)) is None:
        put(tx, address, role, ATTACHED, declared=False)
        tx.db.execute("UPDATE agents SET for_session = 1 WHERE address = ?", (address,))
    elif known.ended_at is not None:
        query = "UPDATE agents SET ended_at = NULL, since = ?, revision = ? WHERE address = ?"
        tx.db.execute(query, (tx.now, _revise(tx), address))
        tx.log("agent.resumed", subject=address)


def end(tx: Transaction, agent: Agent) -> None:
    """To the mesh it is as if removed."""
    tx.db.execute("UPDATE agents SET ended_at = ? WHERE address = ?", (tx.now, agent.address))
    tx.db.execute("UPDATE roster SET removal = ?", (_revise(tx),))
    tx.log("agent.ended", subject=agent.address)


def move(tx: Transaction, agent: Agent, state: str, error: str | None = None) -> Agent:
    """`since` starts again, even in the same state. Any alarm is cleared."""
    assert state == agent.state or state in MOVES[agent.state], (agent.state, state)
    tx.db.execute(
        f"""UPDATE agents
            SET state = ?, since = ?, error = ?, revision = ?, alarm_at = NULL, due = {_NEXT},
                rank = NULL, wants_disk = 0
            WHERE address = ?""",
        (state, tx.now, error, _revise(tx), agent.address),
    )
    if state != agent.state:
        tx.log(f"agent.{state}", subject=agent.address)
    return agent._replace(state=state, since=tx.now, error=error, alarm_at=None, wants_disk=0)


def remember(tx: Transaction, agent: Agent) -> None:
    """Store its alarm, its latest activation and its counts of nudges."""
    tx.db.execute(
        """UPDATE agents SET alarm_at = ?, activation = ?, no_effect_nudges = ?, failed_nudges = ?
           WHERE address = ?""",
        (
            agent.alarm_at,
            agent.activation,
            agent.no_effect_nudges,
            agent.failed_nudges,
            agent.address,
        ),
    )
    tx.touch(TICK)


def wait_for_disk(tx: Transaction, agent: Agent, size: int) -> None:
    if not agent.wants_disk:
        tx.log("agent.waiting_for_disk", subject=agent.address, bytes=size)
    if size != agent.wants_disk:
        tx.db.execute("UPDATE agents SET wants_disk = ? WHERE address = ?", (size, agent.address))


def mark_due(tx: Transaction, address: str) -> None:
    """One that already waits keeps its seniority, and has its place worked out again."""
    query = f"""UPDATE agents SET due = iif(due, due, {_NEXT}), rank = NULL
                WHERE address = ? AND (NOT due OR rank IS NOT NULL) AND runner != ?"""
    if tx.db.execute(query, (address, ATTACHED)).rowcount:
        tx.touch(TICK)


def enqueue(tx: Transaction, address: str, place: Place) -> None:
    query = "UPDATE agents SET rank = ?, first_signal = ? WHERE address = ?"
    tx.db.execute(query, (*place, address))


def clear_due(tx: Transaction, address: str) -> None:
    tx.db.execute("UPDATE agents SET due = 0, rank = NULL WHERE address = ?", (address,))


def delete(tx: Transaction, agent: Agent) -> None:
    tx.db.execute("DELETE FROM agents WHERE address = ?", (agent.address,))
    tx.db.execute("UPDATE roster SET removal = ?", (_revise(tx),))
    tx.log("agent.removed", subject=agent.address)


def announce(tx: Transaction, some: Sequence[str]) -> None:
    """Have these told to the mesh again, though their states are as they were."""
    if some:
        number = _revise(tx)
        query = "UPDATE agents SET revision = ? WHERE address = ?"
        tx.db.executemany(query, [(number, address) for address in some])


def news(db: Connection, after: int | None) -> StatusNews | None:
    latest, removal, _ = revision(db)
    if after == latest:
        return None
    whole = after is None or after < removal
    changed = _select(db, f"WHERE revision > ? AND {_LISTED}", 0 if whole else after)
    return StatusNews(latest, whole, [agent.status for agent in changed])


def _revise(tx: Transaction) -> int:
    tx.touch(TICK)
    tx.touch(OWN_STATUS)
    tx.db.execute("UPDATE roster SET revision = revision + 1")
    return int(tx.db.execute("SELECT revision FROM roster").fetchone()[0])


def _select(db: Connection, clause: str, *values: object) -> list[Agent]:
    rows = db.execute(f"SELECT {_COLUMNS} FROM agents {clause}", values)
    return [Agent(*row) for row in rows]
