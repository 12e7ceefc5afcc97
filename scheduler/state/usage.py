"""What activations have used, in tokens and dollars. It is kept for longer than they are."""

from collections.abc import Iterable, Iterator
from operator import add
from sqlite3 import Connection
from typing import Any, Literal, NamedTuple

from envelope.address import split_local_part
from envelope.ports import Transaction
from envelope.retention import STRIDE, Horizon, Stride
from meshpost.units import DAY, MINUTE

KEPT = 100 * DAY

Scope = Literal["agent", "project"]


class Used(NamedTuple):
    input_tokens: int = 0  # With those of the cache.
    output_tokens: int = 0
    cache_read: int = 0
    cache_write: int = 0
    usd: float = 0.0
    unpriced: int = 0  # Tokens whose price is unknown, and so is not in `usd`.

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def known_usd(self) -> float | None:
        """None if no price is known for any of it."""
        return None if self.unpriced and not self.usd else round(self.usd, 8)

    def plus(self, other: "Used") -> "Used":
        return Used._make(map(add, self, other))

    def to_json(self) -> dict[str, Any]:
        return {
            "inputTokens": self.input_tokens,
            "outputTokens": self.output_tokens,
            "cacheReadTokens": self.cache_read,
            "cacheWriteTokens": self.cache_write,
            "usd": self.known_usd,
            "unpricedTokens": self.unpriced,
        }


_COLUMNS = ", ".join(Used._fields)
_MARKS = ", ".join("?" * len(Used._fields))
_SUMS = ", ".join(f"total({each})" for each in Used._fields)
_ADD_NEW = ", ".join(f"{each} = {each} + excluded.{each}" for each in Used._fields)


def count(tx: Transaction, activation: str, agent: str, used: Used) -> None:
    more = ", ".join(f"{each} = {each} + ?" for each in Used._fields)
    tx.db.execute(f"UPDATE activations SET {more} WHERE id = ?", (*used, activation))
    tx.db.execute(
        f"""INSERT INTO spending VALUES (?, ?, ?, ?, ?, {_MARKS})
            ON CONFLICT (activation, minute) DO UPDATE SET at = excluded.at, {_ADD_NEW}""",
        (activation, int(tx.now // MINUTE), tx.now, agent, split_local_part(agent)[0], *used),
    )
    tx.db.execute(
        f"""INSERT INTO spending_totals VALUES (?, {_MARKS})
            ON CONFLICT (agent) DO UPDATE SET {_ADD_NEW}""",
        (agent, *used),
    )


def note_tasks(tx: Transaction, activation: str, tasks: Iterable[tuple[str, str]]) -> None:
    """Each by its id and title. They share all that the activation uses, in equal parts."""
    rows = [(activation, *each, tx.now) for each in tasks]
    tx.db.executemany("INSERT OR IGNORE INTO spending_tasks VALUES (?, ?, ?, ?)", rows)


def bring_back_from_future(tx: Transaction) -> None:
    """What was stamped by a clock that ran ahead would keep a budget spent until that time."""
    tx.db.execute("UPDATE spending SET at = ?1 WHERE at > ?1", (tx.now,))


def totals(db: Connection) -> dict[str, Used]:
    """Each agent's, since it was added."""
    rows = db.execute(f"SELECT agent, {_COLUMNS} FROM spending_totals")
    return {agent: Used(*used) for agent, *used in rows}


def of(db: Connection, scope: Scope, name: str, since: float) -> Used:
    query = f"SELECT {_SUMS} FROM spending WHERE {scope} = ? AND at > ?"
    return _rounded(db.execute(query, (name, since)).fetchone())


def newest_first(
    db: Connection, scope: Scope, name: str, since: float
) -> Iterator[tuple[float, Used]]:
    query = f"SELECT at, {_COLUMNS} FROM spending WHERE {scope} = ? AND at > ? ORDER BY at DESC"
    return ((at, Used(*used)) for at, *used in db.execute(query, (name, since)))


def by_scope(db: Connection, scope: Scope, since: float) -> dict[str, Used]:
    query = f"""SELECT {scope}, {_SUMS} FROM spending INDEXED BY spending_by_time
                WHERE at > ? GROUP BY {scope}"""
    return {name: _rounded(sums) for name, *sums in db.execute(query, (since,))}


def by_task(db: Connection, since: float) -> list[tuple[str | None, str | None, Used]]:
    """Each task's id and title. Both are None for what was used on no task."""
    sums = ", ".join(f"total({each}) AS {each}" for each in Used._fields)
    shares = ", ".join(f"total({each} / parts)" for each in Used._fields)
    query = f"""SELECT task, max(title), {shares} FROM (
                    SELECT activation, {sums}, max((SELECT count(*) FROM spending_tasks
                                                    WHERE activation = s.activation), 1) AS parts
                    FROM spending AS s INDEXED BY spending_by_time WHERE at > ? GROUP BY activation
                ) LEFT JOIN spending_tasks USING (activation) GROUP BY task"""
    return [(task, title, _rounded(share)) for task, title, *share in db.execute(query, (since,))]


def over_time(db: Connection, since: float, parts: int, length: float) -> list[Used]:
    """In `parts` spans of that length, oldest first."""
    query = f"""SELECT min(CAST((at - ?1) / ?2 AS INTEGER), ?3) AS part, {_SUMS} FROM spending
                WHERE at > ?1 GROUP BY part"""
    found = {part: _rounded(sums) for part, *sums in db.execute(query, (since, length, parts - 1))}
    return [found.get(part, Used()) for part in range(parts)]


def prune(tx: Transaction, horizon: Horizon, after: int | None) -> Stride:
    removed = 0
    for table, key in (("spending", "rowid"), ("spending_tasks", "activation, task")):
        old = f"SELECT {key} FROM {table} WHERE at < ? LIMIT {STRIDE}"
        query = f"DELETE FROM {table} WHERE ({key}) IN ({old})"
        removed += tx.db.execute(query, (horizon.now - KEPT,)).rowcount
    return Stride(0 if removed else None, removed)


def _rounded(sums: Iterable[float]) -> Used:
    *tokens, usd, unpriced = sums
    return Used._make((*map(round, tokens), usd, round(unpriced)))
