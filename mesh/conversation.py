"""What the envelopes from one peer mean, whatever carried them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from envelope.codec import Fields
from envelope.errors import CannotStore, Refused
from envelope.message import Message
from envelope.ports import Transaction
from envelope.receipt import LATER, Receipt
from mesh import introductions, peers, receipts
from mesh.courier import Courier, Post
from mesh.mailroom import Letter
from mesh.office import Office

MAX_ITEMS = receipts.MAX_BATCH  # Letters, receipts or statements in one envelope.


async def receive(
    office: Office,
    key: bytes,
    envelopes: Sequence[Fields],
    courier: Courier | None,
    answer: Post,
    age: float = 0,
) -> None:
    """Store what they bring in one commit, and answer only after it. They are `age` seconds old."""
    # The window opens before the commit, so that the courier's next pick can share it.
    news = [(envelope, _receipts(envelope)) for envelope in envelopes]
    for envelope, heard in news:
        match envelope.get("type", str):
            case "verdicts" if courier:
                courier.answered(heard)
            case "confirm" if courier:
                courier.confirmed(envelope.need("last", int))
    try:
        await office.store.run(partial(_store, office, key, news, answer, age))
    except CannotStore:
        # Mail can be put off. The rest comes again only on a new route, so its failure stands.
        if rest := [each for each in news if each[0].get("type", str) != "mail"]:
            await office.store.run(partial(_store, office, key, rest, answer, age))
        for envelope in envelopes:
            if envelope.get("type", str) == "mail":
                answer(_put_off(office, envelope))


def _put_off(office: Office, mail: Fields) -> dict[str, Any]:
    why = f"{office.card.name} cannot write to its disk"
    letters = [Message.from_wire(each, "", "", 0) for each in mail.maps("letters", MAX_ITEMS)]
    return {"type": "verdicts", "receipts": [Receipt(m.id, LATER, why).to_wire() for m in letters]}


def _store(
    office: Office,
    key: bytes,
    news: Sequence[tuple[Fields, list[Receipt]]],
    answer: Post,
    age: float,
    tx: Transaction,
) -> None:
    peer = peers.by_key(tx.db, key)
    if peer is None:
        raise Refused("it was unpaired")
    for envelope, heard in news:
        match envelope.get("type", str):
            case "mail":
                letters = [
                    Letter(
                        Message.from_wire(each, peer.name, office.card.name, tx.now - age),
                        each.get("after", str),
                    )
                    for each in envelope.maps("letters", MAX_ITEMS)
                ]
                verdicts = [each.to_wire() for each in office.mailroom.take(tx, peer, letters)]
                tx.after_commit(partial(answer, {"type": "verdicts", "receipts": verdicts}))
            case "verdicts":
                office.mailroom.hear(tx, peer, heard)
            case "receipts":
                office.mailroom.hear(tx, peer, heard)
                for statement in envelope.each("statements", bytes, MAX_ITEMS):
                    introductions.hear(tx, office, peer, statement)
                last = envelope.need("last", int)
                tx.after_commit(partial(answer, {"type": "confirm", "last": last}))
            case "confirm":
                receipts.confirm(tx, peer.number, envelope.need("last", int))
            case "presence":
                office.presence.hear(tx, peer, envelope)


def _receipts(envelope: Fields) -> list[Receipt]:
    if envelope.get("type", str) not in ("verdicts", "receipts"):
        return []
    return [Receipt.from_wire(each) for each in envelope.maps("receipts", MAX_ITEMS)]
