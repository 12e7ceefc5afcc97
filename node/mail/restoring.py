"""Mail, and news of mail, that a node has lost because its home went back to an earlier state."""

import json
from collections.abc import Sequence
from sqlite3 import Connection

import scheduler.restoring
from envelope.letter import ASK, WITHDRAW, Letter, Receipt
from envelope.ports import Transaction
from mesh.delivery import outbox, receipts, restoring
from mesh.peers.peers import Peer
from meshpost.protocol.lifecycle import State
from node.mail import delivery, mailbox, messages
from node.mail.context import MailContext


def send_again(tx: Transaction, mail: MailContext, peer: Peer) -> int:
    """Queue all that is unfinished there, and return how many. What it still has, it stores once.

    Mail that was read is left alone, since its agent has acted on it.
    """
    unread = outbox.unread_at(tx.db, peer.number)
    wanted = set(unread)
    for handler in mail.handlers:
        wanted = handler.to_send_again(tx.db, peer.number, wanted)
    entries = outbox.entries(tx.db, list(wanted & unread.keys())).values()
    withdrawn = {each.message for each in entries if each.withdrawn and each.state == State.HELD}
    pruned = {number for number in _empty(tx.db, list(wanted)) if unread.get(number)}
    why = f"{peer.name} has gone back to an earlier state"

    def saying(numbers: set[int], says: str, reason: str | None = None) -> dict[int, Receipt]:
        headings = messages.headings(tx.db, sorted(numbers))
        return {number: Receipt(each["id"], says, reason) for number, each in headings.items()}

    receipts.add(tx, peer.number, saying(withdrawn, WITHDRAW).values())
    gone = f"Delivery is not confirmed: {why}, and this node no longer has the text to send again."
    ends = saying(pruned, State.FAILED.value, gone)
    ends |= saying(unread.keys() - wanted, State.READ.value)
    delivery.learn(tx, mail, peer.number, ends.items())
    return outbox.queue_again(tx, peer.number, sorted(wanted - withdrawn - pruned), why)


def note_repeats(tx: Transaction, peer: Peer, letters: Sequence[Letter]) -> None:
    """An agent may have had these before this node forgot them."""
    if ids := [each.message.id for each in letters if each.again]:
        numbers = messages.numbers_of(tx.db, ids, peer.number)
        scheduler.restoring.mark_redelivered(tx.db, list(numbers.values()))


def ask_for_news(db: Connection, peer: int | None = None) -> None:
    """Of our unfinished mail at one peer, or at all. It may have been read or denied since."""
    at = {n: where for n, where in outbox.unread_elsewhere(db).items() if peer in (None, where)}
    headings = messages.headings(db, list(at))
    restoring.ask_about(db, ((at[number], each["id"]) for number, each in headings.items()))


def give_news(tx: Transaction, peer: Peer, heard: Sequence[Receipt]) -> None:
    ids = [each.id for each in heard if each.says == ASK]
    if ids and not receipts.is_piling_up(tx.db, peer.number):
        numbers = messages.numbers_of(tx.db, ids, peer.number)
        items = mailbox.items(tx.db, list(numbers.values()))
        receipts.add(tx, peer.number, (Receipt(i.id, i.state, i.reason) for i in items))


def _empty(db: Connection, numbers: Sequence[int]) -> list[int]:
    rows = db.execute(
        """SELECT number FROM messages
           WHERE number IN (SELECT value FROM json_each(?))
           AND body = '' AND data IS NULL AND files IS NULL""",
        (json.dumps(numbers),),
    )
    return [number for (number,) in rows]
