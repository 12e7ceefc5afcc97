"""Operations with which an agent takes its mail."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Annotated, TypedDict

from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.errors import BadInput, Refused
from meshpost.protocol.ids import is_id
from meshpost.text import quoted
from node.api.arguments import Arguments, AtMost, Duration
from node.api.call import Call, operation
from node.api.paging import Page, page
from node.api.records import MessageRecord, message_records
from node.mail import messages
from node.mail.service import MailService
from scheduler.attached import leases, origin, turns
from scheduler.attached.waker import Waker
from scheduler.config import tools
from scheduler.state import signals
from scheduler.state.signals import Signal
from scheduler.turn import has_boundary
from scheduler.waking import finishing

MAX_MESSAGES = 1_000
MAX_ACKS = 10_000


class Receive(Arguments):
    limit: int = 20
    wait: Duration = 0
    priority: Priority = Priority.P3


class Received(TypedDict):
    messages: list[MessageRecord]


@operation("receive", tool=tools.RECEIVE)
async def receive(call: Call, args: Receive, mailer: MailService, waker: Waker) -> Received:
    """Leases unread mail, by priority and then arrival. A batch stops at 1,000 messages or about
    4 MiB. `priority` leaves out what is less urgent.
    """
    agent, limit = call.caller.agent, args.limit
    if limit < 1:
        raise BadInput("The limit must be at least 1.")
    least_urgent, wait = args.priority, args.wait
    if origin.is_nested(call.db, agent, call.lessee.pid) or (
        call.caller.activation and origin.is_nested_in_activation(call.lessee.pid)
    ):
        raise Refused(
            f"Another session of a client started this one, so it takes none of {agent}'s mail. "
            "Go on without it."
        )

    def take(tx: Transaction) -> list[MessageRecord] | None:
        activation = call.activation()  # One that a P0 is about to cancel must not take that P0.
        if leases.why_withheld(tx.db, agent) or (activation and not has_boundary(tx, activation)):
            return None
        taken = leases.take(tx, agent, call.lessee, min(limit, MAX_MESSAGES), least_urgent)
        return message_records(tx.db, mailer, taken) if taken else None

    takes_all = wait and least_urgent == Priority.P3
    with waker.reading(agent) if takes_all else nullcontext():
        taken = await call.wait(wait, [signals.topic(agent)], take)
    if not taken and wait:  # On a busy node, a short wait can end before `take` has run.
        taken = await call.run(take)
    if not taken and not wait and (why := leases.why_withheld(call.db, agent)):
        raise Refused(why)
    return {"messages": taken or []}


class Ack(Arguments):
    ids: Annotated[list[str], AtMost(MAX_ACKS)]
    shown: bool = False
    session: str | None = None


class Acked(TypedDict):
    read: int


@operation("ack")
async def ack(call: Call, args: Ack, mailer: MailService) -> Acked:
    """Marks up to 10,000 messages read, and counts those that it marked. With `shown`, from
    an activation, or a program that a connected client runs during a turn, they are read only
    once its model has answered. `session` says which, if the client has several.
    """
    ids = [typed.strip().upper() for typed in args.ids]
    for each in ids:
        if not is_id(each):
            raise BadInput(f"{quoted(each)} is not a whole id. Give the ids that you received.")

    def work(tx: Transaction) -> int:
        found = messages.with_ids(tx.db, ids)
        theirs = signals.unfinished(tx.db, (number for _, number in found))
        if others := set(ids) - {message_id for message_id, _ in found}:
            theirs += [each for each in signals.by_ids(tx.db, list(others)) if not each.message]
        agent, pid = call.caller.agent, call.lessee.pid
        session = origin.of_process(tx.db, pid, args.session) if args.shown else None
        leased = [e for e in theirs if e.target == agent and e.stage == signals.OUT]
        if args.shown and (activation := call.activation()):
            leased = [each for each in leased if each.number != activation.announced]
            finishing.hold_fetched(tx, mailer, activation, leased)
        elif session and session.agent == agent and session.busy_until:
            turns.hold(tx, session, leased, after_tool=True)
        else:
            leased = []
        return leases.ack(tx, mailer, agent, [each for each in theirs if each not in leased])

    return {"read": await call.run(work)}


class Inbox(Arguments):
    after: Annotated[Sequence[int], AtMost(2)] = ()


@operation("inbox", tool=tools.RECEIVE)
async def inbox(call: Call, args: Inbox, mailer: MailService) -> Page[MessageRecord]:
    """The caller's unread messages, leased or not, except what its client is showing it."""
    agent, start = call.caller.agent, tuple(args.after)
    leases.why_withheld(call.db, agent)  # Raises for an agent that does not exist.
    if len(start) == 1:
        raise BadInput("`after` must be the `next` of the page before.")

    def show(signal: Signal) -> MessageRecord:
        return message_records(call.db, mailer, [signal])[0]

    unread = (each for each in signals.unread(call.db, agent, start) if not turns.is_held(each))
    return page(unread, show, lambda s: list(signals.urgency(s)))
