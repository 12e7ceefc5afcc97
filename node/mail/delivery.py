"""Storing judged mail, and what follows from each later change: receipts, or a bounce.

Mail from a peer and local mail both come through `store`, in the transaction that brought them.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from envelope.address import POSTMASTER, USER
from envelope.ids import new_id
from envelope.lifecycle import BOUNCING, State
from envelope.message import BOUNCE, Message
from envelope.ports import Transaction
from envelope.receipt import Receipt
from mesh import outbox, receipts
from mesh.peers import SELF
from node.mail import mailbox, messages
from node.mail.desk import Desk
from node.mail.judging import Judge, Verdict
from node.mail.mailbox import Item
from scheduler import agents, arrivals

QUOTED = 200  # Characters of the original body in a bounce.


def answer_topic(message_id: str) -> str:
    """Touched when a reply to this message is delivered."""
    return f"answer {message_id}"


def store(
    tx: Transaction,
    desk: Desk,
    origin: int,
    numbered: Mapping[int, Message],
    verdicts: Sequence[Verdict],
    activation: str | None = None,
) -> None:
    items, delivered, kept_back = [], {}, {}
    for (number, message), (state, reason, _) in zip(numbered.items(), verdicts, strict=True):
        heading = (message.id, message.recipient, message.size, message.expires_at)
        items.append(Item(number, origin, *heading, state, reason))
        if state == State.DELIVERED:
            delivered[number] = message
        else:
            tx.log(f"message.{state}", number, reason=reason)
            if state == State.HELD:
                kept_back[number] = message
    mailbox.add(tx, items)
    if origin == SELF:
        tell_senders(tx, desk, items)
    if activation and kept_back:
        arrivals.note_departure(tx, activation, kept_back)
    wake(tx, desk, delivered, activation)


def wake(
    tx: Transaction, desk: Desk, delivered: Mapping[int, Message], activation: str | None = None
) -> None:
    if not delivered:
        return
    for message in delivered.values():
        if message.reply_to:
            tx.touch(answer_topic(message.reply_to))
    settle(tx, desk, arrivals.signal(tx, desk.name, delivered, activation), State.READ)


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
            continue
        _bounce(tx, desk, messages.get(tx.db, number), receipt)
        bounced += 1
    return bounced


def overrule(tx: Transaction, number: int) -> None:
    """Its sender did not ask for the withdrawal that follows, and so must hear of it."""
    tx.db.execute("INSERT OR IGNORE INTO overruled VALUES (?)", (number,))


def _was_overruled(tx: Transaction, number: int) -> bool:
    return tx.db.execute("DELETE FROM overruled WHERE message = ?", (number,)).rowcount > 0


def _bounce(tx: Transaction, desk: Desk, original: Message, end: Receipt) -> None:
    """A bounce has no place in the outbox, so nothing can bounce it in turn."""
    # A monitor is only a label, and an agent may be gone: then the operator hears of it.
    recipient = original.sender if agents.get(tx.db, original.sender) else USER
    whose = "Your message" if recipient == original.sender else f"{original.sender}'s message"
    how = f"has {end.says}" if end.says in (State.EXPIRED, State.FAILED) else f"was {end.says}"
    body = f"{whose} to {original.destination} {how}: {end.reason or 'no reason was given'}"
    start = original.body[:QUOTED] + ("…" if len(original.body) > QUOTED else "")
    facts = {"id": original.id, "to": original.destination, "state": end.says, "reason": end.reason}
    # It stays in the chain, or an agent that answers each bounce with a new try would never stop.
    root, depth = original.next_in_chain
    bounce = original._replace(
        id=new_id(),
        kind=BOUNCE,
        sender=POSTMASTER,
        recipient=recipient,
        recipient_node=desk.name,
        priority=max(original.priority, 2),
        created_at=tx.now,
        expires_at=tx.now + desk.limits.lifetime,
        reply_to=original.id,
        chain_root=root if original.chain_root else None,
        chain_depth=depth if original.chain_root else 0,
        automatic=True,
        data=json.dumps(facts),
        body=f"{body}\n\nIt began: {start}",
    )
    verdict = Judge(tx, desk, None).verdict(bounce)
    store(tx, desk, SELF, messages.add(tx, SELF, [bounce]), [verdict])
