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


class Heading(NamedTuple):
    """An entry without its content, which may have megabytes."""

    number: int
    role: str


class Part(NamedTuple):
    data: bytes  # UTF-8, which may begin or end inside a character.
    start: int  # In bytes.
    size: int  # Of the whole content.


def append(tx: Transaction, agent: str, activation: str, role: str, content: str) -> None:
    tx.db.execute(
        "INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?)",
        (agent, activation, tx.now, role, content),
    )


def of_agent(db: Connection, agent: str, after: int = 0) -> Iterator[Entry]:
    query = "SELECT * FROM history WHERE agent = ? AND number > ? ORDER BY number"
    return map(Entry._make, db.execute(query, (agent, after)))


def headings(db: Connection, activation: str, limit: int) -> list[Heading]:
    query = "SELECT number, role FROM history WHERE activation = ? ORDER BY number LIMIT ?"
    return list(map(Heading._make, db.execute(query, (activation, limit))))


def heading(db: Connection, number: int) -> Heading | None:
    row = db.execute("SELECT number, role FROM history WHERE number = ?", (number,)).fetchone()
    return Heading(*row) if row else None


def read_part(db: Connection, number: int, start: int, most: int) -> Part:
    """Of an entry that exists. SQL's substr would load all of it, and would stop at a NUL."""
    with db.blobopen("history", "content", number, readonly=True) as content:
        size = len(content)
        content.seek(start := min(start, size))
        return Part(content.read(most), start, size)
