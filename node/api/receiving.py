"""Operations with which an agent takes its mail."""

from contextlib import nullcontext

from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.errors import BadInput, Refused
from meshpost.protocol.ids import is_id
from meshpost.text import quoted
from node.api.call import Call, Json, operation
from node.api.paging import page
from node.mail import messages
from scheduler import records
from scheduler.attached import leases
from scheduler.config import tools
from scheduler.state import signals
from scheduler.state.signals import Signal
from scheduler.turn import has_boundary

DEFAULT_MESSAGES = 20
MAX_MESSAGES = 1_000
MAX_ACKS = 10_000


@operation("receive", tool=tools.RECEIVE)
async def receive(call: Call) -> Json:
    agent, limit = call.caller.agent, call.args.get("limit", int)
    if limit is None:
        limit = DEFAULT_MESSAGES
    if limit < 1:
        raise BadInput("The limit must be at least 1.")
    least_urgent = call.priority(default=Priority.P3)

    def take(tx: Transaction) -> list[Json] | None:
        activation = call.activation()  # One that a P0 is about to cancel must not take that P0.
        if leases.why_withheld(tx.db, agent) or (activation and not has_boundary(tx, activation)):
            return None
        taken = leases.take(tx, agent, call.lessee, min(limit, MAX_MESSAGES), least_urgent)
        return records.as_messages(tx.db, call.node.mailer, taken) if taken else None

    wait = call.duration("wait") or 0
    takes_all = wait and least_urgent == Priority.P3
    with call.node.waker.reading(agent) if takes_all else nullcontext():
        taken = await call.wait(wait, [signals.topic(agent)], take)
    if not taken and wait:  # On a busy node, a short wait can end before its first look.
        taken = await call.run(take)
    if not taken and not wait and (why := leases.why_withheld(call.db, agent)):
        raise Refused(why)
    return {"messages": taken or []}


@operation("ack")
async def ack(call: Call) -> Json:
    call.args.need("ids", list)
    ids = [typed.strip().upper() for typed in call.args.each("ids", str, MAX_ACKS)]
    for each in ids:
        if not is_id(each):
            raise BadInput(f"{quoted(each)} is not a whole id. Give the ids that you received.")

    def work(tx: Transaction) -> int:
        found = messages.with_ids(tx.db, ids)
        theirs = signals.unfinished(tx.db, (number for _, number in found))
        if others := set(ids) - {message_id for message_id, _ in found}:
            theirs += [each for each in signals.by_ids(tx.db, list(others)) if not each.message]
        return leases.ack(tx, call.node.mailer, call.caller.agent, theirs)

    return {"read": await call.run(work)}


@operation("inbox", tool=tools.RECEIVE)
async def inbox(call: Call) -> Json:
    """Leased mail is unread too, until it is acked."""
    agent, start = call.caller.agent, tuple(call.args.each("after", int, 2))
    leases.why_withheld(call.db, agent)  # Raises for an agent that does not exist.
    if len(start) == 1:
        raise BadInput("`after` must be the `next` of the page before.")

    def show(signal: Signal) -> Json:
        return records.as_messages(call.db, call.node.mailer, [signal])[0]

    return page(signals.unread(call.db, agent, start), show, lambda s: list(signals.urgency(s)))
