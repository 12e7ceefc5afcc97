"""Removing the scheduler's finished records. The highest row of a table stays: see `_last`."""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import Transaction
from envelope.retention import STRIDE, Horizon, Stride

MOST_AT_ONCE = 20  # Of `Ended`, since each may have a folder and a long history.
_GIVEN = "(SELECT value FROM json_each(?))"


class Ended(NamedTuple):
    """An activation, a sentinel or a job that is old enough to remove."""

    number: int
    id: str
    agent: str
    folder: str | None  # Its name, if it goes with it.
    notice: str | None


def last_activation(db: Connection) -> int:
    return _last(db, "activations")


def in_use(db: Connection, messages: Sequence[int]) -> set[int]:
    """Those that a signal, a sentinel or a heartbeat still needs."""
    rows = db.execute(
        """SELECT value FROM json_each(?)
           WHERE EXISTS (SELECT 1 FROM signals
                         WHERE message = value AND +stage NOT IN ('done', 'closed'))
           OR EXISTS (SELECT 1 FROM sentinels WHERE task = value)
           OR EXISTS (SELECT 1 FROM timers WHERE task = value)""",
        (json.dumps(messages),),
    )
    return {number for (number,) in rows}


def message_of_last_signal(db: Connection) -> int | None:
    row = db.execute("SELECT message FROM signals ORDER BY number DESC LIMIT 1").fetchone()
    return row[0] if row else None


def forget_signals_of(tx: Transaction, messages: Sequence[int]) -> None:
    tx.db.execute(f"DELETE FROM signals WHERE message IN {_GIVEN}", (json.dumps(messages),))


def signals(tx: Transaction, horizon: Horizon, after: int | None) -> Stride:
    """Those with no message. The others go with theirs."""
    rows = tx.db.execute(
        """SELECT number, created_at, message IS NULL AND stage IN ('done', 'closed')
                  AND coalesce(out_at, created_at) < ?
           FROM signals WHERE number > ? AND number < ? ORDER BY number LIMIT ?""",
        (horizon.cutoff, after or 0, _last(tx.db, "signals"), STRIDE),
    ).fetchall()
    old = [number for number, _, is_old in rows if is_old]
    tx.db.execute(f"DELETE FROM signals WHERE number IN {_GIVEN}", (json.dumps(old),))
    return Stride(horizon.onward(rows, tx.now), len(old))


def old_activations(
    tx: Transaction, horizon: Horizon, after: int | None
) -> tuple[list[Ended], int | None]:
    """An agent's latest stays: it explains the agent's state, and may have been interrupted."""
    rows = tx.db.execute(
        """SELECT number, started_at, id, agent, id, NULL, ended_at < ?
                  AND id IS NOT (SELECT activation FROM agents WHERE address = agent)
                  AND id IS NOT (SELECT activation FROM history ORDER BY number DESC LIMIT 1)
           FROM activations WHERE number > ? AND number < ? ORDER BY number LIMIT ?""",
        (horizon.cutoff, after or 0, last_activation(tx.db), STRIDE),
    ).fetchall()
    return _chosen(rows, horizon.onward(rows, tx.now))


def forget_activations(tx: Transaction, ended: Sequence[Ended]) -> None:
    _delete(tx, "history", "activation", ended)
    _delete(tx, "activations", "id", ended)


def old_sentinels(
    tx: Transaction, horizon: Horizon, after: int | None
) -> tuple[list[Ended], int | None]:
    """The last may go too: SQLite itself remembers how far their numbers have got."""
    rows = tx.db.execute(
        """SELECT number, armed_at, id, owner,
                  CASE WHEN task IS NOT NULL AND successor IS NULL
                       THEN substr(json_extract(terms, '$.params.dir'), -length(id)) END,
                  notice, ended_at < ?
           FROM sentinels WHERE number > ? ORDER BY number LIMIT ?""",
        (horizon.cutoff, after or 0, STRIDE),
    ).fetchall()
    return _chosen(rows, horizon.onward(rows, tx.now))


def forget_sentinels(tx: Transaction, ended: Sequence[Ended]) -> None:
    _delete(tx, "sentinels", "id", ended)


def old_jobs(
    tx: Transaction, horizon: Horizon, after: int | None
) -> tuple[list[Ended], int | None]:
    rows = tx.db.execute(
        """SELECT number, created_at, id, owner, id, notice, ended_at < ?
           FROM jobs WHERE number > ? ORDER BY number LIMIT ?""",
        (horizon.cutoff, after or 0, STRIDE),
    ).fetchall()
    return _chosen(rows, horizon.onward(rows, tx.now))


def forget_jobs(tx: Transaction, ended: Sequence[Ended]) -> None:
    _delete(tx, "jobs", "id", ended)


def _delete(tx: Transaction, table: str, column: str, ended: Sequence[Ended]) -> None:
    ids = json.dumps([each.id for each in ended])
    tx.db.execute(f"DELETE FROM {table} WHERE {column} IN {_GIVEN}", (ids,))


def _chosen(
    rows: Sequence[tuple[int, float, str, str, str | None, str | None, bool]], onward: int | None
) -> tuple[list[Ended], int | None]:
    old = [Ended(row[0], *row[2:6]) for row in rows if row[6]]
    if len(old) > MOST_AT_ONCE:
        return old[:MOST_AT_ONCE], old[MOST_AT_ONCE - 1].number
    return old, onward


def _last(db: Connection, table: str) -> int:
    """Without this row, numbers that doorbells and readers remember would be given out again."""
    return int(db.execute(f"SELECT coalesce(max(number), 0) FROM {table}").fetchone()[0])
