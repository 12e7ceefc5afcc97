"""Removing finished mail, and all that hangs on it.

It goes in two stages. Its contents go at the cutoff. Its record, which recognises a repeat or a
key that is used again, also outlasts its lifetime.
"""

import json
from collections import Counter
from collections.abc import Sequence
from sqlite3 import Connection

import mesh.delivery.pruning
import scheduler.state.pruning
from envelope.ports import Transaction
from envelope.retention import CARRIER_MARGIN, STRIDE, Horizon, Stride
from meshpost.units import MIB
from node.mail import mailbox, messages

STEP_BYTES = MIB
_GIVEN = "(SELECT value FROM json_each(?1))"

# Mail that a peer has yet to read may still fail, and must then bounce; unless the peer is gone.
_STRIDE = """
SELECT number, max(coalesce(mailbox.changed_at, 0), coalesce(outbox.changed_at, 0)),
       messages.expires_at, coalesce(mailbox.size, outbox.size, 0),
       coalesce(mailbox.state, '') NOT IN ('held', 'delivered')
       AND coalesce(outbox.state, '') NOT IN ('queued', 'relayed', 'held')
       AND (outbox.state IS NOT 'delivered'
            OR EXISTS (SELECT 1 FROM peers WHERE peers.number = peer AND removed))
FROM messages LEFT JOIN mailbox ON mailbox.message = number
              LEFT JOIN outbox ON outbox.message = number
WHERE number > ? ORDER BY number LIMIT ?"""

_IN_USE = f"""
SELECT number FROM messages WHERE number IN {_GIVEN} AND (
    EXISTS (SELECT 1 FROM tasks WHERE message = number AND coalesce(ended_at >= ?2, 1))
    OR EXISTS (SELECT 1 FROM tasks WHERE tasks.id = reply_to AND +state = 'open')
    OR EXISTS (SELECT 1 FROM channel_members WHERE request = number)
    OR EXISTS (SELECT 1 FROM channel_joins WHERE request = number))"""


def mail(tx: Transaction, horizon: Horizon, after: int | None) -> Stride:
    db = tx.db
    rows = db.execute(_STRIDE, (after or 0, STRIDE)).fetchall()
    onward = horizon.onward(rows, tx.now)
    old = [row for row in rows if row[4] and row[1] < horizon.cutoff]
    needed = _in_use(db, [row[0] for row in old], horizon)
    (last,) = db.execute("SELECT max(number) FROM messages").fetchone()
    highest = (last, scheduler.state.pruning.message_of_last_signal(db))
    gone, emptied, budget = [], [], STEP_BYTES
    for number, _, expires_at, size, _ in old:
        if number in needed:
            continue
        if expires_at + CARRIER_MARGIN < horizon.now and number not in highest:
            gone.append(number)
        elif _has_contents(db, number):
            emptied.append(number)
        else:
            continue
        if (budget := budget - size) <= 0:
            onward = number
            break
    messages.drop_contents(tx, emptied)
    if gone:
        _remove(tx, gone)
    return Stride(onward, len(gone) + len(emptied))


def events(tx: Transaction, horizon: Horizon, after: int | None) -> Stride:
    """A message's own stay as long as it does, so that its trace is whole."""
    rows = tx.db.execute(
        """SELECT number, at,
                  at < ? AND NOT EXISTS (SELECT 1 FROM messages WHERE messages.number = message)
           FROM events WHERE number > ? AND number < (SELECT max(number) FROM events)
           ORDER BY number LIMIT ?""",
        (horizon.cutoff, after or 0, STRIDE),
    ).fetchall()
    old = [number for number, _, is_old in rows if is_old]
    tx.db.execute(f"DELETE FROM events WHERE number IN {_GIVEN}", (json.dumps(old),))
    return Stride(horizon.onward(rows, tx.now), len(old))


def withdrawals(tx: Transaction, horizon: Horizon, after: tuple[int, str] | None) -> Stride:
    rows = tx.db.execute(
        "SELECT origin, id, at FROM withdrawn WHERE (origin, id) > (?, ?) ORDER BY 1, 2 LIMIT ?",
        (*(after or (0, "")), STRIDE),
    ).fetchall()
    old = [row[:2] for row in rows if row[2] < horizon.last_repeat]
    tx.db.executemany("DELETE FROM withdrawn WHERE origin = ? AND id = ?", old)
    for origin, count in Counter(origin for origin, _ in old).items():
        mailbox.charge(tx, (mailbox.REFUSALS, origin), -count, 0)
    return Stride(rows[-1][:2] if len(rows) == STRIDE else None, len(old))


def chains(tx: Transaction, horizon: Horizon, after: str | None) -> Stride:
    query = "SELECT root, at FROM chains WHERE root > ? ORDER BY root LIMIT ?"
    rows = tx.db.execute(query, (after or "", STRIDE)).fetchall()
    old = [(root,) for root, at in rows if at < horizon.last_repeat]
    tx.db.executemany("DELETE FROM chains WHERE root = ?", old)
    return Stride(rows[-1][0] if len(rows) == STRIDE else None, len(old))


def _in_use(db: Connection, numbers: Sequence[int], horizon: Horizon) -> set[int]:
    rows = db.execute(_IN_USE, (json.dumps(numbers), horizon.cutoff))
    return {number for (number,) in rows} | scheduler.state.pruning.in_use(db, numbers)


def _has_contents(db: Connection, number: int) -> bool:
    query = "SELECT body != '' OR data IS NOT NULL FROM messages WHERE number = ?"
    return bool(db.execute(query, (number,)).fetchone()[0])


def _remove(tx: Transaction, numbers: Sequence[int]) -> None:
    given = (json.dumps(numbers),)
    mailbox.tally(tx, mailbox.items(tx.db, numbers), -1)
    mesh.delivery.pruning.forget_sent(tx, numbers)
    scheduler.state.pruning.forget_signals_of(tx, numbers)
    for table in ("mailbox", "send_keys", "overruled", "tasks", "channel_copies"):
        tx.db.execute(f"DELETE FROM {table} WHERE message IN {_GIVEN}", given)
    tx.db.execute(
        f"""DELETE FROM events
            WHERE message IN {_GIVEN} AND +number < (SELECT max(number) FROM events)""",
        given,
    )
    tx.db.execute(f"DELETE FROM messages WHERE number IN {_GIVEN}", given)
