"""A member's side of membership: the channels of other nodes that our agents want posts from."""

from sqlite3 import Connection
from typing import NamedTuple

from envelope.message import Message
from envelope.ports import Transaction


class Join(NamedTuple):
    request: int  # The message that asked. Until that is delivered, its state is the join's.
    request_id: str
    channel: str
    peer: int
    agent: str
    node: str
    since: float


def add(tx: Transaction, peer: int, number: int, join: Message) -> None:
    tx.db.execute(
        "INSERT OR REPLACE INTO channel_joins VALUES (?, ?, ?, ?, ?, ?, ?)",
        (number, join.id, join.recipient, peer, join.sender, join.recipient_node, tx.now),
    )


def get(db: Connection, channel: str, peer: int, agent: str) -> Join | None:
    clause = "WHERE channel = ? AND peer = ? AND agent = ?"
    return next(iter(_select(db, clause, channel, peer, agent)), None)


def everyone(db: Connection) -> list[Join]:
    return _select(db, "ORDER BY node, channel, agent")


def forget(tx: Transaction, request: int) -> None:
    tx.db.execute("DELETE FROM channel_joins WHERE request = ?", (request,))


def forget_peer(tx: Transaction, peer: int) -> None:
    tx.db.execute("DELETE FROM channel_joins WHERE peer = ?", (peer,))


def _select(db: Connection, clause: str, *values: object) -> list[Join]:
    return list(map(Join._make, db.execute(f"SELECT * FROM channel_joins {clause}", values)))
