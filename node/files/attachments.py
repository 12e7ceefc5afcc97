"""Which messages use which blobs."""

import json
from collections.abc import Iterable, Sequence
from sqlite3 import Connection

from envelope.files import attachments
from envelope.ports import Transaction
from mesh.peers.peers import SELF

RELEASED = "files released"  # Topic: something on disk may no longer be needed.


def add(tx: Transaction, number: int, origin: int, manifest: str) -> None:
    blobs = {each.blob for each in attachments(manifest)}
    tx.insert_rows("attachments", [(number, blob, origin) for blob in sorted(blobs)])


def add_own(tx: Transaction, number: int, manifest: str | None) -> None:
    """Those that the message did not come with."""
    rows = [(number, each.blob, SELF) for each in attachments(manifest)]
    tx.db.executemany("INSERT OR IGNORE INTO attachments VALUES (?, ?, ?)", rows)


def forget(tx: Transaction, numbers: Sequence[int]) -> None:
    query = "DELETE FROM attachments WHERE message IN (SELECT value FROM json_each(?))"
    if tx.db.execute(query, (json.dumps(numbers),)).rowcount:
        tx.touch(RELEASED)


def sent_by(db: Connection, origin: int, blobs: Iterable[str]) -> set[str]:
    """Those that this peer has shown that it has. Any other would tell it what others sent."""
    rows = db.execute(
        """SELECT value FROM json_each(?1)
           WHERE EXISTS (SELECT 1 FROM attachments WHERE blob = value AND origin = ?2)
           OR EXISTS (SELECT 1 FROM incoming_blobs JOIN incoming ON number = transfer
                      WHERE blob = value AND origin = ?2)""",
        (json.dumps(list(blobs)), origin),
    )
    return {blob for (blob,) in rows}


def every_blob(db: Connection) -> set[str]:
    return {blob for (blob,) in db.execute("SELECT DISTINCT blob FROM attachments")}


def unused(db: Connection, blobs: Sequence[str]) -> list[str]:
    rows = db.execute(
        """SELECT value FROM json_each(?)
           WHERE NOT EXISTS (SELECT 1 FROM attachments WHERE blob = value)
           AND NOT EXISTS (SELECT 1 FROM incoming_blobs WHERE blob = value)""",
        (json.dumps(blobs),),
    )
    return [blob for (blob,) in rows]


def with_files(db: Connection, numbers: Sequence[int]) -> list[int]:
    query = """SELECT value FROM json_each(?)
               WHERE EXISTS (SELECT 1 FROM attachments WHERE message = value)"""
    return [number for (number,) in db.execute(query, (json.dumps(numbers),))]


def using(db: Connection, blobs: Iterable[str]) -> list[int]:
    """The messages that use any of these, newest first."""
    query = """SELECT DISTINCT message FROM attachments
               WHERE blob IN (SELECT value FROM json_each(?)) ORDER BY message DESC"""
    return [number for (number,) in db.execute(query, (json.dumps(list(blobs)),))]
