"""The operation that waits for tasks to end."""

from collections.abc import Sequence
from functools import partial
from sqlite3 import Connection
from typing import Annotated, TypedDict

from envelope.message import BOUNCE
from envelope.ports import Transaction
from envelope.status import PEER_STATUS
from mesh.delivery import outbox
from meshpost.errors import BadInput
from node.api.arguments import Arguments, AtMost, Duration, Json
from node.api.call import Call, operation
from node.api.progress import Progress
from node.api.task_records import given_record, given_task
from node.mail import messages
from node.mail.tasks import attempts, outcomes, tasks
from node.mail.tasks.lifecycle import DONE, FAILED, OPEN, REFUSED, WAITING
from node.mail.tasks.queue import TaskQueue
from node.mail.tasks.tasks import Task
from scheduler.attached import leases
from scheduler.state import signals
from scheduler.state.signals import Signal

MAX_AWAITED = 10_000


class Await(Arguments):
    ids: Annotated[list[str], AtMost(MAX_AWAITED)]
    wait: Duration = 0
    seen: str | None = None


class Awaited(TypedDict):
    """`states` is by whole id. `waitingFor` is nil once the wait is over. `notices` has, by task,
    the ids of the caller's unread mail that tells of its state.
    """

    states: Json
    waitingFor: str | None
    notices: Json


@operation("tasks.wait")
async def wait(call: Call, args: Await, progress: Progress, queue: TaskQueue) -> Awaited:
    """Waits until each of up to 10,000 tasks has ended, is stalled, or comes after one of them that
    is blocked or stalled. It returns sooner after `wait`, or when `waitingFor` differs from
    `seen`. The notices are leased, so that they wake nobody: `ack` those that you have shown. A
    notice of trouble is leased only when the wait is over.
    """
    if not args.ids:
        raise BadInput("Name at least one task. `meshpost tasks` lists them.")
    named = list({given_task(call, typed): None for typed in args.ids})
    numbers, seen = [each.message for each in named], args.seen

    def reason(now: Sequence[Task]) -> str:
        if len(now) == 1:
            record = given_record(call, progress, queue, now[0])
            return record["waitingFor"] or f"{record['worker']} has it"
        troubled = [each for each in now if each.state not in (WAITING, OPEN, DONE)]
        if not troubled:
            return "not all have ended"
        more = f", and {len(troubled) - 1:,} more are not done either" if troubled[1:] else ""
        return f"{troubled[0].id} is {troubled[0].state}{more}, and others go on"

    def look(is_last: bool, tx: Transaction) -> Awaited | None:
        now = tasks.among(tx.db, numbers)
        moving = outcomes.still_moving(tx.db, now)
        why = reason(now) if moving else None
        told = [each for each in now if each.state == DONE or not moving]
        unread = _unread(tx.db, call, told)
        leases.lend(tx, [each for each in unread if each.stage != signals.OUT], call.lessee)
        if moving and why == seen and not is_last:
            return None
        notices: dict[str, list[str]] = {}
        for each, task in unread.items():
            assert each.message is not None
            heading = messages.headings(tx.db, [each.message])[each.message]
            notices.setdefault(task.id, []).append(heading["id"])
        return {"states": {t.id: t.state for t in now}, "waitingFor": why, "notices": notices}

    # The caller's own topic is for a lease that runs out, and for a notice that comes apart.
    topics = [*map(tasks.topic, numbers), signals.topic(call.caller.agent)]
    if len(named) == 1:
        topics += [tasks.CHANGED, PEER_STATUS, outbox.message_topic(named[0].attempt or 0)]
    told = await call.wait(args.wait, topics, partial(look, False), first=True)
    told = told or await call.run(partial(look, True))
    assert told is not None
    return told


def _unread(db: Connection, call: Call, some: Sequence[Task]) -> dict[Signal, Task]:
    """What an activation was started with stays its own to finish."""
    about = {each.notice: each for each in some if each.notice}
    for task in some:
        if task.state in (REFUSED, FAILED) and (attempt := attempts.get(db, task.attempt)):
            replies = messages.load(db, messages.replies_to(db, attempt.id))
            about |= {number: task for number, each in replies.items() if each.kind == BOUNCE}
    return {
        each: about[each.message]
        for each in signals.unfinished(db, about)
        if each.message and each.target == call.caller.agent
        if not (each.stage == signals.OUT and each.holder == call.caller.activation)
    }
