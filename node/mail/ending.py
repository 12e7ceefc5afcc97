"""Mail that ends before it is delivered: it expires, is cancelled, or loses its peer."""

from envelope.letter import WITHDRAW, Receipt
from envelope.ports import Transaction
from mesh.delivery import outbox, receipts
from mesh.delivery.outbox import Entry
from mesh.peers import peers
from mesh.peers.peers import SELF, Peer
from meshpost.errors import Refused
from meshpost.protocol.lifecycle import PENDING, State
from node.files import incoming
from node.mail import delivery, mailbox, messages
from node.mail.context import MailContext

SWEEP = 500  # Messages that one commit expires, so that other work goes on between.


def expire(mail: MailContext, tx: Transaction) -> float:
    """Returns when the next message will."""
    due = min(outbox.next_expiry(tx.db), mailbox.next_expiry(tx.db))
    if due > tx.now:
        return min(due, *(handler.expire(tx) for handler in mail.handlers))
    held = [item.message for item in mailbox.overdue(tx.db, tx.now, SWEEP)]
    delivery.settle(tx, mail, held, State.EXPIRED, f"Nobody on {mail.name} approved it in time.")
    if held:  # Local mail is in both tables, and the mailbox has the better reason.
        return tx.now
    for entry in outbox.overdue(tx.db, tx.now, SWEEP):
        _give_up(tx, mail, entry, State.EXPIRED, "its time ran out")
    return tx.now


def cancel(
    tx: Transaction, mail: MailContext, entry: Entry, message_id: str, by_sender: bool = True
) -> bool:
    """True if the other node may have it, and so has yet to confirm."""
    if entry.state == State.CANCELLED:
        return False
    if entry.state not in PENDING:
        raise Refused(
            f"The message is already {entry.state}, and only queued or held mail can be "
            "withdrawn. Send another that sets it right."
        )
    if not by_sender and not entry.withdrawn:
        delivery.overrule(tx, entry.message)
    if entry.peer == SELF and entry.state == State.HELD:
        delivery.settle(tx, mail, [entry.message], State.CANCELLED)
    elif not entry.transmissions:
        cancelled = Receipt(message_id, State.CANCELLED.value)
        delivery.learn(tx, mail, entry.peer, [(entry.message, cancelled)])
    elif not entry.withdrawn:
        outbox.mark_withdrawn(tx, entry.peer, entry.message)
        receipts.add(tx, entry.peer, [Receipt(message_id, WITHDRAW)])
    return entry.peer != SELF and bool(entry.transmissions)


def unpair(tx: Transaction, mail: MailContext, peer: Peer) -> int:
    """Returns how many messages bounced. What we hold from it stays for the operator to judge."""
    for handler in mail.handlers:
        handler.peer_removed(tx, peer.number)
    owed = outbox.owed_to(tx.db, peer.number)
    for entry in owed:
        _give_up(tx, mail, entry, State.FAILED, f"{peer.name} was unpaired")
    incoming.end_all_from(tx, peer.number)
    peers.remove(tx, peer)
    return len(owed)


def _give_up(tx: Transaction, mail: MailContext, entry: Entry, state: State, why: str) -> None:
    if entry.state == State.HELD:
        reason = f"Delivery is not confirmed: {why}, and it was held when last heard of."
    elif entry.reason:
        reason = f"Delivery is not confirmed: {why}. It was last put off because {entry.reason}."
    elif entry.transmissions:
        reason = f"Delivery is not confirmed: {why} after it was sent, so it may have arrived."
    else:
        reason = f"It never left this node: {why}."
    receipt = Receipt(messages.get(tx.db, entry.message).id, state.value, reason)
    delivery.learn(tx, mail, entry.peer, [(entry.message, receipt)])
