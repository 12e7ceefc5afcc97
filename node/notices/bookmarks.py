"""How far in the event log each notice has told. The log itself is the queue."""

from collections.abc import Collection
from sqlite3 import Connection

from envelope.ports import Transaction
from node.store import events

_PREFIX = "notice "  # Of their names in the table `settings`.


def everyone(db: Connection) -> dict[str, int]:
    rows = db.execute("SELECT name, value FROM settings WHERE name GLOB ? || '*'", (_PREFIX,))
    return {name.removeprefix(_PREFIX): int(value) for name, value in rows}


def keep_only(tx: Transaction, keys: Collection[str]) -> dict[str, int]:
    """A new notice starts now. One that replaces another takes over what that had yet to tell,
    so that mending a mistyped URL loses nothing."""
    known, last = everyone(tx.db), events.last_number(tx.db)
    gone = [key for key in known if key not in keys]
    start = min((known[key] for key in gone), default=last)
    kept = {key: min(known.get(key, start), last) for key in keys}
    tx.db.executemany("DELETE FROM settings WHERE name = ?", [(_PREFIX + key,) for key in gone])
    tx.db.executemany(
        "INSERT OR REPLACE INTO settings VALUES (?, ?)",
        [(_PREFIX + key, number) for key, number in kept.items()],
    )
    return kept


def move(key: str, number: int, tx: Transaction) -> None:
    tx.db.execute("UPDATE settings SET value = ? WHERE name = ?", (number, _PREFIX + key))
