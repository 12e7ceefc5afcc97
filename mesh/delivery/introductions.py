"""Introductions, revocations and new cards: signed statements that travel with the receipts.

The tables `vouchers_given` and `vouchers_heard` hold the time of the last statement about each
node, to and from each peer, so that an old one cannot be replayed.
"""

from collections.abc import Sequence
from contextlib import suppress

from envelope.card import Card
from envelope.frames import MAX_PEERS
from envelope.keys import Keys
from envelope.ports import Transaction
from envelope.sealing import Seal
from envelope.statements import Grant, Introduction, Revocation, read_statement, sign_statement
from mesh.delivery import marks, receipts
from mesh.peers import peers
from mesh.peers.peers import Peer
from mesh.this_node import ThisNode
from meshpost.errors import Malformed, Refused

MAX_SUBJECTS = 4 * MAX_PEERS  # Nodes that one peer can make statements about.
_TICK = 0.001


def introduce(tx: Transaction, keys: Keys, newcomer: Peer) -> None:
    """Tell the newcomer of each of our peers, and each of them of it."""
    for other in peers.everyone(tx.db):
        if other.number != newcomer.number and other.standing != peers.REFUSE:
            introduce_pair(tx, keys, newcomer, other)
    tx.log("peer.introduced", subject=newcomer.name)


def introduce_pair(tx: Transaction, keys: Keys, one: Peer, other: Peer) -> None:
    for told, subject in ((one, other), (other, one)):
        statement = Introduction(told.key, _next_time(tx, told, subject), subject.card)
        receipts.add_statement(tx, told.number, sign_statement(keys, statement))


def revoke(tx: Transaction, keys: Keys, subject: Peer, further: Sequence[Peer] = ()) -> int:
    """Tell all whom we introduced it to, and those `further`. Returns how many they are."""
    audience = {each.number: each for each in (*_told_of(tx, subject), *further)}
    for told in audience.values():
        statement = Revocation(told.key, _next_time(tx, told, subject), subject.key)
        receipts.add_statement(tx, told.number, sign_statement(keys, statement))
    tx.log("peer.revoked", subject=subject.name, told=len(audience))
    return len(audience)


def grant(tx: Transaction, keys: Keys, peer: Peer, is_admin: bool) -> Peer:
    """Make it an admin, or no longer one, and tell it."""
    statement = Grant(peer.key, _next_time(tx, peer, peer), is_admin)
    receipts.add_statement(tx, peer.number, sign_statement(keys, statement))
    return peers.set_admin(tx, peer, is_admin)


def adopt_card(tx: Transaction, peer: Peer, card: Card) -> None:
    """New addresses or features go on to those whom we introduced this peer to."""
    if card.signed == peer.signed_card:
        return
    old = peer.card
    peers.set_card(tx, peer, card)
    marks.show_soon(tx, peer)
    if card.addresses != old.addresses:
        tx.log("peer.moved", subject=peer.name, addresses=list(map(str, card.addresses)))
    elif card.features == old.features:
        return
    for told in _told_of(tx, peer):
        if not receipts.is_piling_up(tx.db, told.number):
            receipts.add_statement(tx, told.number, card.signed)


def hear_card(tx: Transaction, card: Card) -> None:
    """Its owner signed it, so it counts whoever brings it, if it is later than the one we have."""
    peer = peers.by_key(tx.db, card.key)
    if peer and card.issued > (known := peer.card).issued and card.seal_key == known.seal_key:
        adopt_card(tx, peer, card)


def hear(tx: Transaction, this_node: ThisNode, sender: Peer, signed: bytes) -> None:
    """A statement that is forged, stale, for another node or of an unknown kind changes nothing."""
    with suppress(Malformed):
        signer, statement = read_statement(signed)
        match statement:
            case Card() if sender.standing != peers.REFUSE:
                hear_card(tx, statement)
            case Introduction(to) if (signer, to) == (sender.key, this_node.card.key):
                _hear_introduction(tx, this_node, sender, statement)
            case Revocation(to) if (signer, to) == (sender.key, this_node.card.key):
                _hear_revocation(tx, this_node, sender, statement)
            case Grant(to, issued, is_admin) if (signer, to) == (sender.key, this_node.card.key):
                if _note_if_latest(tx, sender, to, issued):
                    peers.set_administered(tx, sender, is_admin)


