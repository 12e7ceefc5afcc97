"""The nodes that this one has paired with, and their standing."""

from sqlite3 import Connection
from typing import NamedTuple

from envelope.card import Card
from envelope.frames import MAX_PEERS
from envelope.ports import Transaction
from envelope.status import OWN_STATUS
from mesh.peers import ssh_routes
from meshpost.errors import NotFound, Refused
from meshpost.text import did_you_mean

ACCEPT, HOLD, REFUSE = STANDINGS = ("accept", "hold", "refuse")
SELF = 0  # This node's own number, wherever a peer's could stand.
NOTE_SEEN_EVERY = 300  # How stale "last seen" may be after this node is killed.
CHANGED = "peers"  # Topic: one was added or removed, or has a new card or standing.
_BY_OPERATOR, _BY_REVOCATION = 1, 2  # Values of `removed`.


class Peer(NamedTuple):
    number: int
    key: bytes
    name: str  # As it was at pairing. Policy goes by name, so a peer cannot change it.
    signed_card: bytes
    standing: str
    last_seen: float | None
    failed_dials: int
    error: str | None
    introducer: int | None  # None once it has paired with us itself.
    introduces: str  # The standing of those that it introduces; `refuse` ignores them.
    admin: bool = False  # Its operator may operate this node.
    administered: bool = False  # It has said that ours may operate it.

    @property
    def card(self) -> Card:
        return Card.verify(self.signed_card)


_ALL = """SELECT number, key, name, card, standing, last_seen, failed_dials, error, introducer,
                 introduces, admin, administered FROM peers"""
_SELECT = f"{_ALL} WHERE NOT removed"


def everyone(db: Connection) -> list[Peer]:
    return [Peer(*row) for row in db.execute(f"{_SELECT} ORDER BY name")]


def administered(db: Connection) -> list[Peer]:
    return [Peer(*row) for row in db.execute(f"{_SELECT} AND administered ORDER BY name")]


def keys_not_refused(db: Connection) -> list[bytes]:
    rows = db.execute("SELECT key FROM peers WHERE NOT removed AND standing != ?", (REFUSE,))
    return [key for (key,) in rows]


def by_key(db: Connection, key: bytes) -> Peer | None:
    row = db.execute(f"{_SELECT} AND key = ?", (key,)).fetchone()
    return Peer(*row) if row else None


def by_number(db: Connection, number: int) -> Peer | None:
    row = db.execute(f"{_SELECT} AND number = ?", (number,)).fetchone()
    return Peer(*row) if row else None


def by_name(db: Connection, name: str) -> Peer | None:
    row = db.execute(f"{_SELECT} AND name = ?", (name,)).fetchone()
    return Peer(*row) if row else None


def last_removed(db: Connection, name: str) -> Peer | None:
    row = db.execute(f"{_ALL} WHERE removed AND name = ? ORDER BY number DESC", (name,)).fetchone()
    return Peer(*row) if row else None


def may_be_introduced(db: Connection, key: bytes, introducer: int) -> bool:
    """A removal outranks any introduction. A revocation is undone only by the node that made it."""
    row = db.execute("SELECT removed, introducer FROM peers WHERE key = ?", (key,)).fetchone()
    return row is None or row == (_BY_REVOCATION, introducer)


def named(db: Connection, name: str) -> Peer:
    if peer := by_name(db, name):
        return peer
    advice = did_you_mean(
        name,
        (peer.name for peer in everyone(db)),
        "See `meshpost peers`, or pair with `meshpost invite` and `meshpost join`.",
    )
    raise NotFound(f"This node is not paired with one named {name!r}. {advice}")


