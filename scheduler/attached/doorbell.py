"""What an attached agent has been told of its mail, and when its doorbell is to ring."""

from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import Transaction
from meshpost.units import MINUTE
from scheduler.attached import leases
from scheduler.attached.processes import CODEX
from scheduler.state import agents, signals

# A ring that no hook answered may have been lost. After this long, newer mail rings again.
UNANSWERED = 10 * MINUTE


class Doorbell(NamedTuple):
    agent: str
    told: int = 0  # The newest signal that was announced during a turn.
    rung: int = 0  # The newest that a turn was started or prolonged for.
    rung_at: float | None = None  # Until a hook answers.
    error: str | None = None  # Of the last ring.


_COLUMNS = ", ".join(Doorbell._fields)


def of(db: Connection, agent: str) -> Doorbell:
    row = db.execute(f"SELECT {_COLUMNS} FROM doorbells WHERE agent = ?", (agent,)).fetchone()
    return Doorbell(*row) if row else Doorbell(agent)


def save(tx: Transaction, bell: Doorbell) -> None:
    """Most hooks change nothing, and then cost no write. The first format had more columns."""
    if bell != of(tx.db, bell.agent) and agents.get(tx.db, bell.agent):
        query = f"REPLACE INTO doorbells ({_COLUMNS}, at_rest, stops) VALUES (?, ?, ?, ?, ?, 0, 0)"
        tx.db.execute(query, bell)
        tx.touch(signals.topic(bell.agent))


def forget_ring(tx: Transaction, agent: str) -> None:
    """Whatever waits may ring again."""
    save(tx, of(tx.db, agent)._replace(rung=0, rung_at=None))


def line(agent: str, client: str | None = None) -> str:
    """It is read as the user's words, so it holds nothing that a sender chose, and no `@`."""
    fetch = "You have meshpost mail. Unless it is shown here, fetch it with the meshpost tool"
    if not has_shell(client):
        return f"{fetch} receive."
    return f"{fetch} receive, or run: meshpost recv --as {agent}"


def has_shell(client: str | None) -> bool:
    """Whether its commands reach the node. Codex's sandbox keeps them from every socket."""
    return client != CODEX


def ring(tx: Transaction, address: str) -> bool:
    """Whether to ring now. If so it is noted, and it covers the mail that follows too."""
    agent, bell = agents.get(tx.db, address), of(tx.db, address)
    if agent is None or (agent.runner, agent.state) != (agents.ATTACHED, agents.QUIET):
        return False
    if bell.rung_at is not None and tx.now < bell.rung_at + UNANSWERED:
        return False
    newest = backlog(tx.db, address).newest
    if newest <= bell.rung or leases.why_withheld(tx.db, address):
        return False
    save(tx, bell._replace(rung=newest, rung_at=tx.now, error=None))
    tx.log("agent.rung", subject=address)
    return True


class Backlog(NamedTuple):
    size: int
    newest: int


def backlog(db: Connection, agent: str, least_urgent: int = 3) -> Backlog:
    query = """SELECT count(*), coalesce(max(number), 0) FROM signals
               WHERE stage IN ('pending', 'riding') AND target = ?1
               AND priority <= ?2"""
    return Backlog(*db.execute(query, (agent, least_urgent)).fetchone())
