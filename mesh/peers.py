"""The nodes that this one has paired with, and their standing."""

from sqlite3 import Connection
from typing import NamedTuple

from envelope.card import Card
from envelope.errors import NotFound, Refused, did_you_mean
from envelope.ports import Transaction
from envelope.status import OWN_STATUS

ACCEPT, HOLD, REFUSE = STANDINGS = ("accept", "hold", "refuse")
SELF = 0  # This node's own number, wherever a peer's could stand.
MAX_PEERS = 1_000


class Peer(NamedTuple):
    number: int
    key: bytes
    name: str  # As it was at pairing. Policy goes by name, so a peer cannot change it.
    signed_card: bytes
    standing: str
    last_seen: float | None
    failed_dials: int
    error: str | None

    @property
    def card(self) -> Card:
        return Card.verify(self.signed_card)


_SELECT = """SELECT number, key, name, card, standing, last_seen, failed_dials, error
             FROM peers WHERE NOT removed"""


def everyone(db: Connection) -> list[Peer]:
    return [Peer(*row) for row in db.execute(f"{_SELECT} ORDER BY name")]


def by_key(db: Connection, key: bytes) -> Peer | None:
    row = db.execute(f"{_SELECT} AND key = ?", (key,)).fetchone()
    return Peer(*row) if row else None


def by_number(db: Connection, number: int) -> Peer | None:
    row = db.execute(f"{_SELECT} AND number = ?", (number,)).fetchone()
    return Peer(*row) if row else None


def by_name(db: Connection, name: str) -> Peer | None:
    row = db.execute(f"{_SELECT} AND name = ?", (name,)).fetchone()
    return Peer(*row) if row else None


def named(db: Connection, name: str) -> Peer:
    if peer := by_name(db, name):
        return peer
    advice = did_you_mean(
        name,
        (peer.name for peer in everyone(db)),
        "See `meshpost peers`, or pair with `meshpost invite` and `meshpost join`.",
    )
    raise NotFound(f"This node is not paired with one named {name!r}. {advice}")


def add(tx: Transaction, card: Card, standing: str) -> Peer:
    if tx.db.execute("SELECT count(*) FROM peers WHERE NOT removed").fetchone()[0] >= MAX_PEERS:
        raise Refused(f"A node has at most {MAX_PEERS:,} peers. Remove one first.")
    tx.db.execute(
        """INSERT INTO peers (key, name, card, standing) VALUES (?1, ?2, ?3, ?4)
           ON CONFLICT (key) DO UPDATE
           SET name = ?2, card = ?3, standing = ?4, removed = 0, error = NULL""",
        (card.key, card.name, card.signed, standing),
    )
    tx.log("peer.paired", subject=card.name, key=card.key.hex(), standing=standing)
    return named(tx.db, card.name)


def set_standing(tx: Transaction, peer: Peer, standing: str) -> Peer:
    tx.db.execute("UPDATE peers SET standing = ? WHERE number = ?", (standing, peer.number))
    tx.log("peer.standing", subject=peer.name, standing=standing, was=peer.standing)
    tx.touch(OWN_STATUS)  # A refused peer is shown no agents.
    return peer._replace(standing=standing)


def remove(tx: Transaction, peer: Peer) -> None:
    tx.db.execute("UPDATE peers SET removed = 1 WHERE number = ?", (peer.number,))
    tx.db.execute("DELETE FROM peer_agents WHERE peer = ?", (peer.number,))
    tx.log("peer.removed", subject=peer.name)


def note_seen(tx: Transaction, number: int, card: Card, at: float) -> None:
    tx.db.execute(
        "UPDATE peers SET card = ?, last_seen = ?, error = NULL WHERE number = ?",
        (card.signed, at, number),
    )


def note_failed_dial(tx: Transaction, number: int, error: str) -> None:
    tx.db.execute(
        "UPDATE peers SET failed_dials = failed_dials + 1, error = ? WHERE number = ?",
        (error, number),
    )
