"""What an attached agent's hooks have told the node, and when its doorbell is to ring."""

from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import Transaction
from meshpost.units import MINUTE
from scheduler.attached import leases
from scheduler.state import agents, signals

WAKE_METHODS = "wake methods"  # Topic: an agent may have gained one.
# A ring that no hook answered may have been lost. After this long, newer mail rings again.
UNANSWERED = 10 * MINUTE


class Doorbell(NamedTuple):
    agent: str
    session: str | None = None  # The client's own name for the last one heard from.
    wake_method: str | None = None  # As JSON, if the node can wake the client. Column: `pull`.
    # A hook saw the turn end. If `busy` only lapsed, the client may be waiting at a question.
    at_rest: bool = False
    told: int = 0  # The newest signal that was announced during a turn.
    rung: int = 0  # The newest that a turn was started or prolonged for.
    rung_at: float | None = None  # Until a hook answers.
    stops: int = 0  # How often in a row the turn was about to end.
    error: str | None = None  # Of the last ring.


def of(db: Connection, agent: str) -> Doorbell:
    row = db.execute("SELECT * FROM doorbells WHERE agent = ?", (agent,)).fetchone()
    return Doorbell(*row) if row else Doorbell(agent)


def save(tx: Transaction, bell: Doorbell) -> None:
    """Most hooks change nothing, and then cost no write."""
    if bell != of(tx.db, bell.agent) and agents.get(tx.db, bell.agent):
        tx.db.execute(f"REPLACE INTO doorbells VALUES ({', '.join('?' * len(bell))})", bell)
        tx.touch(signals.topic(bell.agent))


def with_wake_methods(db: Connection) -> list[str]:
    return [agent for (agent,) in db.execute("SELECT agent FROM doorbells WHERE pull IS NOT NULL")]


def line(agent: str) -> str:
    """It is read as the user's words, so it holds nothing that a sender chose."""
    return (
        "You have meshpost mail. Unless it is shown here, fetch it with the meshpost tool "
        f"receive, or run: meshpost recv --as {agent}"
    )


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
