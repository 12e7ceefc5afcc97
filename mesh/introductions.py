"""Introductions, revocations and new cards: signed statements that travel with the receipts."""

from contextlib import suppress

from envelope.card import Card, sign, verify
from envelope.codec import Fields
from envelope.errors import Malformed, Refused
from envelope.keys import Keys
from envelope.ports import Transaction
from envelope.sealing import Seal
from mesh import peers, receipts, vouchers
from mesh.office import Office
from mesh.peers import Peer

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


def hear(tx: Transaction, office: Office, teller: Peer, statement: bytes) -> None:
    """One that is forged, stale or of an unknown kind changes nothing."""
    if teller.standing != peers.REFUSE:
        with suppress(Malformed):
            hear_card(tx, statement)
    with suppress(Malformed):
        fields = _addressed(office, teller, INTRODUCTION, statement)
        _hear_introduction(tx, office, teller, fields)
    with suppress(Malformed):
        _hear_revocation(tx, office, teller, _addressed(office, teller, REVOCATION, statement))


def _addressed(office: Office, teller: Peer, kind: str, statement: bytes) -> Fields:
    signer, fields = verify(kind, statement)
    if signer != teller.key or fields.key("to") != office.card.key:
        raise Malformed("It is another node's statement, or is for another.")
    return fields


def _hear_introduction(tx: Transaction, office: Office, teller: Peer, fields: Fields) -> None:
    card = Card.verify(fields.need("card", bytes))
    Seal(office.keys, card)  # Raises for a key that nothing can be sealed to.
    # Noted even if it is then ignored, or a carrier could play it again when it would count.
    if not vouchers.note(tx, teller.number, card.key, fields.need("issued", float)):
        return
    if peers.REFUSE in (teller.standing, teller.introduces) or card.key == office.card.key:
        return
    if peers.by_key(tx.db, card.key):
        hear_card(tx, card.signed)
    elif not peers.may_be_introduced(tx.db, card.key, teller.number):
        tx.log("introduction.ignored", subject=card.name, by=teller.name, reason="it was removed")
    elif card.name == office.card.name or peers.by_name(tx.db, card.name):
        tx.log("introduction.clash", subject=card.name, by=teller.name, key=card.key.hex())
        if vouchers.note_clash(tx, card.key):
            office.mailroom.tell_operator(tx, _clash(teller, card))
    else:
        try:
            peers.add(tx, card, teller.introduces, introducer=teller)
        except Refused as full:
            tx.log("introduction.ignored", subject=card.name, by=teller.name, reason=str(full))


def _hear_revocation(tx: Transaction, office: Office, teller: Peer, fields: Fields) -> None:
    key = fields.key("key")
    if not vouchers.note(tx, teller.number, key, fields.need("issued", float)):
        return
    subject = peers.by_key(tx.db, key)
    if subject and subject.introducer == teller.number and teller.standing != peers.REFUSE:
        office.mailroom.unpair(tx, subject)
        peers.mark_revoked(tx, subject)
        revoke(tx, office.keys, subject)
        office.mailroom.tell_operator(
            tx, f"{teller.name}, which introduced {subject.name}, has revoked it. It is unpaired."
        )


def _audience(tx: Transaction, subject: Peer) -> list[Peer]:
    told = (peers.by_number(tx.db, number) for number in vouchers.told_of(tx.db, subject.number))
    return [peer for peer in told if peer]


def _state(
    tx: Transaction, keys: Keys, kind: str, told: Peer, subject: Peer, **about: bytes
) -> None:
    issued = vouchers.issue(tx, told.number, subject.number)
    statement = sign(keys, kind, {"to": told.key, "issued": issued, **about})
    receipts.add_statement(tx, told.number, statement)


def _clash(teller: Peer, card: Card) -> str:
    return (
        f"{teller.name} introduced a node named {card.name!r} with the key {card.key.hex()[:16]}, "
        "but here that name belongs to another key. The two were not merged, and nothing changed. "
        f"If the new one is right, run `meshpost peers remove {card.name}`, and pair with it by "
        "`invite` and `join`; if both are, one of them needs another name."
    )
