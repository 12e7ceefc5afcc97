"""Storing judged mail, and what follows from each later change: receipts, or a bounce.

Mail from a peer and local mail both come through `store`, in the transaction that brought them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from envelope.address import USER, is_channel
from envelope.message import JOIN, LEAVE, MEMBERSHIP, TASK, TIMER, Message
from envelope.ports import Transaction
from envelope.receipt import Receipt
from mesh.delivery import outbox, receipts
from mesh.peers.peers import SELF
from meshpost.protocol.lifecycle import BOUNCING, State
from node.mail import mailbox, messages, reports
from node.mail.channels import members, posts, requests, subscriptions
from node.mail.context import MailContext
from node.mail.judging import Judge, Verdict
from node.mail.mailbox import Item
from node.mail.tasks import contract, tasks
from scheduler.state import agents, signals
from scheduler.timers import timers
from scheduler.waking import arrivals


def store(
    tx: Transaction,
    mail: MailContext,
    origin: int,
    numbered: Mapping[int, Message],
    verdicts: Sequence[Verdict],
    activation: str | None = None,
) -> None:
    items, delivered, kept_back, void = [], {}, {}, []
    for (number, message), (state, reason, _) in zip(numbered.items(), verdicts, strict=True):
        heading = (message.id, message.recipient, message.size, message.expires_at)
        items.append(Item(number, origin, *heading, state, reason))
        if message.kind in MEMBERSHIP:
            void += requests.record(tx, origin, number, message, state)
        if state == State.DELIVERED:
            delivered[number] = message
        else:
            tx.log(f"message.{state}", number, reason=reason)
            if state == State.HELD:
                kept_back[number] = message
    mailbox.add(tx, items)
    if origin == SELF:
        tell_senders(tx, mail, items)
    if void:
        settle(tx, mail, void, State.CANCELLED)
    if activation and kept_back:
        arrivals.note_departure(tx, activation, kept_back)
    wake(tx, mail, delivered, activation)


def wake(
    tx: Transaction,
    mail: MailContext,
    delivered: Mapping[int, Message],
    activation: str | None = None,
) -> None:
    if not delivered:
        return
    delivered, stale, ended, posted = dict(delivered), [], [], {}
    for number, message in delivered.items():
        if is_channel(message.recipient):
            posted[number] = message
        elif message.kind == TASK:
            workplace = mail.workplaces.for_tasks(tx.db, message.recipient)
            delivered[number] = contract.accept(tx, number, message, workplace)
            messages.rewrite(tx, number, delivered[number])
        if message.reply_to:
            tx.touch(messages.answer_topic(message.reply_to))
        if task := tasks.about(tx.db, message):
            if not tasks.hear(tx, task, number, message):
                stale.append(number)
            elif tasks.is_ending(message):
                ended.append(task)
    if posted:
        delivered = {number: each for number, each in delivered.items() if number not in posted}
        _post(tx, mail, posted, activation)
    arrivals.signal(tx, mail.name, delivered, activation, {})
    for task in ended:  # Read after the end, a heartbeat would say that the task is not finished.
        beats = signals.unfinished(tx.db, tasks.unread_beats(tx.db, task))
        stale += [each.message for each in beats if each.message and each.stage != signals.OUT]
    if stale:
        read_without_waking(tx, mail, stale)


def _post(
    tx: Transaction, mail: MailContext, posted: Mapping[int, Message], activation: str | None
) -> None:
    """Mail for channels, one at a time: a member gets what was posted after its join."""
    for number, message in posted.items():
        if message.kind in (JOIN, LEAVE):
            fault = requests.admit(tx, number)
            settle(tx, mail, [number], State.FAILED if fault else State.READ, fault)
            continue
        joined = members.of(tx.db, message.recipient)
        here = {message.recipient: [each.agent for each in joined if each.peer == SELF]}
        unheard = arrivals.signal(tx, mail.name, {number: message}, activation, here)
        copies = posts.pass_on(tx, mail, number, message, joined)
        settle(tx, mail, unheard, State.READ, posts.why_unread(message, copies))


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
    detail = {"reason": reason} if reason else {}
    for item in moved:
        tx.log(event, item.message, **detail)
    if state in mailbox.TURNED_AWAY:  # No quota counts their bytes any more.
        messages.drop_contents(tx, [item.message for item in moved if item.origin != SELF])
        members.forget(tx, [item.message for item in moved])
    tell_senders(tx, mail, moved)
    return moved


def tell_senders(tx: Transaction, mail: MailContext, items: Iterable[Item]) -> None:
    news = defaultdict(list)
    for item in items:
        news[item.origin].append((item.message, Receipt(item.id, item.state, item.reason)))
    for origin, told in news.items():
        if origin == SELF:
            learn(tx, mail, SELF, told)
        else:
            receipts.add(tx, origin, (receipt for _, receipt in told))


def learn(
    tx: Transaction, mail: MailContext, peer: int, news: Iterable[tuple[int, Receipt]]
) -> int:
    """Record what became of mail that we sent. Returns how many messages bounced."""
    bounced = 0
    for number, receipt in outbox.record(tx, peer, news).items():
        if receipt.says == State.CANCELLED and _was_overruled(tx, number):
            receipt = receipt._replace(reason=f"{mail.name}'s operator withdrew it.")
        elif receipt.says not in BOUNCING:
            if receipt.says == State.CANCELLED:
                subscriptions.forget(tx, number)
                if (task := tasks.get(tx.db, number)) and task.state == tasks.OPEN:
                    tasks.close(tx, task, State.CANCELLED.value)
            continue
        _bounce(tx, mail, number, receipt)
        bounced += 1
    return bounced


def overrule(tx: Transaction, number: int) -> None:
    """Its sender did not ask for the withdrawal that follows, and so must hear of it."""
    tx.db.execute("INSERT OR IGNORE INTO overruled VALUES (?)", (number,))


def _was_overruled(tx: Transaction, number: int) -> bool:
    return tx.db.execute("DELETE FROM overruled WHERE message = ?", (number,)).rowcount > 0


def read_without_waking(tx: Transaction, mail: MailContext, numbers: Sequence[int]) -> None:
    """Count mail for an agent here as read, before it can wake that agent."""
    signals.move(tx, signals.unfinished(tx.db, numbers), signals.DONE)
    settle(tx, mail, numbers, State.READ)


def end_task(tx: Transaction, mail: MailContext, task: tasks.Task, reason: str) -> None:
    """Its time is up, and its worker's node has not said so."""
    _report(tx, mail, reports.overdue(messages.get(tx.db, task.message), reason))
    tasks.close(tx, task, tasks.EXHAUSTED)  # Unheard: a DONE that is late still gets through.


