"""Acting on the envelopes from one peer, whatever carried them."""

from collections.abc import Sequence
from functools import partial
from sqlite3 import Connection
from typing import NamedTuple

from envelope.calls import CallStep
from envelope.envelopes import Confirm, Envelope, Mail, Receipts, Statuses, Verdicts
from envelope.letter import LATER, Receipt
from envelope.ports import Transaction
from envelope.transfer import Chunk, ChunkSeen, Offer, TransferStatus
from mesh.delivery import introductions, marks, receipts
from mesh.delivery.transmitter import SendEnvelope, Transmitter
from mesh.peers import peers
from mesh.peers.peers import Peer
from mesh.this_node import ThisNode
from mesh.transfer import transfers
from mesh.transfer.sender import FileSender
from meshpost.errors import CannotStore, Refused

_NOT_FOR_THE_STORE = (Offer, Chunk, ChunkSeen, CallStep)


class Senders(NamedTuple):
    """Those of the current route, which the peer's answers let go on."""

    mail: Transmitter
    files: FileSender


async def receive(
    this_node: ThisNode,
    key: bytes,
    envelopes: Sequence[Envelope],
    senders: Senders | None,
    answer: SendEnvelope,
    is_carried: bool = False,
) -> None:
    """A carrier forgets what it has brought once this returns, so then chunks are synced first."""
    if rest := [each for each in envelopes if not isinstance(each, _NOT_FOR_THE_STORE)]:
        await _receive_mail(this_node, key, rest, senders, answer)
    for each in envelopes:
        if isinstance(each, Offer | Chunk):
            await this_node.local_files.take(
                _peer(this_node.store.db, key), each, answer, is_carried
            )
        if isinstance(each, Chunk) and not is_carried:
            answer(ChunkSeen(each.id, each.offset))
        if isinstance(each, ChunkSeen) and senders:
            senders.files.seen(*each)
        if isinstance(each, CallStep):
            this_node.calls.take(key, each)


def _peer(db: Connection, key: bytes) -> Peer:
    if (peer := peers.by_key(db, key)) is None:
        raise Refused("it was unpaired")
    return peer


async def _receive_mail(
    this_node: ThisNode,
    key: bytes,
    given: Sequence[Envelope],
    senders: Senders | None,
    answer: SendEnvelope,
) -> None:
    """Store what they bring in one commit, and answer only after it."""
    envelopes = list(given)
    # The window opens before the commit, so that the transmitter's next pick can share it.
    for at, envelope in enumerate(envelopes):
        match envelope:
            case Verdicts(verdicts, progress):
                if not progress.continues(marks.heard_from(this_node.store.db, key)):
                    # They may be from a database that is gone, so their letters are sent again.
                    envelopes[at] = Verdicts([], progress)
                    verdicts = [Receipt(each.id, LATER) for each in verdicts]
                if senders:
                    senders.mail.answered(verdicts)
                    senders.files.answered(verdicts)
            case Confirm(last) if senders:
                senders.mail.confirmed(last)
    try:
        await this_node.store.run(partial(_store, this_node, key, envelopes, senders, answer))
    except CannotStore:
        # Mail can be deferred. The rest comes again only on a new route, so its failure stands.
        if rest := [each for each in envelopes if not isinstance(each, Mail)]:
            await this_node.store.run(partial(_store, this_node, key, rest, senders, answer))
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
    senders: Senders | None,
    answer: SendEnvelope,
    tx: Transaction,
) -> None:
    peer, local_mail = _peer(tx.db, key), this_node.local_mail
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
            case TransferStatus():
                if (transfer := transfers.hear(tx, peer.number, envelope)) and senders:
                    tx.after_commit(partial(senders.files.heard, envelope, transfer))
