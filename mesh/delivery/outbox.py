"""The sender's side of each message: what is still owed, and what became of the rest."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.letter import LATER, Receipt
from envelope.message import Message
from envelope.ports import NEVER, Transaction
from envelope.priority import PRIORITIES
from mesh.delivery.window import Waiting
from mesh.peers.peers import SELF
from meshpost.protocol.lifecycle import MAY_BE_LOST, MOVES, UNACKED, State
from meshpost.units import HOUR

EXPIRY = "expiry"  # Topic: something with a deadline was stored.

# The node that holds a message reports its expiry. We wait this much longer for that receipt.
HELD_GRACE = HOUR
# Mail that is queued again has at least this long. If its own time is up, its destination still
# says whether it has it.
AGAIN_GRACE = HOUR

_UNACKED = "state IN ('queued', 'relayed')"
_UNDELIVERED = "(state = 'queued' OR state = 'relayed' OR state = 'held')"  # As in its index.


class Entry(NamedTuple):
    message: int
    peer: int
    state: str
    reason: str | None
    transmissions: int
    dials_before: int
    withdrawn: bool


_SELECT = """SELECT message, peer, state, reason, transmissions, dials_before, withdrawn
             FROM outbox"""
_ANY_WAITING = "SELECT " + ", ".join(
    f"""EXISTS (SELECT 1 FROM outbox
                WHERE {_UNACKED} AND peer = ?1 AND priority = {each:d} AND message > ?{each + 2})"""
    for each in PRIORITIES
)
_INTO = """outbox
    (message, peer, sender, recipient, priority, size, expires_at, dials_before, changed_at)"""
_WAITING = "SELECT message, sender, recipient, priority, size, again, files FROM outbox"
_WITH_FILES = f"INDEXED BY outbox_with_files WHERE files IS NOT NULL AND {_UNACKED} AND peer = ?"


def peer_topic(peer: int) -> str:
    """Touched when there may be something to send to this peer."""
    return f"peer {peer}"


def files_topic(peer: int) -> str:
    """Touched when a message with files starts or stops waiting for this peer."""
    return f"files {peer}"


def message_topic(number: int) -> str:
    """Touched when there is news of a message that this node sent."""
    return f"message {number}"


def add(tx: Transaction, peer: int, failed_dials: int, messages: Mapping[int, Message]) -> None:
    rows = [
        (n, peer, m.sender, m.recipient, m.priority, m.size, m.expires_at, failed_dials, tx.now)
        for n, m in messages.items()
    ]
    tx.insert_rows(_INTO, rows)
    _add_to_backlog(tx, peer, len(rows), sum(row[5] for row in rows))
    tx.log_each("message.queued", messages)
    for number, message in messages.items():
        if message.files:
            query = "UPDATE outbox SET files = ? WHERE message = ?"
            tx.db.execute(query, (message.files_size, number))
            tx.touch(files_topic(peer))
    tx.touch(peer_topic(peer))
    tx.touch_by(EXPIRY, min((row[6] for row in rows), default=NEVER))


def entry(db: Connection, number: int) -> Entry | None:
    row = db.execute(f"{_SELECT} WHERE message = ?", (number,)).fetchone()
    return Entry(*row) if row else None


def entries(db: Connection, numbers: Sequence[int]) -> dict[int, Entry]:
    """By number. A message that this node did not send is left out."""
    rows = db.execute(
        f"{_SELECT} WHERE message IN (SELECT value FROM json_each(?))", (json.dumps(numbers),)
    )
    return {row[0]: Entry(*row) for row in rows}


def expiring_first(db: Connection, limit: int) -> list[int]:
    """The numbers of undelivered messages, by expiry."""
    rows = db.execute(
        f"""SELECT message FROM outbox INDEXED BY outbox_undelivered
            WHERE {_UNDELIVERED} ORDER BY expires_at LIMIT ?""",
        (limit,),
    )
    return [number for (number,) in rows]


def undelivered(db: Connection, after: int, limit: int, sender: str | None) -> list[Entry]:
    rows = db.execute(
        f"""{_SELECT} WHERE message IN (
                SELECT message FROM outbox INDEXED BY outbox_undelivered
                WHERE {_UNDELIVERED} AND message > ?1 AND (?3 IS NULL OR sender = ?3)
                ORDER BY message LIMIT ?2
            ) ORDER BY message""",
        (after, limit, sender),
    )
    return [Entry(*row) for row in rows]


def owed_to(db: Connection, peer: int) -> list[Entry]:
    rows = db.execute(f"{_SELECT} WHERE {_UNDELIVERED} AND peer = ?", (peer,))
    return sorted(map(Entry._make, rows))


def backlog(db: Connection, peer: int | None = None) -> tuple[int, int]:
    """How many messages and bytes are unacked: for one peer, or for all."""
    count, size = db.execute(
        "SELECT total(count), total(bytes) FROM backlog WHERE coalesce(peer = ?, 1)", (peer,)
    ).fetchone()
    return int(count), int(size)


def priorities_waiting(db: Connection, peer: int, cursors: Sequence[int]) -> Sequence[bool]:
    """For each priority, whether anything lies past its cursor. Mostly nothing does."""
    found: Sequence[bool] = db.execute(_ANY_WAITING, (peer, *cursors)).fetchone()
    return found


def waiting(db: Connection, peer: int, priority: int, after: int) -> Iterator[Waiting]:
    """Unacked messages of one priority, oldest first. Rows are read only as they are taken."""
    rows = db.execute(
        f"""{_WAITING}
            WHERE {_UNACKED} AND peer = ? AND priority = ? AND message > ? AND NOT withdrawn
            ORDER BY message""",
        (peer, priority, after),
    )
    return map(Waiting._make, rows)


def waiting_with_files(db: Connection, peer: int, limit: int) -> list[Waiting]:
    """By priority, and then oldest first."""
    query = f"{_WAITING} {_WITH_FILES} AND NOT withdrawn ORDER BY priority, message LIMIT ?"
    return list(map(Waiting._make, db.execute(query, (peer, limit))))


def is_waiting(db: Connection, number: int) -> bool:
    query = f"SELECT 1 FROM outbox WHERE message = ? AND {_UNACKED} AND NOT withdrawn"
    return db.execute(query, (number,)).fetchone() is not None


def unacked_with_files(db: Connection) -> dict[int, int]:
    """The bytes of each one's files, for all peers."""
    query = f"""SELECT message, files FROM outbox INDEXED BY outbox_with_files
                WHERE files IS NOT NULL AND {_UNACKED}"""
    return dict(db.execute(query))


