"""Who has joined each of this node's channels, besides the agents of its project."""

import json
from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.message import Message
from envelope.ports import Transaction

MAX_MEMBERS = 256  # Who have joined one channel. Each post is stored once for each.


class Member(NamedTuple):
    request: int  # The number of its latest join, which also names this spell of membership.
    request_id: str
    channel: str
    peer: int
    agent: str
    node: str
    admitted: bool  # False while its join is held.
    since: float

    @property
    def address(self) -> str:
        return f"{self.agent}@{self.node}"


def get(db: Connection, channel: str, peer: int, agent: str) -> Member | None:
    clause = "WHERE channel = ? AND peer = ? AND agent = ?"
    return next(iter(_select(db, clause, channel, peer, agent)), None)


def by_request(db: Connection, request: int) -> Member | None:
    return next(iter(_select(db, "WHERE request = ?", request)), None)


def of(db: Connection, channel: str) -> list[Member]:
    return _select(db, "WHERE channel = ? AND admitted", channel)


def everyone(db: Connection) -> list[Member]:
    return _select(db, "ORDER BY channel, peer, agent")


def why_full(db: Connection, channel: str) -> str | None:
    query = "SELECT count(*) FROM channel_members WHERE channel = ? AND admitted"
    if db.execute(query, (channel,)).fetchone()[0] < MAX_MEMBERS:
        return None
    return f"{channel} has its limit of {MAX_MEMBERS} members. Ask its operator to remove one."


def apply(tx: Transaction, peer: int, number: int, join: Message) -> None:
    tx.db.execute(
        "INSERT OR REPLACE INTO channel_members VALUES (?, ?, ?, ?, ?, ?, 0, ?)",
        (number, join.id, join.recipient, peer, join.sender, join.sender_node, tx.now),
    )


def admit(tx: Transaction, member: Member) -> None:
    query = "UPDATE channel_members SET admitted = 1, since = ? WHERE request = ?"
    tx.db.execute(query, (tx.now, member.request))
    tx.log("channel.joined", subject=member.channel, member=member.address)


def remove(tx: Transaction, member: Member, reason: str) -> None:
    forget(tx, [member.request])
    tx.log("channel.left", subject=member.channel, member=member.address, reason=reason)


def forget(tx: Transaction, requests: Sequence[int]) -> None:
    query = "DELETE FROM channel_members WHERE request IN (SELECT value FROM json_each(?))"
    tx.db.execute(query, (json.dumps(requests),))


def forget_peer(tx: Transaction, peer: int) -> None:
    for member in _select(tx.db, "WHERE peer = ?", peer):
        remove(tx, member, f"{member.node} was unpaired")


def in_use(db: Connection, numbers: Sequence[int]) -> set[int]:
    clause = "WHERE request IN (SELECT value FROM json_each(?))"
    return {each.request for each in _select(db, clause, json.dumps(numbers))}


def _select(db: Connection, clause: str, *values: object) -> list[Member]:
    return list(map(Member._make, db.execute(f"SELECT * FROM channel_members {clause}", values)))
