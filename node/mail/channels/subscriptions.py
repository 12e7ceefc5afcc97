"""The channels of other nodes that our agents have joined, or asked to."""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.address import whole_address
from envelope.message import LEAVE, Draft, Message
from envelope.ports import Transaction
from node.mail import sending
from node.mail.context import MailContext


class Subscription(NamedTuple):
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


def get(db: Connection, channel: str, peer: int, agent: str) -> Subscription | None:
    clause = "WHERE channel = ? AND peer = ? AND agent = ?"
    return next(iter(_select(db, clause, channel, peer, agent)), None)


def everyone(db: Connection) -> list[Subscription]:
    return _select(db, "ORDER BY node, channel, agent")


def leave(tx: Transaction, mail: MailContext, own: Subscription) -> None:
    """No post is taken from now on, whenever the channel's node hears of it."""
    forget(tx, own.request)
    channel = whole_address(own.channel, own.node)
    sending.notify(tx, mail, Draft(own.agent, channel, "", kind=LEAVE, automatic=True))


def forget(tx: Transaction, request: int) -> None:
    tx.db.execute("DELETE FROM channel_joins WHERE request = ?", (request,))


def forget_peer(tx: Transaction, peer: int) -> None:
    tx.db.execute("DELETE FROM channel_joins WHERE peer = ?", (peer,))


def in_use(db: Connection, numbers: Sequence[int]) -> set[int]:
    clause = "WHERE request IN (SELECT value FROM json_each(?))"
    return {each.request for each in _select(db, clause, json.dumps(numbers))}


def _select(db: Connection, clause: str, *values: object) -> list[Subscription]:
    return list(
        map(Subscription._make, db.execute(f"SELECT * FROM channel_joins {clause}", values))
    )
