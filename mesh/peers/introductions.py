"""Introductions, revocations and new cards: signed statements that travel with the receipts."""

from contextlib import suppress
from sqlite3 import Connection

from envelope.card import Card, sign, verify
from envelope.keys import Keys
from envelope.ports import Transaction
from envelope.sealing import Seal
from mesh.delivery import receipts
from mesh.peers import peers
from mesh.peers.peers import MAX_PEERS, Peer
from mesh.this_node import ThisNode
from meshpost.errors import Malformed, Refused
from meshpost.protocol.codec import Fields

INTRODUCTION, REVOCATION = "introduction", "revocation"


def introduce(tx: Transaction, keys: Keys, newcomer: Peer) -> None:
    """Tell the newcomer of each of our peers, and each of them of it."""
    for other in peers.everyone(tx.db):
        if other.number != newcomer.number and other.standing != peers.REFUSE:
            for told, subject in ((newcomer, other), (other, newcomer)):
                _state(tx, keys, INTRODUCTION, told, subject, card=subject.signed_card)
    tx.log("peer.introduced", subject=newcomer.name)


def revoke(tx: Transaction, keys: Keys, subject: Peer) -> int:
    """Tell all whom we introduced it to. Returns how many those are."""
    audience = _audience(tx, subject)
    for told in audience:
        _state(tx, keys, REVOCATION, told, subject, key=subject.key)
    tx.log("peer.revoked", subject=subject.name, told=len(audience))
    return len(audience)


def adopt_card(tx: Transaction, peer: Peer, card: Card) -> None:
    """New addresses go on to those who have this peer from us."""
    if card.signed != peer.signed_card:
        moved = card.addresses != peer.card.addresses
        peers.set_card(tx, peer, card)
        if moved:
            tx.log("peer.moved", subject=peer.name, addresses=list(map(str, card.addresses)))
            for told in _audience(tx, peer):
                if not receipts.is_piling_up(tx.db, told.number):
                    receipts.add_statement(tx, told.number, card.signed)


def hear_card(tx: Transaction, signed: bytes) -> None:
    """A card speaks for itself, whoever brings it. Only a later one counts."""
    card = Card.verify(signed)
    peer = peers.by_key(tx.db, card.key)
    if peer and card.issued > (known := peer.card).issued and card.seal_key == known.seal_key:
        adopt_card(tx, peer, card)


def hear(tx: Transaction, this_node: ThisNode, teller: Peer, statement: bytes) -> None:
    """One that is forged, stale or of an unknown kind changes nothing."""
    if teller.standing != peers.REFUSE:
        with suppress(Malformed):
            hear_card(tx, statement)
    with suppress(Malformed):
        fields = _addressed(this_node, teller, INTRODUCTION, statement)
        _hear_introduction(tx, this_node, teller, fields)
    with suppress(Malformed):
        _hear_revocation(
            tx, this_node, teller, _addressed(this_node, teller, REVOCATION, statement)
        )


def _addressed(this_node: ThisNode, teller: Peer, kind: str, statement: bytes) -> Fields:
    signer, fields = verify(kind, statement)
    if signer != teller.key or fields.key("to") != this_node.card.key:
        raise Malformed("It is another node's statement, or is for another.")
    return fields


def _hear_introduction(tx: Transaction, this_node: ThisNode, teller: Peer, fields: Fields) -> None:
    card = Card.verify(fields.need("card", bytes))
    Seal(this_node.keys, card)  # Raises for a key that nothing can be sealed to.
    # Noted even if it is then ignored, or a carrier could play it again when it would count.
    if not note(tx, teller.number, card.key, fields.need("issued", float)):
        return
    if peers.REFUSE in (teller.standing, teller.introduces) or card.key == this_node.card.key:
        return
    if peers.by_key(tx.db, card.key):
        hear_card(tx, card.signed)
    elif not peers.may_be_introduced(tx.db, card.key, teller.number):
        tx.log("introduction.ignored", subject=card.name, by=teller.name, reason="it was removed")
    elif card.name == this_node.card.name or peers.by_name(tx.db, card.name):
        tx.log("introduction.clash", subject=card.name, by=teller.name, key=card.key.hex())
        if note_clash(tx, card.key):
            this_node.local_mail.tell_operator(tx, _clash(teller, card))
    else:
        try:
            peers.add(tx, card, teller.introduces, introducer=teller)
        except Refused as full:
            tx.log("introduction.ignored", subject=card.name, by=teller.name, reason=str(full))


def _hear_revocation(tx: Transaction, this_node: ThisNode, teller: Peer, fields: Fields) -> None:
    key = fields.key("key")
    if not note(tx, teller.number, key, fields.need("issued", float)):
        return
    subject = peers.by_key(tx.db, key)
    if subject and subject.introducer == teller.number and teller.standing != peers.REFUSE:
        this_node.local_mail.unpair(tx, subject)
        peers.mark_revoked(tx, subject)
        revoke(tx, this_node.keys, subject)
        this_node.local_mail.tell_operator(
            tx, f"{teller.name}, which introduced {subject.name}, has revoked it. It is unpaired."
        )


def _audience(tx: Transaction, subject: Peer) -> list[Peer]:
    told = (peers.by_number(tx.db, number) for number in told_of(tx.db, subject.number))
    return [peer for peer in told if peer]


def _state(
    tx: Transaction, keys: Keys, kind: str, told: Peer, subject: Peer, **about: bytes
) -> None:
    issued = issue(tx, told.number, subject.number)
    statement = sign(keys, kind, {"to": told.key, "issued": issued, **about})
    receipts.add_statement(tx, told.number, statement)


def _clash(teller: Peer, card: Card) -> str:
    return (
        f"{teller.name} introduced a node named {card.name!r} with the key {card.key.hex()[:16]}, "
        "but here that name belongs to another key. The two were not merged, and nothing changed. "
        f"If the new one is right, run `meshpost peers remove {card.name}`, and pair with it by "
        "`invite` and `join`; if both are, one of them needs another name."
    )


MAX_SUBJECTS = 4 * MAX_PEERS  # That one peer can tell us of.
_TICK = 0.001


def issue(tx: Transaction, told: int, subject: int) -> float:
    """The time for our next statement: later than the last, even if the clock was set back."""
    [(issued,)] = tx.db.execute(
        """INSERT INTO vouchers_given VALUES (?1, ?2, ?3)
           ON CONFLICT DO UPDATE SET issued = max(?3, issued + ?4) RETURNING issued""",
        (subject, told, tx.now, _TICK),
    ).fetchall()
    return float(issued)


def told_of(db: Connection, subject: int) -> list[int]:
    rows = db.execute("SELECT told FROM vouchers_given WHERE subject = ?", (subject,))
    return [told for (told,) in rows]


def note(tx: Transaction, teller: int, key: bytes, issued: float) -> bool:
    """False if it is stale."""
    query = "SELECT issued FROM vouchers_heard WHERE teller = ? AND key = ?"
    last = tx.db.execute(query, (teller, key)).fetchone()
    count = "SELECT count(*) FROM vouchers_heard WHERE teller = ?"
    if issued <= last[0] if last else tx.db.execute(count, (teller,)).fetchone()[0] >= MAX_SUBJECTS:
        return False
    tx.db.execute("INSERT OR REPLACE INTO vouchers_heard VALUES (?, ?, ?)", (teller, key, issued))
    return True


def note_clash(tx: Transaction, key: bytes) -> bool:
    """True the first time."""
    return tx.db.execute("INSERT OR IGNORE INTO clashes VALUES (?)", (key,)).rowcount == 1
