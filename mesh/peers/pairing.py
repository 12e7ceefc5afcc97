"""Who gets in: a paired key, or the bearer of an unused ticket."""

import hashlib
import secrets
from sqlite3 import Connection
from typing import NamedTuple

from envelope.card import Card
from envelope.ports import Transaction
from mesh.peers import peers
from mesh.peers.peers import Peer
from mesh.peers.ticket import Ticket
from meshpost.errors import Refused
from meshpost.units import HOUR

TICKET_LIFETIME = HOUR
MAX_OPEN_TICKETS = 1_000
_RENAME = "change `node.name` in its node.yaml, and run `meshpost restart` there"


class Admission(NamedTuple):
    peer: Peer
    ticket_was_used: bool = False
    is_introduced: bool = False  # To the inviter's other peers.


NOT_PAIRED = "It is not paired with this node. Pair again with `invite` and `join`."


def after_unpairing(name: str) -> str:
    """What to do about a peer that answers `NOT_PAIRED`."""
    return f"Pair again by a new ticket, or bounce its mail with `meshpost peers remove {name}`."


def invite(tx: Transaction, own: Card, accept: bool, introduce: bool = False) -> Ticket:
    if not own.addresses:
        raise Refused(
            "This node only dials out, so nobody could use its ticket. Run `meshpost invite` "
            "on the other machine and `join` here, or set `node.listen` in node.yaml."
        )
    tx.db.execute("DELETE FROM tickets WHERE expires_at < ?", (tx.now,))
    unused = tx.db.execute("SELECT count(*) FROM tickets WHERE used_by IS NULL").fetchone()[0]
    if unused >= MAX_OPEN_TICKETS:
        raise Refused(f"{unused:,} tickets are still open. Use one, or wait for them to expire.")
    secret = secrets.token_bytes(16)
    tx.db.execute(
        "INSERT INTO tickets (secret_hash, accept, introduce, expires_at) VALUES (?, ?, ?, ?)",
        (_hashed(secret), accept, introduce, tx.now + TICKET_LIFETIME),
    )
    tx.log("ticket.issued", accept=accept, introduce=introduce)
    return Ticket(own.name, own.link_key, own.addresses, secret, introduce)


def admit(tx: Transaction, own: Card, caller: Card, secret: bytes | None) -> Admission:
    """Decide on a caller whose card the handshake has proved. It is shown any refusal."""
    known = peers.by_key(tx.db, caller.key)
    if secret is None:
        if known is None:
            raise Refused(NOT_PAIRED)
        return Admission(known)

    again = "Run `meshpost invite` there for a new one."
    row = tx.db.execute(
        "SELECT accept, introduce, used_by FROM tickets WHERE secret_hash = ? AND expires_at >= ?",
        (_hashed(secret), tx.now),
    ).fetchone()
    if row is None:
        raise Refused(f"The ticket has expired, or was not issued by that node. {again}")
    accept, introduce, used_by = row
    if known and used_by == caller.key:
        # The joiner may have died before it stored us, and must be able to finish.
        return Admission(known, ticket_was_used=True)
    if used_by:
        raise Refused(f"The ticket has been used, and works only once. {again}")
    peer = pair(tx, own, caller, accept)
    tx.db.execute(
        "UPDATE tickets SET used_by = ? WHERE secret_hash = ?", (caller.key, _hashed(secret))
    )
    return Admission(peer, is_introduced=bool(introduce))


def pair(tx: Transaction, own: Card, other: Card, accept: bool) -> Peer:
    """Pairing again may raise a standing, and never lowers one."""
    if known := peers.by_key(tx.db, other.key):
        known = peers.make_own(tx, known)
        return peers.set_standing(tx, known, peers.ACCEPT) if accept else known
    check_name(tx.db, own, other.name, other.link_key)
    return peers.add(tx, other, peers.ACCEPT if accept else peers.HOLD)


def check_name(db: Connection, own: Card, name: str, link_key: bytes) -> None:
    """A name belongs to one key."""
    if link_key == own.link_key:
        raise Refused("That is this node's own ticket. Run `meshpost join` on the other machine.")
    if name == own.name:
        raise Refused(f"Both nodes are named {name!r}. For one of them, {_RENAME}.")
    holder = peers.by_name(db, name)
    if holder and holder.card.link_key != link_key:
        raise Refused(
            f"{own.name} already knows another key as {name!r}. If that node is gone, run "
            f"`meshpost peers remove {name}` on {own.name}; if not, for the new one, {_RENAME}."
        )


def _hashed(secret: bytes) -> bytes:
    return hashlib.sha256(secret).digest()
