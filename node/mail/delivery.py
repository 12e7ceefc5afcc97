"""Storing judged mail, and what follows from each later change: receipts, or a bounce.

Mail from a peer and local mail both come through `store`, in the transaction that brought them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby

from envelope.address import USER
from envelope.letter import Receipt
from envelope.message import Message
from envelope.ports import Transaction
from mesh.delivery import outbox, receipts
from mesh.peers.peers import SELF
from meshpost.protocol.lifecycle import BOUNCING, State
from node.mail import chains, mailbox, messages, reports
from node.mail.context import MailContext
from node.mail.handler import Handler
from node.mail.judging import Judge
from node.mail.mailbox import Item
from node.mail.reports import Bounce
from node.mail.verdicts import DELIVERED, HELD, Facts, Verdict
from scheduler.state import agents, signals
from scheduler.waking import arrivals

_UNDELIVERED = BOUNCING | {State.CANCELLED}


def store(
    tx: Transaction,
    mail: MailContext,
    origin: int,
    numbered: Mapping[int, Message],
    verdicts: Sequence[Verdict],
    activation: str | None = None,
) -> None:
    items, delivered, held = [], {}, {}
    for (number, message), (state, reason, _, answers) in zip(
        numbered.items(), verdicts, strict=True
    ):
        heading = (message.id, message.recipient, message.size, message.expires_at)
        items.append(Item(number, origin, *heading, state, reason))
        if answers is not None:
            outbox.claim_answer(tx, answers)
        if state == DELIVERED:
            delivered[number] = message
        else:
            tx.log(f"message.{state}", number, reason=reason)
            if state == HELD:
                held[number] = message
    mailbox.add(tx, items)
    chains.count(tx, numbered.values())
    if origin == SELF:
        tell_senders(tx, mail, items)
    for item, message in zip(items, numbered.values(), strict=True):
        if message.files:
            mailbox.note_files(tx, item.message, message.files_size)
        for handler in mail.handlers.of(message):
            handler.stored(tx, origin, item.message, message, item.state)
    if activation and held:
        arrivals.note_departure(tx, activation, held)
    deliver(tx, mail, delivered, activation)


def deliver(
    tx: Transaction,
    mail: MailContext,
    delivered: Mapping[int, Message],
    activation: str | None = None,
) -> None:
    """Wake the recipients of mail that was accepted or approved, in its order."""
    for message in delivered.values():
        if message.reply_to:
            tx.touch(messages.answer_topic(message.reply_to))
    for handlers, run in groupby(delivered.items(), lambda each: mail.handlers.of(each[1])):
        if not handlers:
            arrivals.signal(tx, mail.name, dict(run), activation, {})
            continue
        for number, message in run:
            if left := _through(handlers, tx, number, message, activation):
                arrivals.signal(tx, mail.name, {number: left}, activation, {})


def _through(
    handlers: Sequence[Handler],
    tx: Transaction,
    number: int,
    message: Message,
    activation: str | None,
) -> Message | None:
    for handler in handlers:
        if (left := handler.deliver(tx, number, message, activation)) is None:
            return None
        message = left
    return message


def readdress(tx: Transaction, number: int, recipient: str) -> Message:
    """Give mail that was delivered, and has yet to wake anyone, to another agent of this node."""
    before = mailbox.items(tx.db, [number])
    mailbox.tally(tx, before, -1)
    mailbox.tally(tx, [each._replace(recipient=recipient) for each in before], 1)
    tx.db.execute("UPDATE mailbox SET recipient = ? WHERE message = ?", (recipient, number))
    tx.db.execute("UPDATE messages SET recipient = ? WHERE number = ?", (recipient, number))
    return messages.get(tx.db, number)


def read_without_waking(tx: Transaction, mail: MailContext, numbers: Sequence[int]) -> None:
    """Count mail for an agent here as read, before it can wake that agent."""
    signals.move(tx, signals.unfinished(tx.db, numbers), signals.DONE)
    settle(tx, mail, numbers, State.READ)


def settle(
    tx: Transaction,
    mail: MailContext,
    numbers: Sequence[int],
    state: State,
    reason: str | None = None,
) -> list[Item]:
    """Move mail in our mailbox on, and tell its senders."""
    moved = mailbox.move(tx, numbers, state, reason) if numbers else []
    event = "message.approved" if state == State.DELIVERED else f"message.{state}"
    tx.log_each(event, [item.message for item in moved], reason=reason or None)
    if state in mailbox.TURNED_AWAY:  # No quota counts their bytes any more.
        messages.drop_contents(tx, [item.message for item in moved if item.origin != SELF])
    tell_senders(tx, mail, moved)
    if moved and state in _UNDELIVERED:
        for handler in mail.handlers:
            handler.ended(tx, [item.message for item in moved], state, reason)
    return moved


def tell_senders(tx: Transaction, mail: MailContext, items: Iterable[Item]) -> None:
    by_origin = defaultdict(list)
    for item in items:
        by_origin[item.origin].append(item)
    for origin, theirs in by_origin.items():
        if origin == SELF:
            learn(tx, mail, SELF, [(i.message, Receipt(i.id, i.state, i.reason)) for i in theirs])
        else:
            receipts.add(tx, origin, [(i.id, i.state, i.reason) for i in theirs])


def learn(
    tx: Transaction, mail: MailContext, peer: int, news: Iterable[tuple[int, Receipt]]
) -> None:
    """Record what became of mail that we sent, and bounce what ended badly."""
    for number, end in outbox.record(tx, peer, news).items():
        if end.says not in _UNDELIVERED:
            continue
        bounce: Bounce | None = Bounce()
        if end.says == State.CANCELLED and _was_overruled(tx, number):
            end = end._replace(reason=f"{mail.name}'s operator withdrew it.")
        elif end.says == State.CANCELLED:
            bounce = None
        original = messages.get(tx.db, number)
        for handler in mail.handlers.of(original):
            bounce = handler.undelivered(tx, number, original, end, bounce)
        if bounce:
            report(tx, mail, reports.bounce(original, end, bounce))


def overrule(tx: Transaction, number: int) -> None:
    """Its sender did not ask for the withdrawal that follows, and so must hear of it."""
    tx.db.execute("INSERT OR IGNORE INTO overruled VALUES (?)", (number,))


def _was_overruled(tx: Transaction, number: int) -> bool:
    return tx.db.execute("DELETE FROM overruled WHERE message = ?", (number,)).rowcount > 0


def report(tx: Transaction, mail: MailContext, text: Message) -> int:
    """Deliver one of `reports`. It has no place in the outbox, so nothing can bounce it in turn."""
    # A monitor is only a label, and an agent may be gone: then the operator hears of it.
    if text.recipient != USER and agents.get(tx.db, text.recipient) is None:
        text = text._replace(recipient=USER, body=f"For {text.recipient}: {text.body}")
    text = text._replace(created_at=tx.now, expires_at=tx.now + mail.limits.lifetime)
    verdict = Judge(tx.db, tx.now, mail, None).verdict(text, Facts(own_report=True))
    [number] = numbered = messages.add(tx, SELF, [text])
    store(tx, mail, SELF, numbered, [verdict])
    return number
