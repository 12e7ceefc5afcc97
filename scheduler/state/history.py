"""Each agent's history: what it was told, and what came of it."""

from collections.abc import Iterator
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import Transaction

PROMPT, STEP, REPLY, ERROR = "prompt", "step", "reply", "error"


class Entry(NamedTuple):
    number: int
    agent: str
    activation: str
    at: float
    role: str
    content: str


def append(tx: Transaction, agent: str, activation: str, role: str, content: str) -> None:
    tx.db.execute(
        "INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?)",
        (agent, activation, tx.now, role, content),
    )


def of_agent(db: Connection, agent: str, after: int = 0) -> Iterator[Entry]:
    query = "SELECT * FROM history WHERE agent = ? AND number > ? ORDER BY number"
    return map(Entry._make, db.execute(query, (agent, after)))
