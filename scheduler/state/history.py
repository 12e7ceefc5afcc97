"""Each agent's history: what it was told, and what came of it.

A prompt or a reply is stored without the long texts of its messages. Reading puts them back.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from sqlite3 import Connection
from typing import Any, NamedTuple

from envelope.ports import Transaction
from scheduler.config.tools import DENIED
from scheduler.ports import Mailer

SHORTEST_QUOTE = 200  # Characters.
PRUNED = "[This text has been pruned.]"
PROMPT, STEP, REPLY, ERROR = "prompt", "step", "reply", "error"
LOOKED_AT = 1_000  # Of an agent's latest entries, for denials.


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


def append(
    tx: Transaction, agent: str, activation: str, role: str, content: str, quotes: str | None = None
) -> None:
    tx.db.execute(
        """INSERT INTO history (agent, activation, at, role, content, quotes)
           VALUES (?, ?, ?, ?, ?, ?)""",
        (agent, activation, tx.now, role, content, quotes),
    )


def append_quoting(
    tx: Transaction,
    agent: str,
    activation: str,
    role: str,
    text: str,
    mail: Iterable[tuple[int, Mapping[str, Any]]],
) -> None:
    """`mail` has each message's number and record, in their order in the text."""
    kept, read = "", 0
    quotes: list[tuple[int, int, str]] = []  # Where in what is kept; which message; which field.
    for number, message in mail:
        for field in ("body", "data"):
            quote = _field(message, field)
            if len(quote) >= SHORTEST_QUOTE and (start := text.find(quote, read)) >= 0:
                kept, read = kept + text[read:start], start + len(quote)
                quotes.append((len(kept), number, field))
    stored = json.dumps(quotes) if quotes else None
    append(tx, agent, activation, role, kept + text[read:], stored)


def of_agent(db: Connection, mailer: Mailer, agent: str, after: int = 0) -> Iterator[Entry]:
    query = f"""SELECT {", ".join(Entry._fields)}, quotes FROM history
                WHERE agent = ? AND number > ? ORDER BY number"""
    for *row, content, quotes in db.execute(query, (agent, after)):
        yield Entry._make((*row, _whole(db, mailer, content, quotes) if quotes else content))


def denials(db: Connection, agent: str, since: float) -> list[str]:
    """What its runner has noted as denied: each once, the latest first."""
    query = """SELECT substr(content, length(?1) + 1) FROM history
               WHERE number IN (SELECT number FROM history WHERE agent = ?2
                                ORDER BY number DESC LIMIT ?3)
               AND role = ?4 AND at >= ?5 AND substr(content, 1, length(?1)) = ?1
               ORDER BY number DESC"""
    rows = db.execute(query, (DENIED, agent, LOOKED_AT, STEP, since))
    return list(dict.fromkeys(text for (text,) in rows))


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


def with_quotes(db: Connection, mailer: Mailer, number: int) -> str | None:
    """The whole of an entry that `read_part` has only the rest of; else None."""
    query = "SELECT content, quotes FROM history WHERE number = ? AND quotes IS NOT NULL"
    row = db.execute(query, (number,)).fetchone()
    return _whole(db, mailer, *row) if row else None


def _whole(db: Connection, mailer: Mailer, kept: str, quotes: str) -> str:
    parts, read = [], 0
    for place, number, field in json.loads(quotes):
        message = mailer.load(db, [number]).get(number)
        parts += [kept[read:place], (message and _field(message.to_json(), field)) or PRUNED]
        read = place
    return "".join([*parts, kept[read:]])


def _field(message: Mapping[str, Any], field: str) -> str:
    """As a prompt has it."""
    if field == "body":
        return str(message["body"])
    return "" if message["data"] is None else json.dumps(message["data"], ensure_ascii=False)
