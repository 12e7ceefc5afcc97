"""Storing judged mail, and what follows from each later change: receipts, or a bounce.

Mail from a peer and local mail both come through `store`, in the transaction that brought them.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from envelope.address import USER, is_channel
from envelope.lifecycle import BOUNCING, State
from envelope.message import JOIN, LEAVE, MEMBERSHIP, TASK, TIMER, Message
from envelope.ports import Transaction
from envelope.receipt import Receipt
from mesh import outbox, receipts
from mesh.peers import SELF
from node.mail import joins, mailbox, members, membership, messages, posts, reports, tasks
from node.mail.desk import Desk
from node.mail.judging import Judge, Verdict
from node.mail.mailbox import Item
from scheduler import agents, arrivals, signals, timers
from scheduler.sentinels import contract


def store(
    tx: Transaction,
    desk: Desk,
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
            void += membership.record(tx, origin, number, message, state)
        if state == State.DELIVERED:
            delivered[number] = message
        else:
            tx.log(f"message.{state}", number, reason=reason)
            if state == State.HELD:
                kept_back[number] = message
    mailbox.add(tx, items)
    if origin == SELF:
        tell_senders(tx, desk, items)
    if void:
        settle(tx, desk, void, State.CANCELLED)
    if activation and kept_back:
        arrivals.note_departure(tx, activation, kept_back)
    wake(tx, desk, delivered, activation)


def wake(
    tx: Transaction, desk: Desk, delivered: Mapping[int, Message], activation: str | None = None
) -> None:
    if not delivered:
        return
    delivered, stale, ended, posted = dict(delivered), [], [], {}
    for number, message in delivered.items():
        if is_channel(message.recipient):
            posted[number] = message
        elif message.kind == TASK:
            workplace = desk.workplaces.for_tasks(tx.db, message.recipient)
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
        _post(tx, desk, posted, activation)
    arrivals.signal(tx, desk.name, delivered, activation, {})
    for task in ended:  # Read after the end, a heartbeat would say that the task is not finished.
        beats = signals.unfinished(tx.db, tasks.unread_beats(tx.db, task))
        stale += [each.message for each in beats if each.message and each.stage != signals.OUT]
    if stale:
        hush(tx, desk, stale)


def _post(
    tx: Transaction, desk: Desk, posted: Mapping[int, Message], activation: str | None
) -> None:
    """Mail for channels, one at a time: a member gets what was posted after its join."""
    for number, message in posted.items():
        if message.kind in (JOIN, LEAVE):
            fault = membership.admit(tx, number)
            settle(tx, desk, [number], State.FAILED if fault else State.READ, fault)
            continue
        joined = members.of(tx.db, message.recipient)
        here = {message.recipient: [each.agent for each in joined if each.peer == SELF]}
        unheard = arrivals.signal(tx, desk.name, {number: message}, activation, here)
        copies = posts.pass_on(tx, desk, number, message, joined)
        settle(tx, desk, unheard, State.READ, posts.why_unread(message, copies))


def settle(
    tx: Transaction, desk: Desk, numbers: Sequence[int], state: State, reason: str | None = None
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
    tell_senders(tx, desk, moved)
    return moved


def tell_senders(tx: Transaction, desk: Desk, items: Iterable[Item]) -> None:
    news = defaultdict(list)
    for item in items:
        news[item.origin].append((item.message, Receipt(item.id, item.state, item.reason)))
    for origin, told in news.items():
        if origin == SELF:
            learn(tx, desk, SELF, told)
        else:
            receipts.add(tx, origin, (receipt for _, receipt in told))


def learn(tx: Transaction, desk: Desk, peer: int, news: Iterable[tuple[int, Receipt]]) -> int:
    """Record what became of mail that we sent. Returns how many messages bounced."""
    bounced = 0
    for number, receipt in outbox.record(tx, peer, news).items():
        if receipt.says == State.CANCELLED and _was_overruled(tx, number):
            receipt = receipt._replace(reason=f"{desk.name}'s operator withdrew it.")
        elif receipt.says not in BOUNCING:
            if receipt.says == State.CANCELLED:
                joins.forget(tx, number)
                if (task := tasks.get(tx.db, number)) and task.state == tasks.OPEN:
                    tasks.close(tx, task, State.CANCELLED.value)
            continue
        _bounce(tx, desk, number, receipt)
        bounced += 1
    return bounced


def overrule(tx: Transaction, number: int) -> None:
    """Its sender did not ask for the withdrawal that follows, and so must hear of it."""
    tx.db.execute("INSERT OR IGNORE INTO overruled VALUES (?)", (number,))


def _was_overruled(tx: Transaction, number: int) -> bool:
    return tx.db.execute("DELETE FROM overruled WHERE message = ?", (number,)).rowcount > 0


def hush(tx: Transaction, desk: Desk, numbers: Sequence[int]) -> None:
    """Count mail for an agent here as read, before it can wake that agent."""
    signals.move(tx, signals.unfinished(tx.db, numbers), signals.DONE)
    settle(tx, desk, numbers, State.READ)


def end_task(tx: Transaction, desk: Desk, task: tasks.Task, reason: str) -> None:
    """Its time is up, and its worker's node has not said so."""
    _report(tx, desk, reports.overdue(messages.get(tx.db, task.message), reason))
    tasks.close(tx, task, tasks.EXHAUSTED)  # Unheard: a DONE that is late still gets through.


def _bounce(tx: Transaction, desk: Desk, number: int, end: Receipt) -> None:
    if task := tasks.get(tx.db, number):
        if task.state != tasks.OPEN:  # Its giver has had its one word.
            return
        if end.says == State.EXPIRED:
            end_task(tx, desk, task, end.reason or "")
            return
        tasks.close(tx, task, str(end.says))
    original, advice = messages.get(tx.db, number), None
    if is_channel(original.sender):
        posts.note_loss(tx, desk, number, original, end)
        return
    if original.kind == LEAVE:  # It holds here, and the next copy's refusal tells the channel.
        return
    joins.forget(tx, number)
    if original.kind == TIMER:
        advice = timers.note_bounce(tx, original, refused=end.says == State.REFUSED)
        if advice is None:
            return
    _report(tx, desk, reports.bounce(original, end, advice))


def _report(tx: Transaction, desk: Desk, report: Message) -> None:
    """It has no place in the outbox, so nothing can bounce it in turn."""
    # A monitor is only a label, and an agent may be gone: then the operator hears of it.
    if report.recipient != USER and agents.get(tx.db, report.recipient) is None:
        report = report._replace(recipient=USER, body=f"For {report.recipient}: {report.body}")
    report = report._replace(created_at=tx.now, expires_at=tx.now + desk.limits.lifetime)
    verdict = Judge(tx, desk, None).verdict(report, own_report=True)
    store(tx, desk, SELF, messages.add(tx, SELF, [report]), [verdict])
