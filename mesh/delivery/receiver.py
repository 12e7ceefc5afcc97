"""Acting on the envelopes from one peer, whatever carried them."""

from collections.abc import Sequence
from functools import partial

from envelope.envelopes import Confirm, Envelope, Mail, Receipts, Statuses, Verdicts
from envelope.letter import LATER, Receipt
from envelope.ports import Transaction
from mesh.delivery import introductions, receipts
from mesh.delivery.transmitter import SendEnvelope, Transmitter
from mesh.peers import peers
from mesh.this_node import ThisNode
from meshpost.errors import CannotStore, Refused


async def receive(
    this_node: ThisNode,
    key: bytes,
    envelopes: Sequence[Envelope],
    transmitter: Transmitter | None,
    answer: SendEnvelope,
) -> None:
    """Store what they bring in one commit, and answer only after it."""
    # The window opens before the commit, so that the transmitter's next pick can share it.
    for envelope in envelopes:
        match envelope:
            case Verdicts(verdicts) if transmitter:
                transmitter.answered(verdicts)
            case Confirm(last) if transmitter:
                transmitter.confirmed(last)
    try:
        await this_node.store.run(partial(_store, this_node, key, envelopes, answer))
    except CannotStore:
        # Mail can be deferred. The rest comes again only on a new route, so its failure stands.
        if rest := [each for each in envelopes if not isinstance(each, Mail)]:
            await this_node.store.run(partial(_store, this_node, key, rest, answer))
        why = f"{this_node.card.name} cannot write to its disk"
        for mail in envelopes:
            if isinstance(mail, Mail):
                answer(Verdicts([Receipt(each.message.id, LATER, why) for each in mail.letters]))


def _store(
    this_node: ThisNode,
    key: bytes,
    envelopes: Sequence[Envelope],
    answer: SendEnvelope,
    tx: Transaction,
) -> None:
    peer, local_mail = peers.by_key(tx.db, key), this_node.local_mail
    if peer is None:
        raise Refused("it was unpaired")
    for envelope in envelopes:
        match envelope:
            case Mail(letters):
                tx.after_commit(partial(answer, Verdicts(local_mail.take(tx, peer, letters))))
            case Verdicts(verdicts):
                local_mail.hear(tx, peer, verdicts)
            case Receipts(news, statements, last):
                local_mail.hear(tx, peer, news)
                for statement in statements:
                    introductions.hear(tx, this_node, peer, statement)
                tx.after_commit(partial(answer, Confirm(last)))
            case Confirm(last):
                receipts.confirm(tx, peer.number, last)
            case Statuses():
                this_node.presence.hear(tx, peer, envelope)
