"""What a built-in runner keeps from one activation to the next, such as its conversation."""

from sqlite3 import Connection

from envelope.ports import Transaction
from meshpost.errors import BadInput
from meshpost.units import MIB, show_size
from scheduler.state.history import STEP

MAX_MEMORY = 8 * MIB


def recall(db: Connection, agent: str) -> bytes | None:
    row = db.execute("SELECT content FROM memories WHERE agent = ?", (agent,)).fetchone()
    return row[0] if row else None


def keep(tx: Transaction, agent: str, content: bytes) -> None:
    if len(content) > MAX_MEMORY:
        raise BadInput(f"An agent's memory is at most {show_size(MAX_MEMORY)}. Compact it first.")
    tx.db.execute("INSERT OR REPLACE INTO memories VALUES (?, ?)", (agent, content))


def has_stepped(db: Connection, activation: str) -> bool:
    query = "SELECT 1 FROM history WHERE activation = ? AND role = ?"
    return db.execute(query, (activation, STEP)).fetchone() is not None


def forget(tx: Transaction, agent: str) -> None:
    tx.db.execute("DELETE FROM memories WHERE agent = ?", (agent,))
