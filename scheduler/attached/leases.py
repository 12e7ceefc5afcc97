"""How an agent fetches its own signals: each is leased, and is offered again unless acked."""

from collections.abc import Iterable, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.address import USER
from envelope.ports import NEVER, Transaction
from meshpost.units import MAX_DURATION
from scheduler import records
from scheduler.ports import Mailer
from scheduler.state import agents, projects, signals
from scheduler.state.signals import Signal
from scheduler.waking import finishing

LEASED = "leases"  # Topic.


class Lessee(NamedTuple):
    connection: str
    call: int
    pid: int | None = None  # Of the process that connected, if the system tells.


def why_withheld(db: Connection, address: str) -> str | None:
    """Why this agent's mail must wait, if it must."""
    if address == USER:
        return None
    agent = agents.named(db, address)
    if agent.state == agents.STOPPED:
        return f"{address} is stopped, so its mail waits. Run `meshpost agents start {address}`."
    project = projects.named(db, agent.project)
    if project.state != projects.RUNNING:
        return (
            f"The project {project.name} is {project.state}, so its mail waits. "
            f"Run `meshpost project start {project.name}`."
        )
    return None


def take(
    tx: Transaction, agent: str, lessee: Lessee, limit: int, least_urgent: int | None = None
) -> list[Signal]:
    taken = records.batch(signals.waiting(tx.db, agent), limit, least_urgent)
    lend(tx, taken, lessee)
    return taken


def lend(tx: Transaction, some: Sequence[Signal], lessee: Lessee) -> None:
    if some:
        tx.touch_by(LEASED, tx.now + MAX_DURATION)  # Any older lease ends sooner than these.
    signals.lease(tx, some, lessee.connection, lessee.call)


def ack(tx: Transaction, mailer: Mailer, agent: str, some: Iterable[Signal]) -> int:
    """It needs no lease: the reader may have lost its connection since it took them."""
    own = [
        each for each in some if each.target == agent and signals.DONE in signals.MOVES[each.stage]
    ]
    finishing.settle(tx, mailer, own)
    return len(own)


def pass_on(tx: Transaction, some: Iterable[Signal], holder: str) -> None:
    """The lease becomes an activation's or a session's hold, which does not run out."""
    query = "UPDATE signals SET holder = ?, call = NULL WHERE number = ?"
    tx.db.executemany(query, [(holder, each.number) for each in some])


def release(tx: Transaction, connection: str, call: int | None = None) -> None:
    signals.move(tx, signals.held_by(tx.db, connection, call), signals.PENDING)


def expire(tx: Transaction, length: float) -> float:
    """End the leases that are older than `length`. Returns when the next one will be."""
    oldest = signals.oldest_lease(tx.db)
    if oldest is not None and oldest <= tx.now - length:
        signals.move(tx, signals.leased(tx.db, tx.now - length), signals.PENDING)
        oldest = signals.oldest_lease(tx.db)
    return NEVER if oldest is None else oldest + length
