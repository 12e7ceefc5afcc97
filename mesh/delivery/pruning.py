"""Removing the mesh's records once they have had their time."""

import json
from collections.abc import Sequence

from envelope.ports import Transaction
from envelope.retention import STRIDE, Horizon, Stride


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
