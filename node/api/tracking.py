"""Operations that follow mail: the outbox, a message's trace, and withdrawing it."""

from functools import partial
from typing import NotRequired, TypedDict

from envelope.address import is_channel, split_local_part
from envelope.message import Message
from envelope.ports import Transaction
from mesh.delivery import outbox
from mesh.delivery.outbox import Entry
from mesh.peers import peers
from mesh.router import Router
from meshpost.errors import BadInput, NotFound, Refused
from meshpost.protocol.ids import id_fragment
from meshpost.protocol.lifecycle import PENDING, UNACKED, State
from meshpost.units import show_time
from node.api import paging
from node.api.arguments import ById, Duration, Json
from node.api.call import Call, operation
from node.api.paging import Page, Paged
from node.api.progress import LOOK_AHEAD, VERDICT_WAIT, Progress, entry_of, file_progress
from node.api.records import FileProgress, Heading, MessageRecord, SentRecord, message_record
from node.api.task_records import recorded_task, sent_record
from node.mail import ending, mailbox, messages
from node.mail.channels import members
from node.mail.context import MailContext
from node.mail.tasks import giving, tasks
from node.mail.tasks.lifecycle import UNFINISHED, WAITING
from node.mail.tasks.queue import TaskQueue
from node.store import events
from scheduler.config import tools

_CANDIDATES = 50  # More matches than this are too many, whoever may see them.
_TRANSFERS = 10
_HANDED_OVER = (State.DELIVERED, State.READ)


class Undelivered(MessageRecord):
    progress: FileProgress
    state: str
    attempts: int
    lastError: str | None
    expiresAt: str


@operation("outbox")
async def list_outbox(
    call: Call, args: Paged, router: Router, queue: TaskQueue
) -> Page[Undelivered]:
    """Undelivered messages. The operator sees every agent's. A task that has yet to be sent is
    `waiting`, and its `lastError` says for what.
    """

    def show(entry: Entry) -> Undelivered:
        message, peer = messages.get(call.db, entry.message), peers.by_number(call.db, entry.peer)
        attempts, error = entry.transmissions, entry.reason
        if peer and entry.state in UNACKED:
            attempts += peer.failed_dials - entry.dials_before
            if not router.route(peer):
                error = peer.error or f"{peer.name} is offline"
        task = recorded_task(call.db, entry.message)
        if task and task.state == WAITING:
            error = f"a task that waits for {queue.waiting_for(call.db, task)}"
        return {
            **message_record(message),
            "progress": file_progress(call.db, entry, message),
            "to": task.address if task else message.destination,
            "state": task.state if task else entry.state,
            "attempts": attempts,
            "lastError": error,
            "expiresAt": show_time(message.expires_at),
        }

    entries = outbox.undelivered(call.db, args.after, paging.PAGE, call.caller.own_only)
    return paging.page(entries, show, lambda entry: entry.message)


class Following(ById):
    wait: Duration = 0


class Followed(SentRecord):
    moving: bool


@operation("progress")
async def follow(call: Call, args: Following, progress: Progress, queue: TaskQueue) -> Followed:
    """How far a sent message has got. It waits up to `wait` for it to leave the queue. `moving` is
    whether it, or its files, are going to the peer or a carrier now.
    """
    number, message = find(call, args.id)
    if outbox.entry(call.db, number) is None:
        raise NotFound(f"Message {message.id} was not sent from here. See `meshpost trace`.")
    if recorded_task(call.db, number):
        return await _follow_task(call, progress, queue, number, args.wait)

    def verdict(tx: Transaction) -> SentRecord | None:
        if (entry := entry_of(tx.db, number)).state in UNACKED:
            return None
        if message.source == call.address:
            return progress.tell(tx, message, entry)
        return progress.report(tx.db, message, entry)

    if told := await call.wait(args.wait, [outbox.message_topic(number)], verdict):
        return {**told, "moving": False}
    entry = entry_of(call.db, number)
    return {
        **progress.report(call.db, message, entry),
        "moving": progress.is_moving(call.db, entry),
    }


async def _follow_task(
    call: Call, progress: Progress, queue: TaskQueue, number: int, wait: float
) -> Followed:
    """Its own message goes nowhere, so this follows its attempt."""

    def look(is_last: bool, tx: Transaction) -> Followed | None:
        if (task := tasks.get(tx.db, number)) is None:
            raise NotFound("The task has been pruned. See limits.retention.")
        told, entry = (
            sent_record(call, progress, queue, task),
            outbox.entry(tx.db, task.attempt or 0),
        )
        is_going = entry is not None and told["state"] in UNACKED
        is_next = queue.is_about_to_send(tx.db, task)
        if not is_last and (is_going or is_next):
            return None
        is_moving = bool(entry and is_going and progress.is_moving(tx.db, entry))
        return {**told, "moving": is_moving or is_next}

    told = await call.wait(wait, [tasks.CHANGED, events.LOGGED], partial(look, False))
    told = told or await call.run(partial(look, True))
    assert told is not None
    return told


class TransferRecord(Heading):
    state: str
    progress: FileProgress
    waitingFor: str | None


