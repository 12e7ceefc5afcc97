"""What the mesh must stop assuming when its tables come back from an earlier time."""

from collections.abc import Iterable, Sequence
from sqlite3 import Connection

from envelope.letter import ASK
from mesh.peers import peers
from meshpost.protocol.features import FEATURES


def resume(db: Connection, now: float) -> None:
    # A carrier may still bring a peer's confirmation of numbers that were given out after the
    # backup. It would delete new receipts unsent, so these go on from the time in microseconds.
    rows = db.execute("SELECT seq FROM sqlite_sequence WHERE name = 'receipts'")
    number = max([int(now * 1e6), *(last for (last,) in rows)])
    db.execute("DELETE FROM sqlite_sequence WHERE name = 'receipts'")
    db.execute("INSERT INTO sqlite_sequence VALUES ('receipts', ?)", (number,))
    # Queued mail may have left since, so no bounce or `cancel` may say that it never did.
    db.execute(
        """UPDATE outbox SET transmissions = 1
           WHERE state IN ('queued', 'relayed') AND NOT transmissions"""
    )
    db.execute("DELETE FROM tickets")  # Each works once, and may have been used.
    db.execute("UPDATE peers SET loss_known = 1")  # `restore` tells the operator itself.


def ask_about(db: Connection, sent: Iterable[tuple[int, str]]) -> None:
    """Each is a peer, and the id of a message for it."""
    query = "INSERT INTO receipts (peer, id, says) VALUES (?, ?, ?)"
    db.executemany(query, [(*each, ASK) for each in sent])


def too_old_to_resend(db: Connection) -> list[str]:
    """The peers that ran the first release when they were last heard of."""
    return [peer.name for peer in peers.everyone(db) if FEATURES not in peer.card.features]


def describe_too_old(names: Sequence[str]) -> str:
    return (
        f"Mail that came since from {', '.join(names)} is lost, and still shows as delivered "
        "there: that meshpost is too old to send it again. Ask its senders to."
    )
