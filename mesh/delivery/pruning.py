"""Removing the mesh's records once their retention is over."""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import Transaction
from envelope.retention import STRIDE, Horizon, Stride


class SentState(NamedTuple):
    changed_at: float
    size: int
    is_finished: bool


def sent_states(db: Connection, numbers: Sequence[int]) -> dict[int, SentState]:
    """By number. A message that this node did not send is left out."""
    # Mail that a peer has yet to read may still fail, and must then bounce; unless it was removed.
    rows = db.execute(
        """SELECT message, changed_at, size,
                  state NOT IN ('queued', 'relayed', 'held')
                  AND (state != 'delivered'
                       OR EXISTS (SELECT 1 FROM peers WHERE peers.number = peer AND removed))
           FROM outbox WHERE message IN (SELECT value FROM json_each(?))""",
        (json.dumps(numbers),),
    )
    return {number: SentState(at, size, bool(finished)) for number, at, size, finished in rows}


def forget_sent(tx: Transaction, messages: Sequence[int]) -> None:
    """None of them is unacked, so the backlog's totals stay right."""
    query = "DELETE FROM outbox WHERE message IN (SELECT value FROM json_each(?))"
    tx.db.execute(query, (json.dumps(messages),))


def receipts(tx: Transaction, horizon: Horizon, after: int | None) -> Stride:
    """Those of removed peers. Until the cutoff they wait, in case it pairs again."""
    removed = tx.db.execute(
        """DELETE FROM receipts WHERE number IN (
               SELECT receipts.number FROM peers CROSS JOIN receipts ON peer = peers.number
               WHERE removed AND coalesce(last_seen, 0) < ? LIMIT ?)""",
        (horizon.cutoff, STRIDE),
    ).rowcount
    return Stride(0 if removed == STRIDE else None, removed)