def _hear_introduction(
    tx: Transaction, this_node: ThisNode, sender: Peer, introduction: Introduction
) -> None:
    card = introduction.card
    Seal(this_node.keys, card)  # Raises for a key that nothing can be sealed to.
    # Noted even if it is then ignored, or a carrier could replay it when it would count.
    if not _note_if_latest(tx, sender, card.key, introduction.issued):
        return
    if peers.REFUSE in (sender.standing, sender.introduces) or card.key == this_node.card.key:
        return
    if peers.by_key(tx.db, card.key):
        hear_card(tx, card)
    elif not peers.may_be_introduced(tx.db, card.key, sender.number):
        tx.log("introduction.ignored", subject=card.name, by=sender.name, reason="it was removed")
    elif card.name == this_node.card.name or peers.by_name(tx.db, card.name):
        tx.log("introduction.clash", subject=card.name, by=sender.name, key=card.key.hex())
        if tx.db.execute("INSERT OR IGNORE INTO clashes VALUES (?)", (card.key,)).rowcount:
            this_node.local_mail.tell_operator(tx, _describe_clash(sender, card))
    else:
        try:
            peers.add(tx, card, sender.introduces, introducer=sender)
        except Refused as full:
            tx.log("introduction.ignored", subject=card.name, by=sender.name, reason=str(full))


def _hear_revocation(
    tx: Transaction, this_node: ThisNode, sender: Peer, revocation: Revocation
) -> None:
    if not _note_if_latest(tx, sender, revocation.key, revocation.issued):
        return
    subject = peers.by_key(tx.db, revocation.key)
    if subject is None or subject.number == sender.number or sender.standing == peers.REFUSE:
        return
    if sender.admin or subject.introducer == sender.number:
        this_node.local_mail.unpair(tx, subject)
        if not sender.admin:  # An admin's word is the operator's, which no introduction undoes.
            peers.mark_revoked(tx, subject)
        revoke(tx, this_node.keys, subject)
        tx.log("peer.revoked_by", subject=subject.name, by=sender.name)
        who = "an admin of this node" if sender.admin else f"which introduced {subject.name}"
        whom = subject.name if sender.admin else "it"
        text = f"{sender.name}, {who}, has revoked {whom}. It is unpaired."
        this_node.local_mail.tell_operator(tx, text)


def _describe_clash(sender: Peer, card: Card) -> str:
    return (
        f"{sender.name} introduced a node named {card.name!r} with the key {card.key.hex()[:16]}, "
        "but here that name belongs to another key. The two were not merged, and nothing changed. "
        f"If the new one is right, run `meshpost peers remove {card.name}`, and pair with it by "
        "`invite` and `join`; if both are, one of them needs another name."
    )


def _next_time(tx: Transaction, told: Peer, subject: Peer) -> float:
    """The time for our next statement: later than the last, even if the clock was set back."""
    pair = (subject.number, told.number)
    query = "SELECT issued FROM vouchers_given WHERE subject = ? AND told = ?"
    last = tx.db.execute(query, pair).fetchone()
    issued = max(tx.now, float(last[0]) + _TICK) if last else tx.now
    tx.db.execute("INSERT OR REPLACE INTO vouchers_given VALUES (?, ?, ?)", (*pair, issued))
    return issued


def _told_of(tx: Transaction, subject: Peer) -> list[Peer]:
    query = "SELECT told FROM vouchers_given WHERE subject = ? AND told != subject"  # Not a grant.
    rows = tx.db.execute(query, (subject.number,))
    return [peer for (told,) in rows.fetchall() if (peer := peers.by_number(tx.db, told))]


def _note_if_latest(tx: Transaction, sender: Peer, key: bytes, issued: float) -> bool:
    """False if it is stale, or if its sender has made statements about too many nodes."""
    query = "SELECT issued FROM vouchers_heard WHERE teller = ? AND key = ?"
    if last := tx.db.execute(query, (sender.number, key)).fetchone():
        is_latest = issued > last[0]
    else:
        query = "SELECT count(*) FROM vouchers_heard WHERE teller = ?"
        is_latest = tx.db.execute(query, (sender.number,)).fetchone()[0] < MAX_SUBJECTS
    if is_latest:
        query = "INSERT OR REPLACE INTO vouchers_heard VALUES (?, ?, ?)"
        tx.db.execute(query, (sender.number, key, issued))
    return bool(is_latest)
