"""Sessions that are agents of their own: giving each a name, and ending the agent with it.

A name outlasts its agent, and the agent its session. While the agent is there its mail waits for
the session to be resumed; while the name is there no other session gets it.
"""

from sqlite3 import Connection
from typing import NamedTuple

from envelope.limits import Limits
from envelope.ports import NEVER, Transaction
from scheduler.attached import sessions, spelling, turns
from scheduler.attached.origin import Unnamed
from scheduler.attached.processes import CODEX
from scheduler.attached.sessions import NAMELESS, Session
from scheduler.state import agents
from scheduler.state.agents import Agent

MAX_ENDED = 1_000  # Agents whose mail waits. The one that ended first gives way.
MAX_NAMES = 10_000
JUST_NOW = 5  # Seconds between the two hooks of a `/clear`.
CLEAR, RESUME = "clear", "resume"


class Name(NamedTuple):
    agent: str
    client: str
    session: str
    folder: str
    pid: int  # Of the process that shows it to the user, or 0.
    started: float
    is_told: bool
    used_at: float


class Opening(NamedTuple):
    """What a hook knows of its session."""

    client: str
    session: str
    folder: str
    branch: str | None = None
    role: str | None = None
    source: str | None = None  # Why it began, in the client's word.


_COLUMNS = ", ".join(Name._fields)


def open_session(tx: Transaction, limits: Limits, opening: Opening, found: Unnamed) -> Name | None:
    """None if too many are open. The session is stored all the same, so that its shell is known."""
    session = found.session._replace(client=opening.client)
    name = _known(tx.db, opening) or _before_clear(tx, opening, found)
    if name and sessions.current(tx.db, session._replace(agent=name.agent)):
        return name
    for other in sessions.everyone(tx.db):
        if _is_superseded(other, session, opening, name):
            turns.close(tx, other)
    agent = agents.get(tx.db, name.agent) if name else None
    if agent is None or agent.ended_at is not None:
        end_deserted(tx)
        if len(agents.of_open_sessions(tx.db)) >= limits.sessions:
            turns.admit(tx, sessions.current(tx.db, session) or session)
            return None
    if nameless := sessions.current(tx.db, session):
        turns.close(tx, nameless)
    _forget_old(tx, limits)
    address = name.agent if name else _free_name(tx.db, opening)
    agents.open_for_session(tx, address, opening.role)
    turns.admit(tx, session._replace(agent=address, nested=found.started_by == address))
    if name and found.started_by == address:
        return name
    client, session_id, folder = opening[:3]
    save(tx, name := Name(address, client, session_id, folder, *found.shown_by, False, tx.now))
    return name


def save(tx: Transaction, name: Name) -> None:
    tx.db.execute(f"REPLACE INTO session_names ({_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)", name)


def close_nameless(tx: Transaction, name: str) -> None:
    for each in sessions.of(tx.db, NAMELESS):
        if each.name == name:
            turns.close(tx, each)


def of_open_sessions(db: Connection) -> list[Name]:
    names = (_first(db, "agent = ?", each.address) for each in agents.of_open_sessions(db))
    return [each for each in names if each]


def end_deserted(tx: Transaction) -> None:
    query = """SELECT address FROM agents WHERE for_session AND ended_at IS NULL
               AND address NOT IN (SELECT agent FROM sessions)"""
    for (address,) in tx.db.execute(query).fetchall():
        agents.end(tx, agents.named(tx.db, address))
        tx.db.execute("UPDATE session_names SET used_at = ? WHERE agent = ?", (tx.now, address))


def given_up(db: Connection, limits: Limits, now: float) -> tuple[Agent | None, float]:
    """An ended agent whose mail is to wait no longer, or else when there will be one."""
    first = next(iter(agents.ended(db, 1)), None)
    if first is None or first.ended_at is None:
        return None, NEVER
    due = now if agents.count_ended(db) > MAX_ENDED else first.ended_at + limits.resume
    return first if due <= now else None, due


def _forget_old(tx: Transaction, limits: Limits) -> None:
    tx.db.execute(
        """DELETE FROM session_names WHERE agent NOT IN (SELECT address FROM agents)
           AND used_at <= max(?, coalesce(
               (SELECT used_at FROM session_names ORDER BY used_at DESC LIMIT 1 OFFSET ?), 0))""",
        (tx.now - limits.retention, MAX_NAMES),
    )


def _known(db: Connection, opening: Opening) -> Name | None:
    """None too if an agent of another kind has taken the name since."""
    found = _first(db, "client = ? AND session = ?", opening.client, opening.session)
    return found if found and _is_usable(db, found) else None


def _before_clear(tx: Transaction, opening: Opening, found: Unnamed) -> Name | None:
    """`/clear` gives a session a new id. To its user it is the same one."""
    if opening.source != CLEAR:
        return None
    if found.session.pid:
        last = _first(tx.db, "pid = ? AND pid AND abs(started - ?) < 2", *found.shown_by)
    else:
        ended = "agent IN (SELECT address FROM agents WHERE ended_at > ?)"
        here = opening.client, opening.folder, tx.now - JUST_NOW
        last = _first(tx.db, f"NOT pid AND client = ? AND folder = ? AND {ended}", *here)
    return last if last and _is_usable(tx.db, last) else None


def _is_superseded(other: Session, found: Session, opening: Opening, name: Name | None) -> bool:
    """Whether `other` would make one process pass for two agents."""
    if other.pid != found.pid:
        return False
    if other.name == found.name:
        return other.agent != NAMELESS
    if name and other.name == name.session:
        return True
    # Only Codex has several conversations in a process.
    return bool(found.pid) and opening.client != CODEX and opening.source in (CLEAR, RESUME)


def _free_name(db: Connection, opening: Opening) -> str:
    query = "SELECT agent FROM session_names UNION SELECT address FROM agents"
    taken = {name for (name,) in db.execute(query)}
    names = spelling.candidates(opening.folder, opening.branch, opening.client)
    return next(name for name in names if name not in taken)


def _is_usable(db: Connection, name: Name) -> bool:
    agent = agents.get(db, name.agent)
    return agent is None or agent.for_session


def _first(db: Connection, condition: str, *values: object) -> Name | None:
    query = f"SELECT {_COLUMNS} FROM session_names WHERE {condition} ORDER BY used_at DESC LIMIT 1"
    row = db.execute(query, values).fetchone()
    return Name(*row) if row else None