def add(tx: Transaction, card: Card, standing: str, introducer: Peer | None = None) -> Peer:
    if tx.db.execute("SELECT count(*) FROM peers WHERE NOT removed").fetchone()[0] >= MAX_PEERS:
        raise Refused(f"A node has at most {MAX_PEERS:,} peers. Remove one first.")
    # An introducer must not be able to raise a standing by revoking and introducing again.
    # The stricter a standing, the later it sorts.
    tx.db.execute(
        """INSERT INTO peers (key, name, card, standing, introducer) VALUES (?1, ?2, ?3, ?4, ?5)
           ON CONFLICT (key) DO UPDATE
           SET name = ?2, card = ?3, introducer = ?5, introduces = 'hold', removed = 0,
               admin = 0, administered = 0,
               standing = iif(?5 IS NULL, ?4, max(standing, ?4)), error = NULL""",
        (card.key, card.name, card.signed, standing, introducer and introducer.number),
    )
    peer = named(tx.db, card.name)
    tx.log(
        "peer.paired",
        subject=card.name,
        key=card.key.hex(),
        standing=peer.standing,
        by=introducer and introducer.name,
    )
    tx.touch(CHANGED)
    return peer


def set_standing(tx: Transaction, peer: Peer, standing: str) -> Peer:
    tx.db.execute("UPDATE peers SET standing = ? WHERE number = ?", (standing, peer.number))
    if standing == REFUSE:
        _drop_parcels(tx, peer)
    tx.log("peer.standing", subject=peer.name, standing=standing, was=peer.standing)
    tx.touch(OWN_STATUS)  # A refused peer is shown no agents.
    tx.touch(CHANGED)
    return peer._replace(standing=standing)


def set_introduces(tx: Transaction, peer: Peer, standing: str) -> Peer:
    tx.db.execute("UPDATE peers SET introduces = ? WHERE number = ?", (standing, peer.number))
    tx.log("peer.introduces", subject=peer.name, standing=standing, was=peer.introduces)
    return peer._replace(introduces=standing)


def set_admin(tx: Transaction, peer: Peer, is_admin: bool) -> Peer:
    tx.db.execute("UPDATE peers SET admin = ? WHERE number = ?", (is_admin, peer.number))
    tx.log("peer.admin", subject=peer.name, admin=is_admin)
    tx.touch(CHANGED)
    return peer._replace(admin=is_admin)


def set_administered(tx: Transaction, peer: Peer, is_so: bool) -> None:
    if is_so != bool(peer.administered):
        tx.db.execute("UPDATE peers SET administered = ? WHERE number = ?", (is_so, peer.number))
        tx.log("peer.administered", subject=peer.name, administered=is_so)
        tx.touch(CHANGED)


def set_card(tx: Transaction, peer: Peer, card: Card) -> None:
    tx.db.execute("UPDATE peers SET card = ? WHERE number = ?", (card.signed, peer.number))
    tx.touch(CHANGED)


def make_own(tx: Transaction, peer: Peer) -> Peer:
    """It has paired with us itself, so its introducer can no longer revoke it."""
    tx.db.execute("UPDATE peers SET introducer = NULL WHERE number = ?", (peer.number,))
    return peer._replace(introducer=None)


def remove(tx: Transaction, peer: Peer) -> None:
    tx.db.execute("UPDATE peers SET removed = ? WHERE number = ?", (_BY_OPERATOR, peer.number))
    _drop_parcels(tx, peer)
    tx.db.execute("DELETE FROM peer_agents WHERE peer = ?", (peer.number,))
    ssh_routes.forget(tx, peer.number)
    tx.log("peer.removed", subject=peer.name)
    tx.touch(CHANGED)


def mark_revoked(tx: Transaction, peer: Peer) -> None:
    tx.db.execute("UPDATE peers SET removed = ? WHERE number = ?", (_BY_REVOCATION, peer.number))


def note_seen(tx: Transaction, number: int, at: float) -> None:
    tx.db.execute("UPDATE peers SET last_seen = ?, error = NULL WHERE number = ?", (at, number))


def note_failed_dial(tx: Transaction, number: int, error: str) -> None:
    tx.db.execute(
        "UPDATE peers SET failed_dials = failed_dials + 1, error = ? WHERE number = ?",
        (error, number),
    )


def _drop_parcels(tx: Transaction, peer: Peer) -> None:
    tx.db.execute("DELETE FROM parcels WHERE ? IN (origin, destination)", (peer.number,))
