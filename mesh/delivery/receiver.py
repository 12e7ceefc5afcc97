"""What the envelopes from one peer mean, whatever carried them."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from envelope.message import Message
from envelope.ports import Transaction
from envelope.receipt import LATER, Receipt
from mesh.delivery import receipts
from mesh.delivery.transmitter import SendEnvelope, Transmitter
from mesh.peers import introductions, peers
from mesh.ports import Letter
from mesh.this_node import ThisNode
from meshpost.errors import CannotStore, Refused
from meshpost.protocol.codec import Fields

MAX_ITEMS = receipts.MAX_BATCH  # Letters, receipts or statements in one envelope.


async def receive(
    this_node: ThisNode,
    key: bytes,
    envelopes: Sequence[Fields],
    transmitter: Transmitter | None,
    answer: SendEnvelope,
    age: float = 0,
) -> None:
    """Store what they bring in one commit, and answer only after it. They are `age` seconds old."""
    # The window opens before the commit, so that the courier's next pick can share it.
    news = [(envelope, _receipts(envelope)) for envelope in envelopes]
    for envelope, heard in news:
        match envelope.get("type", str):
            case "verdicts" if transmitter:
                transmitter.answered(heard)
            case "confirm" if transmitter:
                transmitter.confirmed(envelope.need("last", int))
    try:
        await this_node.store.run(partial(_store, this_node, key, news, answer, age))
    except CannotStore:
        # Mail can be put off. The rest comes again only on a new route, so its failure stands.
        if rest := [each for each in news if each[0].get("type", str) != "mail"]:
            await this_node.store.run(partial(_store, this_node, key, rest, answer, age))
        for envelope in envelopes:
            if envelope.get("type", str) == "mail":
                answer(_put_off(this_node, envelope))


def _put_off(this_node: ThisNode, mail: Fields) -> dict[str, Any]:
    why = f"{this_node.card.name} cannot write to its disk"
    letters = [Message.from_wire(each, "", "", 0) for each in mail.maps("letters", MAX_ITEMS)]
    return {"type": "verdicts", "receipts": [Receipt(m.id, LATER, why).to_wire() for m in letters]}


def _store(
    this_node: ThisNode,
    key: bytes,
    news: Sequence[tuple[Fields, list[Receipt]]],
    answer: SendEnvelope,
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
                        Message.from_wire(each, peer.name, this_node.card.name, tx.now - age),
                        each.get("after", str),
                    )
                    for each in envelope.maps("letters", MAX_ITEMS)
                ]
                verdicts = [each.to_wire() for each in this_node.local_mail.take(tx, peer, letters)]
                tx.after_commit(partial(answer, {"type": "verdicts", "receipts": verdicts}))
            case "verdicts":
                this_node.local_mail.hear(tx, peer, heard)
            case "receipts":
                this_node.local_mail.hear(tx, peer, heard)
                for statement in envelope.each("statements", bytes, MAX_ITEMS):
                    introductions.hear(tx, this_node, peer, statement)
                last = envelope.need("last", int)
                tx.after_commit(partial(answer, {"type": "confirm", "last": last}))
            case "confirm":
                receipts.confirm(tx, peer.number, envelope.need("last", int))
            case "presence":
                this_node.presence.hear(tx, peer, envelope)


def _receipts(envelope: Fields) -> list[Receipt]:
    if envelope.get("type", str) not in ("verdicts", "receipts"):
        return []
    return [Receipt.from_wire(each) for each in envelope.maps("receipts", MAX_ITEMS)]