def size_of(db: Connection, number: int) -> int:
    """Of its letter, as it was sent."""
    query = "SELECT total(size) FROM outbox WHERE message = ?"
    return int(db.execute(query, (number,)).fetchone()[0])


def files_size(db: Connection, number: int) -> int:
    query = "SELECT total(files) FROM outbox WHERE message = ?"
    return int(db.execute(query, (number,)).fetchone()[0])


def file_backlog(db: Connection, peer: int, limit: int, size: int) -> int:
    """The bytes of unacked files, as `envelope.files.has_room` wants them."""
    query = f"SELECT total(files) FROM outbox {_WITH_FILES} AND (files > ?) = ?"
    return int(db.execute(query, (peer, limit, size > limit)).fetchone()[0])


def clear_reason(tx: Transaction, number: int) -> None:
    """What had put it off is over."""
    query = f"UPDATE outbox SET reason = NULL WHERE message = ? AND {_UNACKED} AND reason NOT NULL"
    if tx.db.execute(query, (number,)).rowcount:
        tx.touch(message_topic(number))


def note_transmission(tx: Transaction, numbers: Sequence[int]) -> None:
    """Committed before they leave, so that a later bounce knows whether they may have arrived."""
    tx.db.execute(
        """UPDATE outbox SET transmissions = transmissions + 1
           WHERE message IN (SELECT value FROM json_each(?))""",
        (json.dumps(numbers),),
    )


def record(
    tx: Transaction, peer: int, news: Iterable[tuple[int, Receipt]], via: str | None = None
) -> dict[int, Receipt]:
    """Apply what was learnt about messages sent to `peer`. Returns the moves that it caused."""
    news = list(news)
    rows = tx.db.execute(
        """SELECT message, state, reason, size, files FROM outbox
           WHERE message IN (SELECT value FROM json_each(?)) AND +peer = ?""",
        (json.dumps([number for number, _ in news]), peer),
    )
    known = {row[0]: row for row in rows}
    changed: dict[int, tuple[str, str | None]] = {}
    moved = {}
    acked = acked_bytes = 0
    for number, receipt in news:
        if number not in known:
            continue
        _, state, reason, size, files = known[number]
        says, why = str(receipt.says), receipt.reason
        # Only our own carrier can say `relayed`.
        if says in MOVES[state] and (via or says != State.RELAYED):
            if state in UNACKED and says not in UNACKED:
                acked, acked_bytes = acked + 1, acked_bytes + size
                if files is not None:
                    tx.db.execute("DELETE FROM transfers WHERE message = ?", (number,))
                    tx.touch(files_topic(peer))
            state, event = says, f"message.{says}"
            moved[number] = receipt
        elif says == LATER and state in UNACKED and why != reason:
            event = "message.deferred"
        elif says == state == State.DELIVERED and why not in (None, reason):
            event = "message.attempt_failed"
        else:
            continue
        known[number], changed[number] = (number, state, why, size, files), (state, why)
        tx.touch(message_topic(number))
        # For local mail the mailbox, in this same database, logs what it did itself.
        if peer != SELF and (why or via):
            tx.log(event, number, reason=why, via=via)
        elif peer != SELF:
            tx.log(event, number)
    _set_states(tx, changed)
    if acked:
        _add_to_backlog(tx, peer, -acked, -acked_bytes)
    return moved


