"""The receiver's side of each message, and the totals that quotas are checked against."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import NEVER, Transaction
from mesh.delivery.outbox import EXPIRY
from meshpost.protocol.lifecycle import MOVES, State

# Held mail and refusals are counted by peer; unread mail by recipient.
HELD, UNREAD, REFUSALS = "held", "unread", "refusals"
Account = tuple[str, int | str]
TURNED_AWAY = (State.REFUSED, State.EXPIRED, State.CANCELLED)


class Item(NamedTuple):
    message: int
    origin: int
    id: str
    recipient: str
    size: int
    expires_at: float
    state: str
    reason: str | None


_INTO = f"mailbox ({', '.join(Item._fields)}, changed_at)"


def account(state: str, origin: int, recipient: str) -> Account | None:
    if state == State.DELIVERED:
        return UNREAD, recipient
    if state == State.HELD:
        return HELD, origin
    if state in TURNED_AWAY:
        return REFUSALS, origin
    return None


def add(tx: Transaction, items: Sequence[Item]) -> None:
    rows = [(*item, tx.now) for item in items]
    tx.insert_rows(_INTO, rows)
    tally(tx, items, 1)
    if any(item.state == State.HELD for item in items):
        tx.touch(EXPIRY)


def note_files(tx: Transaction, number: int, size: int) -> None:
    tx.db.execute("UPDATE mailbox SET files = ? WHERE message = ?", (size, number))


def set_early(tx: Transaction, number: int, is_early: bool) -> None:
    tx.db.execute("UPDATE mailbox SET early = ? WHERE message = ?", (is_early or None, number))


def early(db: Connection, numbers: Sequence[int]) -> dict[str, int]:
    """The numbers of those that were stored ahead of their turn, by id."""
    query = "SELECT id, message FROM mailbox WHERE message IN (SELECT value FROM json_each(?))"
    return dict(db.execute(f"{query} AND early", (json.dumps(numbers),))) if numbers else {}


def file_usage(db: Connection, held_from: int | None, to: str, limit: int, size: int) -> int:
    """The bytes of files held from a peer, or else unread, as `envelope.files.has_room` wants."""
    whose = "'delivered' AND recipient = ?" if held_from is None else "'held' AND origin = ?"
    query = f"""SELECT total(files) FROM mailbox INDEXED BY mailbox_with_files
                WHERE files IS NOT NULL AND state IN ('held', 'delivered')
                AND state = {whose} AND (files > ?) = ?"""
    owner = to if held_from is None else held_from
    return int(db.execute(query, (owner, limit, size > limit)).fetchone()[0])


def unfinished_with_files(db: Connection) -> list[int]:
    query = """SELECT message FROM mailbox INDEXED BY mailbox_with_files
               WHERE files IS NOT NULL AND state IN ('held', 'delivered')"""
    return [number for (number,) in db.execute(query)]


def move(tx: Transaction, numbers: Sequence[int], state: State, reason: str | None) -> list[Item]:
    """Move those that the lifecycle allows, and return them."""
    before = [item for item in items(tx.db, numbers) if state in MOVES[item.state]]
    tx.db.execute(
        """UPDATE mailbox SET state = ?, reason = ?, changed_at = ?
           WHERE message IN (SELECT value FROM json_each(?))""",
        (state.value, reason, tx.now, json.dumps([item.message for item in before])),
    )
    ending = (state.value, reason)
    after = [Item._make(item[:-2] + ending) for item in before]
    tally(tx, before, -1)
    tally(tx, after, 1)
    return after


def hold_again(tx: Transaction, numbers: Sequence[int], reason: str, expires_at: float) -> None:
    """The one move back, from delivered. It is outside the lifecycle, so no sender is told."""
    before = items(tx.db, numbers)
    tx.db.execute(
        """UPDATE mailbox SET state = 'held', reason = ?, expires_at = ?, changed_at = ?
           WHERE message IN (SELECT value FROM json_each(?))""",
        (reason, expires_at, tx.now, json.dumps(numbers)),
    )
    tally(tx, before, -1)
    tally(tx, [item._replace(state=State.HELD) for item in before], 1)
    tx.touch(EXPIRY)


def tally(tx: Transaction, some: Iterable[Item], sign: int) -> None:
    totals: dict[Account, list[int]] = defaultdict(list)
    for alike, run in groupby(some, attrgetter("state", "origin", "recipient")):
        if key := account(*alike):
            totals[key] += [item.size for item in run]
    for key, sizes in totals.items():
        charge(tx, key, sign * len(sizes), sign * sum(sizes))


def charge(tx: Transaction, key: Account, count: int, size: int) -> None:
    tx.db.execute(
        """INSERT INTO usage VALUES (?1, ?2, ?3, ?4)
           ON CONFLICT (account, owner) DO UPDATE SET count = count + ?3, bytes = bytes + ?4""",
        (*key, count, size),
    )


def usage(db: Connection, key: Account) -> tuple[int, int]:
    row = db.execute(
        "SELECT count, bytes FROM usage WHERE account = ? AND owner = ?", key
    ).fetchone()
    return row or (0, 0)


def unread_by(
    db: Connection, recipient: str, origin: int, sender: str | None, most: int
) -> tuple[int, int]:
    """The count, up to `most`, and the size of what one sender, or else one node, has unread.

    No index has this, since it is asked only of a full mailbox. The pass goes from the newest, so
    it ends soon for whoever filled it, and for the others at the oldest unread message.
    """
    count, size = db.execute(
        """SELECT count(*), total(size) FROM (
               SELECT size FROM (
                   SELECT message, origin, size FROM mailbox
                   WHERE state = 'delivered' AND recipient = ?1 ORDER BY message DESC LIMIT ?2)
               WHERE origin = ?3
               AND (?4 IS NULL OR ?4 = (SELECT sender FROM messages WHERE number = message))
               LIMIT ?5)""",
        (recipient, usage(db, (UNREAD, recipient))[0], origin, sender, most),
    ).fetchone()
    return int(count), int(size)


def unread_counts(db: Connection, recipients: Sequence[str]) -> dict[str, int]:
    rows = db.execute(
        """SELECT owner, count FROM usage
           WHERE account = ? AND owner IN (SELECT value FROM json_each(?))""",
        (UNREAD, json.dumps(recipients)),
    )
    return dict(rows)


def total(db: Connection, name: str) -> int:
    return int(
        db.execute("SELECT total(count) FROM usage WHERE account = ?", (name,)).fetchone()[0]
    )


def item(db: Connection, number: int) -> Item | None:
    return next(_select(db, "WHERE message = ?", number), None)


def items(db: Connection, numbers: Sequence[int]) -> list[Item]:
    clause = "WHERE message IN (SELECT value FROM json_each(?)) ORDER BY message"
    return list(_select(db, clause, json.dumps(numbers))) if numbers else []


def ids_in_state(
    db: Connection, numbers: Sequence[int], state: str, recipient: str | None
) -> dict[int, str]:
    rows = db.execute(
        """SELECT message, id FROM mailbox WHERE message IN (SELECT value FROM json_each(?))
           AND +state = ? AND coalesce(recipient = ?, 1)""",
        (json.dumps(numbers), str(state), recipient),
    )
    return dict(rows)


def unread_from(db: Connection, origin: int) -> list[int]:
    query = "SELECT message FROM mailbox WHERE state = 'delivered' AND origin = ? ORDER BY message"
    return [number for (number,) in db.execute(query, (origin,))]


def held(db: Connection, after: int = 0) -> Iterator[Item]:
    return _select(db, "WHERE state = 'held' AND message > ? ORDER BY message", after)


def delivered_replies(
    db: Connection, to_id: str, kind: str, source: str
) -> Iterator[tuple[int, str]]:
    """The number and the state of each, newest first."""
    return db.execute(
        """SELECT number, state FROM messages JOIN mailbox ON message = number
           WHERE reply_to = ? AND kind = ? AND sender || '@' || sender_node = ?
           AND state IN ('delivered', 'read') ORDER BY number DESC""",
        (to_id, kind, source),
    )


def overdue(db: Connection, now: float, limit: int) -> list[Item]:
    return list(_select(db, "WHERE state = 'held' AND expires_at <= ? LIMIT ?", now, limit))


def held_expiries(db: Connection, soon: float) -> tuple[int, int, float | None]:
    """How many are held, how many of them expire before `soon`, and when the first does."""
    row: tuple[int, int, float | None] = db.execute(
        """SELECT count(*), count(*) FILTER (WHERE expires_at < ?), min(expires_at)
           FROM mailbox WHERE state = 'held'""",
        (soon,),
    ).fetchone()
    return row


def next_expiry(db: Connection) -> float:
    (first,) = db.execute("SELECT min(expires_at) FROM mailbox WHERE state = 'held'").fetchone()
    return NEVER if first is None else float(first)


def note_withdrawn(tx: Transaction, origin: int, message_id: str) -> None:
    query = "INSERT OR IGNORE INTO withdrawn VALUES (?, ?, ?)"
    added = tx.db.execute(query, (origin, message_id, tx.now)).rowcount
    charge(tx, (REFUSALS, origin), added, 0)


def withdrawn(db: Connection, origin: int, ids: Sequence[str]) -> set[str]:
    if not db.execute("SELECT 1 FROM withdrawn WHERE origin = ?", (origin,)).fetchone():
        return set()
    rows = db.execute(
        "SELECT id FROM withdrawn WHERE origin = ? AND id IN (SELECT value FROM json_each(?))",
        (origin, json.dumps(ids)),
    )
    return {message_id for (message_id,) in rows}


def _select(db: Connection, clause: str, *values: object) -> Iterator[Item]:
    rows = db.execute(f"SELECT {', '.join(Item._fields)} FROM mailbox {clause}", values)
    return map(Item._make, rows)
