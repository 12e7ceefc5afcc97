"""Mail that ends before it is delivered: it expires, is cancelled, or loses its peer."""

from envelope.errors import Refused
from envelope.lifecycle import UNACKED, State
from envelope.ports import Transaction
from envelope.receipt import WITHDRAW, Receipt
from mesh import outbox, peers, receipts
from mesh.outbox import Entry
from mesh.peers import SELF, Peer
from node.mail import delivery, joins, mailbox, members, messages, tasks
from node.mail.desk import Desk

SWEEP = 500  # Messages that one commit expires, so that other work goes on between.


def expire(desk: Desk, tx: Transaction) -> float:
    """Returns when the next message will."""
    due = min(
        outbox.next_expiry(tx.db), mailbox.next_expiry(tx.db), tasks.next_expiry(tx.db, tx.now)
    )
    if due > tx.now:
        return due
    held = [item.message for item in mailbox.overdue(tx.db, tx.now, SWEEP)]
    delivery.settle(tx, desk, held, State.EXPIRED, f"Nobody on {desk.name} approved it in time.")
    if held:  # Local mail is in both tables, and the mailbox has the better reason.
        return tx.now
    for entry in outbox.overdue(tx.db, tx.now, SWEEP):
        _give_up(tx, desk, entry, State.EXPIRED, "its time ran out")
    for task in tasks.overdue(tx.db, tx.now, SWEEP):
        delivery.end_task(tx, desk, task, "Its node could not be reached, or held the notice.")
    return tx.now


def cancel(
    tx: Transaction, desk: Desk, entry: Entry, message_id: str, by_sender: bool = True
) -> bool:
    """True if the other node may have it, and so has yet to confirm."""
    if entry.state == State.CANCELLED:
        return False
    if entry.state not in (*UNACKED, State.HELD):
        raise Refused(
            f"The message is already {entry.state}, and only queued or held mail can be "
            "withdrawn. Send another that sets it right."
        )
    if not by_sender and not entry.withdrawn:
        delivery.overrule(tx, entry.message)
    if entry.peer == SELF:
        delivery.settle(tx, desk, [entry.message], State.CANCELLED)
    elif not entry.transmissions:
        cancelled = Receipt(message_id, State.CANCELLED.value)
        delivery.learn(tx, desk, entry.peer, [(entry.message, cancelled)])
    elif not entry.withdrawn:
        outbox.mark_withdrawn(tx, entry.message)
        receipts.add(tx, entry.peer, [Receipt(message_id, WITHDRAW)])
    return entry.peer != SELF and bool(entry.transmissions)


def unpair(tx: Transaction, desk: Desk, peer: Peer) -> int:
    """Returns how many messages bounced. What we hold from it stays for the operator to judge."""
    members.forget_peer(tx, peer.number)
    joins.forget_peer(tx, peer.number)
    owed = outbox.owed_to(tx.db, peer.number)
    for entry in owed:
        _give_up(tx, desk, entry, State.FAILED, f"{peer.name} was unpaired")
    peers.remove(tx, peer)
    return len(owed)


def _give_up(tx: Transaction, desk: Desk, entry: Entry, state: State, why: str) -> None:
    if entry.state == State.HELD:
        reason = f"Delivery is not confirmed: {why}, and it was held when last heard of."
    elif entry.reason:
        reason = f"Delivery is not confirmed: {why}. It was last put off because {entry.reason}."
    elif entry.transmissions:
        reason = f"Delivery is not confirmed: {why} after it was sent, so it may have arrived."
    else:
        reason = f"It never left this node: {why}."
    receipt = Receipt(messages.get(tx.db, entry.message).id, state.value, reason)
    delivery.learn(tx, desk, entry.peer, [(entry.message, receipt)])
