"""Acting on the envelopes from one peer, whatever carried them."""

from collections.abc import Sequence
from functools import partial

from envelope.envelopes import Confirm, Envelope, Mail, Receipts, Statuses, Verdicts
from envelope.letter import LATER, Receipt
from envelope.ports import Transaction
from mesh.delivery import introductions, marks, receipts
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
    envelopes = list(envelopes)
    # The window opens before the commit, so that the transmitter's next pick can share it.
    for at, envelope in enumerate(envelopes):
        match envelope:
            case Verdicts(verdicts, progress):
                if not progress.continues(marks.heard_from(this_node.store.db, key)):
                    # They may be from a database that is gone, so their letters are sent again.
                    envelopes[at] = Verdicts([], progress)
                    verdicts = [Receipt(each.id, LATER) for each in verdicts]
                if transmitter:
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
                answer(Verdicts(_put_off(mail, why)))


def _put_off(mail: Mail, why: str) -> list[Receipt]:
    return [Receipt(each.message.id, LATER, why) for each in mail.letters]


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
            case Mail(letters, heard):
                progress = marks.give(tx, this_node, peer, heard)
                if progress.lost:  # What was lost must come first.
                    why = f"{this_node.card.name} has gone back to an earlier state"
                    tx.after_commit(partial(answer, Verdicts(_put_off(envelope, why), progress)))
                else:
                    said = local_mail.take(tx, peer, letters)
                    # What is only put off needs no write, and the disk may have no room for one.
                    if any(each.says != LATER for each in said):
                        progress = marks.advance(tx, this_node, peer, progress)
                    tx.after_commit(partial(answer, Verdicts(said, progress)))
            case Verdicts(verdicts, progress):
                local_mail.hear(tx, peer, verdicts)
                marks.hear(tx, this_node, peer, progress)
            case Receipts(news, statements, last, heard):
                local_mail.hear(tx, peer, news)
                for statement in statements:
                    introductions.hear(tx, this_node, peer, statement)
                progress = marks.give(tx, this_node, peer, heard)
                tx.after_commit(partial(answer, Confirm(last, progress)))
            case Confirm(last, progress):
                receipts.confirm(tx, peer.number, last)
                marks.hear(tx, this_node, peer, progress)
            case Statuses():
                this_node.presence.hear(tx, peer, envelope)
