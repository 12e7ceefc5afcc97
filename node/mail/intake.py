"""What peers send: mail to judge and store, and news of mail."""

from collections.abc import Sequence

from envelope.letter import LATER, WITHDRAW, Letter, Receipt
from envelope.message import MESSAGE, Message
from envelope.ports import Transaction
from mesh.delivery import receipts
from mesh.peers.peers import SELF, Peer
from meshpost.protocol.features import why_too_old
from meshpost.protocol.lifecycle import State
from meshpost.text import quoted
from node.files import incoming
from node.mail import delivery, mailbox, messages
from node.mail.context import MailContext
from node.mail.judging import NO_FACTS, Judge
from node.mail.verdicts import Facts, Verdict


def take(
    tx: Transaction, mail: MailContext, peer: Peer, letters: Sequence[Letter]
) -> list[Receipt]:
    """A repeat is stored once, and is answered with the state that the first has reached."""
    ids = [letter.message.id for letter in letters]
    mentioned = {*ids, *(letter.after for letter in letters if letter.after)}
    stored = list(messages.numbers_of(tx.db, mentioned, peer.number).values())
    items = mailbox.items(tx.db, stored)
    known = {item.id: Receipt(item.id, item.state, item.reason) for item in items}
    # That one of these is stored does not show that those before it are.
    early = mailbox.early(tx.db, [i.message for i in items if i.state in mailbox.TURNED_AWAY])
    withdrawn = mailbox.withdrawn(tx.db, peer.number, ids)
    judge, disk_is_low = Judge(tx.db, tx.now, mail, peer), mail.disk_is_low
    answers: list[Receipt] = []
    put_off: dict[str, str | None] = {}  # What waits behind one of these gives the same reason.
    kept: list[Message] = []
    verdicts: list[Verdict] = []

    def store() -> None:
        delivery.store(tx, mail, peer.number, messages.add(tx, peer.number, kept), verdicts)
        kept.clear()
        verdicts.clear()
        judge.stored()

    for letter in letters:
        message, after = letter.message, letter.after
        is_in_turn = not after or (after in known and after not in early)
        if message.id in known:
            if is_in_turn and message.id in early:
                mailbox.set_early(tx, early.pop(message.id), False)
            answers.append(known[message.id])
        elif disk_is_low:
            answers.append(Receipt(message.id, LATER, f"{mail.name}'s disk is nearly full"))
        elif after and not is_in_turn:
            put_off[message.id] = put_off.get(after) or "an earlier message has yet to arrive"
            answers.append(Receipt(message.id, LATER, put_off[message.id]))
        else:
            verdict = verdict_on(judge, mail, letter, message.id in withdrawn)
            if message.files:
                verdict = _once_whole(tx, peer, message, verdict)
            answers.append(Receipt(message.id, verdict.says, verdict.reason))
            if verdict.says == LATER:
                put_off[message.id] = verdict.reason
                continue
            known[message.id] = answers[-1]
            kept.append(_as_kept(mail, message, verdict))
            verdicts.append(verdict)
            # The next verdict may depend on what its handler does, or on its files.
            if message.kind != MESSAGE or message.files:
                store()
    if kept:
        store()
    return answers


def hear(tx: Transaction, mail: MailContext, peer: Peer, heard: Sequence[Receipt]) -> None:
    news = [receipt for receipt in heard if receipt.says != WITHDRAW]
    ours = messages.numbers_of(tx.db, (receipt.id for receipt in news), SELF)
    delivery.learn(tx, mail, peer.number, ((ours[r.id], r) for r in news if r.id in ours))
    withdrawals = [receipt.id for receipt in heard if receipt.says == WITHDRAW]
    answering = bool(withdrawals) and not receipts.is_piling_up(tx.db, peer.number)
    for message_id in withdrawals:
        if (answer := _withdraw(tx, mail, peer, message_id)) and answering:
            receipts.add(tx, peer.number, [answer])


def verdict_on(judge: Judge, mail: MailContext, letter: Letter, withdrawn: bool) -> Verdict:
    facts = NO_FACTS
    if withdrawn or letter.needs:
        too_old = why_too_old(mail.name, letter.needs, mail.handlers.features)
        facts = Facts(void=withdrawn, fault=too_old)
    verdict = judge.verdict(letter.message, facts)
    if letter.ignored and verdict.is_kept:
        names = ", ".join(map(quoted, letter.ignored))
        return verdict.noting(f"{mail.name} ignored what it does not know of this message: {names}")
    return verdict


def _once_whole(tx: Transaction, peer: Peer, message: Message, verdict: Verdict) -> Verdict:
    """G9: a message is kept only with all of its files."""
    if verdict.is_kept and not incoming.is_whole(tx.db, peer.number, message):
        return Verdict(LATER, "its files have yet to arrive", message.priority)
    if verdict.says != LATER:
        incoming.end(tx, peer.number, message.id)
    return verdict


def _as_kept(mail: MailContext, message: Message, verdict: Verdict) -> Message:
    if not verdict.is_kept:
        return message.without_contents()
    if message.kind != MESSAGE:
        for handler in mail.handlers.of(message):
            message = handler.reword(message)
    capped = verdict.priority != message.priority
    return message._replace(priority=verdict.priority) if capped else message


def _withdraw(tx: Transaction, mail: MailContext, peer: Peer, message_id: str) -> Receipt | None:
    """The answer, unless the move of a held message has given one."""
    number = messages.numbers_of(tx.db, [message_id], peer.number).get(message_id)
    item = None if number is None else mailbox.item(tx.db, number)
    if item is None:
        incoming.end(tx, peer.number, message_id)
        refusals, _ = mailbox.usage(tx.db, (mailbox.REFUSALS, peer.number))
        if refusals < mail.limits.refused_per_peer:
            mailbox.note_withdrawn(tx, peer.number, message_id)
        return Receipt(message_id, State.CANCELLED.value)
    if delivery.settle(tx, mail, [item.message], State.CANCELLED):
        return None
    return Receipt(item.id, item.state, item.reason)  # Too late: say how far it has got.
