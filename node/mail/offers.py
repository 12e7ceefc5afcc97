"""Judging a message before its files travel, so that a refused one transfers nothing."""

from typing import NamedTuple

from envelope.files import Layout
from envelope.letter import LATER, Letter, Receipt
from envelope.message import Message
from envelope.ports import Transaction
from envelope.transfer import ENOUGH, WANTED
from mesh.delivery import receipts
from mesh.peers.peers import Peer
from meshpost.units import show_size
from node.files import attachments, incoming
from node.files.copying import PER_FILE
from node.mail import delivery, intake, mailbox, messages, verdicts
from node.mail.context import MailContext
from node.mail.judging import Judge
from node.mail.verdicts import HELD, REFUSED, Verdict


class Offers(NamedTuple):
    mail: MailContext

    @property
    def name(self) -> str:
        return self.mail.name

    @property
    def disk_is_low(self) -> bool:
        return self.mail.disk_is_low

    def consider(self, tx: Transaction, peer: Peer, letter: Letter) -> Receipt:
        db, mail, message, origin = tx.db, self.mail, letter.message, peer.number
        if messages.numbers_of(db, [message.id], origin):
            return Receipt(message.id, ENOUGH)
        withdrawn = bool(mailbox.withdrawn(db, origin, [message.id]))
        verdict = intake.verdict_on(Judge(db, tx.now, mail, peer), mail, letter, withdrawn)
        if verdict.says == LATER:
            return Receipt(message.id, LATER, verdict.reason)
        if not verdict.is_kept:
            self._turn_away(tx, peer, message, verdict)
            return Receipt(message.id, ENOUGH)
        is_held, expires_at = verdict.says == HELD, tx.now + mail.limits.lifetime
        expires_at = min(expires_at, message.expires_at)
        found = incoming.find(db, origin, message.id)
        if found and incoming.letter(db, found.number).files == message.files:
            incoming.renew(tx, found.number, is_held, expires_at)
            return Receipt(message.id, WANTED)
        incoming.end(tx, origin, message.id)
        sizes = Layout(message.files).sizes
        known = attachments.sent_by(db, origin, sizes)
        known = {blob for blob in known if mail.blobs.has(blob, sizes[blob])}
        needed = sum(size + PER_FILE for blob, size in sizes.items() if blob not in known)
        why = self._why_not_yet(tx, peer, letter, verdict)
        free = mail.free_disk() - incoming.still_to_come(db)
        if not why and free - needed < mail.limits.free_disk:
            why = f"{mail.name}'s disk has no room for {show_size(message.files_size)} of files"
            if message.automatic:  # A notice must not wait. Its node sends it without them.
                self.refuse(tx, peer, message, why)
                return Receipt(message.id, ENOUGH)
        if why:
            if not letter.after:  # Those behind it would keep their room, and wait for it for good.
                incoming.end_lane(tx, origin, message)
            return Receipt(message.id, LATER, why)
        incoming.keep_blobs(tx, incoming.add(tx, origin, message, is_held, expires_at), known)
        return Receipt(message.id, WANTED)

    def refuse(self, tx: Transaction, peer: Peer, message: Message, why: str) -> None:
        if messages.numbers_of(tx.db, [message.id], peer.number):  # It came without its files.
            incoming.end(tx, peer.number, message.id)
        else:
            self._turn_away(tx, peer, message, Verdict(REFUSED, why, message.priority))

    def _why_not_yet(
        self, tx: Transaction, peer: Peer, letter: Letter, verdict: Verdict
    ) -> str | None:
        db, mail, message, after, origin = (
            tx.db,
            self.mail,
            letter.message,
            letter.after,
            peer.number,
        )
        # Or it could take the room that the earlier one needs, and which it must follow.
        if after and not (
            incoming.find(db, origin, after) or messages.numbers_of(db, [after], origin)
        ):
            return "an earlier message's files have yet to be taken"
        if incoming.count(db, origin) >= incoming.MAX_PER_PEER:
            return f"{mail.name} is taking too many files from {peer.name} at once"
        if mailbox.usage(db, (mailbox.REFUSALS, origin))[0] >= mail.limits.refused_per_peer:
            return f"{mail.name} has refused too much mail from {peer.name}"
        held_from = origin if verdict.says == HELD else None
        terms = (held_from, message.recipient, verdicts.file_quota(verdict, mail.limits))
        size = message.files_size
        used = mailbox.file_usage(db, *terms, size) + incoming.reserved(db, *terms, size)
        within = verdicts.within_file_quota(message, verdict, used, mail.limits)
        return within.reason if within.says == LATER else None

    def _turn_away(self, tx: Transaction, peer: Peer, message: Message, verdict: Verdict) -> None:
        """The verdict goes as a receipt, since its letter may never be sent."""
        [number] = numbered = messages.add(tx, peer.number, [message.without_contents()])
        delivery.store(tx, self.mail, peer.number, numbered, [verdict])
        mailbox.set_early(tx, number, True)
        receipts.add(tx, peer.number, [Receipt(message.id, verdict.says, verdict.reason)])
        incoming.end(tx, peer.number, message.id)