@operation("transfers", operator=True)
async def list_transfers(call: Call, progress: Progress) -> list[TransferRecord]:
    """Up to 10 messages whose files no peer has confirmed yet, the queued before the relayed."""
    db = call.db
    waiting = (
        outbox.waiting_with_files(db, each.number, LOOK_AHEAD) for each in peers.everyone(db)
    )
    entries = outbox.entries(db, [each.number for some in waiting for each in some]).values()

    def show(entry: Entry) -> TransferRecord:
        message = messages.get(db, entry.message)
        return {
            "id": message.id,
            "from": message.source,
            "to": message.destination,
            "state": entry.state,
            "progress": file_progress(db, entry, message),
            "waitingFor": progress.report(db, message, entry)["waitingFor"],
        }

    first = sorted(entries, key=lambda each: (each.state != State.QUEUED, each.message))
    return list(map(show, first[:_TRANSFERS]))


class TraceEvent(TypedDict):
    at: str
    event: str
    detail: Json


class Trace(Heading):
    state: str
    reason: str | None
    events: list[TraceEvent]
    progress: NotRequired[FileProgress]


@operation("trace")
async def trace(call: Call, args: ById, queue: TaskQueue) -> Trace:
    """A message's state and history. An agent sees only what it sent or was given."""
    number, message = find(call, args.id)
    side = outbox.entry(call.db, number) or mailbox.item(call.db, number)
    assert side is not None
    traced: Trace = {
        "id": message.id,
        "from": message.source,
        "to": message.destination,
        "state": side.state,
        "reason": side.reason,
        "events": [
            {"at": show_time(each.at), "event": _step(each.event), "detail": each.detail}
            for each in events.about_message(call.db, number)
        ],
    }
    if (task := recorded_task(call.db, number)) and task.state == WAITING:
        why = f"It is a task that waits for {queue.waiting_for(call.db, task)}."
        traced["to"] = task.address
        traced |= {"state": WAITING, "reason": f"{why} See `meshpost tasks show`."}
    elif message.files and isinstance(side, Entry) and side.state in UNACKED:
        traced["progress"] = file_progress(call.db, side, message)
    return traced


class Cancelled(TypedDict):
    id: str
    state: str
    withdrawing: bool


@operation("cancel", tool=tools.SEND)
async def cancel(call: Call, args: ById, mail: MailContext, progress: Progress) -> Cancelled:
    """Withdraws a message. `withdrawing` is true while the other node has yet to confirm. For a
    task that is waiting, it is `tasks.cancel`.
    """

    def work(tx: Transaction) -> tuple[int | None, str, bool]:
        number, message = find(call, args.id)
        entry = outbox.entry(tx.db, number)
        by_sender = message.sender == call.caller.agent
        if entry is None or not (by_sender or call.caller.is_operator):
            raise Refused("Only a message's sender can withdraw it. For held mail, use `deny`.")
        if task := tasks.get(tx.db, number):
            if task.state == WAITING:
                giving.cancel(tx, mail, task, None if by_sender else f"{mail.name}'s operator")
                return None, message.id, False
            if task.state in UNFINISHED and entry.state in _HANDED_OVER:
                raise Refused(
                    f"That task is already {entry.state}, so it cannot be withdrawn. "
                    f"To have its worker stop: meshpost tasks cancel {task.id}"
                )
        return number, message.id, ending.cancel(tx, mail, entry, message.id, by_sender)

    number, message_id, withdrawing = await call.run(work)
    if number is None:
        return {"id": message_id, "state": State.CANCELLED, "withdrawing": False}

    def settled(tx: Transaction) -> bool | None:
        return entry_of(tx.db, number).state not in PENDING or None

    if withdrawing and progress.is_online(call.db, entry_of(call.db, number)):
        confirmed = await call.wait(VERDICT_WAIT, [outbox.message_topic(number)], settled)
        withdrawing = not confirmed
    state = entry_of(call.db, number).state
    if state in _HANDED_OVER:
        raise Refused(f"The message was {state} first. Send another that sets it right.")
    return {"id": message_id, "state": state, "withdrawing": withdrawing}


def find(call: Call, typed: str) -> tuple[int, Message]:
    """The one message that the caller may see whose id starts or ends so."""
    fragment = id_fragment(typed)
    numbers = messages.matching(call.db, fragment, _CANDIDATES)
    found = [number for number in numbers if may_see(call, number)]
    if len(found) > 1 or len(numbers) == _CANDIDATES:
        raise BadInput(f"Several messages match {fragment}. Give more of the id.")
    if not found:
        raise NotFound(f"No message has the id {fragment}. See `meshpost inbox` or `outbox`.")
    return found[0], messages.get(call.db, found[0])


def may_see(call: Call, number: int) -> bool:
    """An agent sees what it sent, and what was delivered to it: never what is held for it."""
    if call.caller.is_operator:
        return True
    agent, message = call.caller.agent, messages.get(call.db, number)
    if message.source == call.address:
        return True
    item = mailbox.item(call.db, number)
    if item is None or item.state not in _HANDED_OVER:
        return False
    if is_channel(item.recipient):
        member = members.get(call.db, item.recipient, peers.SELF, agent)
        if member and member.admitted and member.request < number:
            return True
        return split_local_part(item.recipient)[0] == split_local_part(agent)[0]
    return item.recipient == agent


def _step(event: str) -> str:
    return State.DELIVERED.value if event == "message.created" else event.removeprefix("message.")
