"""Inserting many rows at once."""

from collections.abc import Sequence
from itertools import chain
from sqlite3 import Connection

_CHUNKS = (128, 32, 8, 1)  # Few sizes, so that few statements have to stay prepared.


def insert_rows(db: Connection, into: str, rows: Sequence[Sequence[object]]) -> None:
    """Like `executemany`, which pays for a statement and its journal on every row."""
    start = 0
    for size in _CHUNKS:
        while len(rows) - start >= size:
            row = f"({','.join('?' * len(rows[0]))})"
            values = list(chain.from_iterable(rows[start : start + size]))
            db.execute(f"INSERT INTO {into} VALUES {','.join([row] * size)}", values)
            start += size