def _set_states(tx: Transaction, changed: Mapping[int, tuple[str, str | None]]) -> None:
    alike = defaultdict(list)
    for number, outcome in changed.items():
        alike[outcome].append(number)
    for (state, reason), numbers in alike.items():
        grace = f", expires_at = expires_at + {HELD_GRACE}" if state == State.HELD else ""
        tx.db.execute(
            f"""UPDATE outbox SET state = ?1, reason = ?2, changed_at = ?3{grace}
                WHERE message IN (SELECT value FROM json_each(?4))""",
            (state, reason, tx.now, json.dumps(numbers)),
        )


def _add_to_backlog(tx: Transaction, peer: int, count: int, size: int) -> None:
    tx.db.execute(
        """INSERT INTO backlog VALUES (?1, ?2, ?3)
           ON CONFLICT (peer) DO UPDATE SET count = count + ?2, bytes = bytes + ?3""",
        (peer, count, size),
    )


def unread_at(db: Connection, peer: int) -> dict[int, int]:
    """The size of each message that this peer has acked and not finished. It reads every row."""
    query = "SELECT message, size FROM outbox WHERE peer = ? AND state IN ('held', 'delivered')"
    return dict(db.execute(query, (peer,)))


def unread_elsewhere(db: Connection) -> dict[int, int]:
    """The peer of each message that one has acked and not finished. It reads every row."""
    query = "SELECT message, peer FROM outbox WHERE peer != ? AND state IN ('held', 'delivered')"
    return dict(db.execute(query, (SELF,)))


def queue_again(tx: Transaction, peer: int, numbers: Sequence[int], why: str) -> int:
    """Those of these that this peer had acked. Returns how many."""
    given = "message IN (SELECT value FROM json_each(?))"
    query = f"SELECT message, state, size FROM outbox WHERE {given} AND +peer = ?"
    rows = tx.db.execute(query, (json.dumps(numbers), peer))
    sizes = {number: size for number, state, size in rows if state in MAY_BE_LOST}
    tx.db.execute(
        f"""UPDATE outbox SET state = 'queued', reason = ?, changed_at = ?, again = 1,
                              withdrawn = 0, expires_at = max(expires_at, ?) WHERE {given}""",
        (why, tx.now, tx.now + AGAIN_GRACE, json.dumps(list(sizes))),
    )
    _add_to_backlog(tx, peer, len(sizes), sum(sizes.values()))
    for number in sizes:
        tx.log("message.queued", number, reason=why)
        tx.touch(message_topic(number))
    tx.touch(peer_topic(peer))
    tx.touch(files_topic(peer))
    tx.touch(EXPIRY)
    return len(sizes)


def mark_withdrawn(tx: Transaction, peer: int, number: int) -> None:
    tx.db.execute("UPDATE outbox SET withdrawn = 1 WHERE message = ?", (number,))
    tx.log("message.withdrawing", number)
    tx.touch(files_topic(peer))


def awaits(db: Connection, number: int, peer: int, asker: str) -> bool:
    """Whether `asker` sent this message to this peer, and has had no answer to it yet."""
    query = "SELECT 1 FROM outbox WHERE message = ? AND peer = ? AND sender = ? AND NOT answered"
    return db.execute(query, (number, peer, asker)).fetchone() is not None


def claim_answer(tx: Transaction, number: int) -> None:
    tx.db.execute("UPDATE outbox SET answered = 1 WHERE message = ?", (number,))


def overdue(db: Connection, now: float, limit: int) -> list[Entry]:
    rows = db.execute(
        f"{_SELECT} WHERE {_UNDELIVERED} AND expires_at <= ? ORDER BY expires_at LIMIT ?",
        (now, limit),
    )
    return [Entry(*row) for row in rows]


def next_expiry(db: Connection) -> float:
    (first,) = db.execute(f"SELECT min(expires_at) FROM outbox WHERE {_UNDELIVERED}").fetchone()
    return NEVER if first is None else float(first)
