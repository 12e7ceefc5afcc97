"""Removing finished mail, and all that hangs on it.

It goes in two stages. Its contents go at the cutoff. Its record, which recognises a repeat or a
key that is used again, also outlasts its lifetime.
"""

import json
from collections import Counter
from collections.abc import Sequence
from sqlite3 import Connection

import mesh.delivery.pruning
import scheduler.pruning
from envelope.ports import Transaction
from envelope.retention import CARRIER_MARGIN, STRIDE, Horizon, Stride
from meshpost.units import MIB
from node.files import attachments
from node.mail import mailbox, messages
from node.mail.handler import Handlers
from node.store import events as event_log

STEP_BYTES = MIB
_GIVEN = "(SELECT value FROM json_each(?1))"

_STRIDE = """
SELECT number, coalesce(changed_at, 0), messages.expires_at, size,
       coalesce(state, '') NOT IN ('held', 'delivered')
FROM messages LEFT JOIN mailbox ON message = number WHERE number > ? ORDER BY number LIMIT ?"""


def mail(handlers: Handlers, tx: Transaction, horizon: Horizon, after: int | None) -> Stride:
    db = tx.db
    rows = _both_sides(db, after or 0)
    onward = horizon.onward(rows, tx.now)
    old = [row for row in rows if row[4] and row[1] < horizon.cutoff]
    numbers = [row[0] for row in old]
    needed = scheduler.pruning.in_use(db, numbers)
    needed = needed.union(*(handler.in_use(db, numbers, horizon) for handler in handlers))
    (last,) = db.execute("SELECT max(number) FROM messages").fetchone()
    highest = (last, scheduler.pruning.message_of_last_signal(db))
    gone, emptied, budget = [], [], STEP_BYTES
    for number, _, expires_at, size, _ in old:
        if number in needed:
            continue
        if expires_at + CARRIER_MARGIN < horizon.now and number not in highest:
            gone.append(number)
        elif messages.has_contents(db, number):
            emptied.append(number)
        else:
            continue
        if (budget := budget - size) <= 0:
            onward = number
            break
    messages.drop_contents(tx, emptied)
    if gone:
        _remove(tx, handlers, gone)
    return Stride(onward, len(gone) + len(emptied))


def events(tx: Transaction, horizon: Horizon, after: int | None) -> Stride:
    """A message's own stay as long as it does, so that its trace is whole."""
    rows = event_log.stride(tx.db, after or 0, STRIDE)
    kept = messages.headings(
        tx.db, [about for _, at, about in rows if about and at < horizon.cutoff]
    )
    old = [number for number, at, about in rows if at < horizon.cutoff and about not in kept]
    event_log.forget(tx.db, old)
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


def _both_sides(db: Connection, after: int) -> list[tuple[int, float, float, int, bool]]:
    """Each message's number, last change, expiry and size, and whether it is finished."""
    received = db.execute(_STRIDE, (after, STRIDE)).fetchall()
    sent = mesh.delivery.pruning.sent_states(db, [row[0] for row in received])
    rows = []
    for number, changed_at, expires_at, size, is_finished in received:
        if ours := sent.get(number):
            changed_at, size = max(changed_at, ours.changed_at), size or ours.size
            is_finished = is_finished and ours.is_finished
        rows.append((number, changed_at, expires_at, size or 0, is_finished))
    return rows


def _remove(tx: Transaction, handlers: Handlers, numbers: Sequence[int]) -> None:
    given = (json.dumps(numbers),)
    mailbox.tally(tx, mailbox.items(tx.db, numbers), -1)
    mesh.delivery.pruning.forget_sent(tx, numbers)
    scheduler.pruning.forget_signals_of(tx, numbers)
    for table in ("mailbox", "send_keys", "overruled"):
        tx.db.execute(f"DELETE FROM {table} WHERE message IN {_GIVEN}", given)
    for handler in handlers:
        handler.prune(tx, numbers)
    attachments.forget(tx, numbers)
    event_log.forget_about(tx.db, numbers)
    tx.db.execute(f"DELETE FROM messages WHERE number IN {_GIVEN}", given)