def _bounce(tx: Transaction, mail: MailContext, number: int, end: Receipt) -> None:
    if task := tasks.get(tx.db, number):
        if task.state != tasks.OPEN:  # Its giver has had its one word.
            return
        if end.says == State.EXPIRED:
            end_task(tx, mail, task, end.reason or "")
            return
        tasks.close(tx, task, str(end.says))
    original, advice = messages.get(tx.db, number), None
    if is_channel(original.sender):
        posts.note_loss(tx, mail, number, original, end)
        return
    if original.kind == LEAVE:  # It holds here, and the next copy's refusal tells the channel.
        return
    subscriptions.forget(tx, number)
    if original.kind == TIMER:
        advice = timers.note_bounce(tx, original, refused=end.says == State.REFUSED)
        if advice is None:
            return
    _report(tx, mail, reports.bounce(original, end, advice))


def _report(tx: Transaction, mail: MailContext, report: Message) -> None:
    """It has no place in the outbox, so nothing can bounce it in turn."""
    # A monitor is only a label, and an agent may be gone: then the operator hears of it.
    if report.recipient != USER and agents.get(tx.db, report.recipient) is None:
        report = report._replace(recipient=USER, body=f"For {report.recipient}: {report.body}")
    report = report._replace(created_at=tx.now, expires_at=tx.now + mail.limits.lifetime)
    verdict = Judge(tx, mail, None).verdict(report, own_report=True)
    store(tx, mail, SELF, messages.add(tx, SELF, [report]), [verdict])
