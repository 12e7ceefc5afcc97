"""What the mesh must stop assuming when its tables come back from an earlier time."""

from sqlite3 import Connection


def resume(db: Connection, now: float) -> None:
    # A carrier may still bring a peer's confirmation of numbers that were given out after the
    # backup. It would delete new receipts unsent, so these go on from the time in microseconds.
    rows = db.execute("DELETE FROM sqlite_sequence WHERE name = 'receipts' RETURNING seq")
    number = max([int(now * 1e6), *(last for (last,) in rows)])
    db.execute("INSERT INTO sqlite_sequence VALUES ('receipts', ?)", (number,))
    # Queued mail may have left since, so no bounce or `cancel` may say that it never did.
    db.execute(
        """UPDATE outbox SET transmissions = 1
           WHERE state IN ('queued', 'relayed') AND NOT transmissions"""
    )
    db.execute("DELETE FROM tickets")  # Each works once, and may have been used.
