"""The receiver's record of files that are on their way. It ends with their letter's verdict."""

import json
from collections.abc import Iterable, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.message import Message
from envelope.ports import NEVER, Transaction
from envelope.ranges import Ranges
from node.files.attachments import RELEASED

MAX_PER_PEER = 1_000


class Incoming(NamedTuple):
    number: int
    is_whole: bool


def find(db: Connection, origin: int, message_id: str) -> Incoming | None:
    query = "SELECT number, whole FROM incoming WHERE origin = ? AND id = ?"
    row = db.execute(query, (origin, message_id)).fetchone()
    return Incoming(*row) if row else None


def is_whole(db: Connection, origin: int, message: Message) -> bool:
    found = find(db, origin, message.id)
    return bool(found and found.is_whole and letter(db, found.number).files == message.files)


def add(tx: Transaction, origin: int, message: Message, is_held: bool, expires_at: float) -> int:
    size = message.files_size
    number = tx.db.execute(
        """INSERT INTO incoming (origin, id, held, sender, recipient, priority, size, remaining,
                                 expires_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        (origin, message.id, is_held, *_lane(message), size, size, expires_at),
    ).lastrowid
    assert number is not None
    heading = json.dumps(message._replace(body="", data=None))
    tx.db.execute("INSERT INTO incoming_letters VALUES (?, ?)", (number, heading))
    tx.touch_by(RELEASED, expires_at)
    return number


def renew(tx: Transaction, number: int, is_held: bool, expires_at: float) -> None:
    query = "UPDATE incoming SET held = ?, expires_at = ? WHERE number = ?"
    tx.db.execute(query, (is_held, expires_at, number))


def letter(db: Connection, number: int) -> Message:
    """Without its body and data."""
    query = "SELECT message FROM incoming_letters WHERE transfer = ?"
    return Message._make(json.loads(db.execute(query, (number,)).fetchone()[0]))


def have(db: Connection, number: int) -> Ranges:
    query = "SELECT have FROM incoming WHERE number = ?"
    return Ranges.from_bytes(db.execute(query, (number,)).fetchone()[0])


def note_synced(tx: Transaction, number: int, synced: Ranges, size: int, whole: bool) -> bool:
    """False if the transfer has ended meanwhile."""
    query = "UPDATE incoming SET have = ?, remaining = ?, whole = ? WHERE number = ?"
    values = (synced.to_bytes(), size - synced.size, whole, number)
    return tx.db.execute(query, values).rowcount > 0


def start_over(db: Connection) -> None:
    """For a home that has its rows from a backup, and none of the bytes that had come."""
    db.execute("UPDATE incoming SET have = x'', remaining = size, whole = 0")


def keep_blobs(tx: Transaction, number: int, blobs: Iterable[str]) -> None:
    tx.db.execute(
        """INSERT OR IGNORE INTO incoming_blobs SELECT number, value
           FROM incoming, json_each(?) WHERE number = ?""",
        (json.dumps(list(blobs)), number),
    )


def kept_blobs(db: Connection, number: int) -> set[str]:
    rows = db.execute("SELECT blob FROM incoming_blobs WHERE transfer = ?", (number,))
    return {blob for (blob,) in rows}


def reserved(db: Connection, held_from: int | None, to: str, limit: int, size: int) -> int:
    """The bytes that count against one quota, as `envelope.files.has_room` wants them."""
    whose = "NOT held AND recipient = ?" if held_from is None else "held AND origin = ?"
    query = f"SELECT total(size) FROM incoming WHERE {whose} AND (size > ?) = ?"
    owner = to if held_from is None else held_from
    return int(db.execute(query, (owner, limit, size > limit)).fetchone()[0])


def still_to_come(db: Connection) -> int:
    return int(db.execute("SELECT total(remaining) FROM incoming").fetchone()[0])


def replies(db: Connection) -> dict[tuple[str | None, str, str], int]:
    """The bytes still to come of each, by what it answers, its source and its kind."""
    rows = db.execute("SELECT number, remaining FROM incoming").fetchall()
    found = ((letter(db, number), remaining) for number, remaining in rows)
    return {(each.reply_to, each.source, each.kind): remaining for each, remaining in found}


def count_all(db: Connection) -> int:
    return int(db.execute("SELECT count(*) FROM incoming").fetchone()[0])


def oldest(db: Connection, limit: int) -> list[tuple[int, str, str, int, int]]:
    """Each one's origin, sender, recipient, size, and the bytes still to come."""
    query = (
        "SELECT origin, sender, recipient, size, remaining FROM incoming ORDER BY number LIMIT ?"
    )
    return db.execute(query, (limit,)).fetchall()


def count(db: Connection, origin: int) -> int:
    return int(
        db.execute("SELECT count(*) FROM incoming WHERE origin = ?", (origin,)).fetchone()[0]
    )


def numbers(db: Connection) -> set[int]:
    return {number for (number,) in db.execute("SELECT number FROM incoming")}


def end(tx: Transaction, origin: int, message_id: str) -> None:
    if found := find(tx.db, origin, message_id):
        _remove(tx, [found.number])


def end_lane(tx: Transaction, origin: int, message: Message) -> None:
    query = "SELECT number FROM incoming WHERE (origin, sender, recipient, priority) = (?, ?, ?, ?)"
    _remove(tx, [number for (number,) in tx.db.execute(query, (origin, *_lane(message)))])


def end_all_from(tx: Transaction, origin: int) -> None:
    rows = tx.db.execute("SELECT number FROM incoming WHERE origin = ?", (origin,))
    _remove(tx, [number for (number,) in rows])


def expire(tx: Transaction) -> float:
    """Nobody need be told: the sender has its own deadline. Returns when the next one is."""
    rows = tx.db.execute("SELECT number FROM incoming WHERE expires_at <= ?", (tx.now,))
    _remove(tx, [number for (number,) in rows])
    (first,) = tx.db.execute("SELECT min(expires_at) FROM incoming").fetchone()
    return NEVER if first is None else float(first)


def _lane(message: Message) -> tuple[str, str, int]:
    return message.sender, message.recipient, message.priority


def _remove(tx: Transaction, some: Sequence[int]) -> None:
    for number in some:
        tx.db.execute("DELETE FROM incoming WHERE number = ?", (number,))
        tx.db.execute("DELETE FROM incoming_letters WHERE transfer = ?", (number,))
        tx.db.execute("DELETE FROM incoming_blobs WHERE transfer = ?", (number,))
        tx.touch(RELEASED)
