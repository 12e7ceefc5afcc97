"""The operations that show tasks: those that were given from this node, and those that it took."""

from sqlite3 import Connection
from typing import NotRequired, TypedDict

from envelope.address import is_role
from envelope.message import Message
from envelope.status import OFFLINE
from mesh.delivery import outbox
from mesh.peers.peers import SELF
from meshpost.errors import NotFound
from meshpost.protocol.ids import only_match
from meshpost.protocol.lifecycle import State
from meshpost.units import show_time
from node.api import paging
from node.api.arguments import ById, Duration, Json
from node.api.call import Call, operation
from node.api.paging import Page, Paged
from node.api.progress import Progress
from node.api.records import MessageRecord, SentRecord, readable_record
from node.mail import messages
from node.mail.tasks import attempts, contract, giving, lifecycle, runs, tasks, wording
from node.mail.tasks.queue import TaskQueue
from node.mail.tasks.runs import Run
from node.mail.tasks.tasks import Task
from node.store import events
from scheduler.sentinels import registry
from scheduler.state import agents

PREVIEW = 2_000
MAX_EVENTS = 1_000  # The latest, in one task's story.
_HANDED_OVER = (State.DELIVERED, State.READ)
_RUN_STATES = {runs.QUEUED: lifecycle.WAITING, runs.STALLED: lifecycle.STALLED}


class TaskRecord(TypedDict):
    """`body` is the first 2,000 characters. `worker` is a role until an agent has it. `reason` says
    why it stalled or was given up. `waitsOn` is the node that must be up for a waiting task to
    start. `run` and `runDir` are on a task that was taken, once it has started.
    """

    id: str
    giver: str
    worker: str
    workerStatus: str | None
    createdAt: str
    expiresAt: str
    endedAt: str | None
    title: str
    body: str
    state: str
    delivery: str
    waitingFor: str | None
    waitsOn: str | None
    reason: str | None
    after: list[str]
    run: NotRequired[str]
    runDir: NotRequired[str]


class TaskEvent(TypedDict):
    at: str
    event: str
    detail: Json


class TaskStory(TaskRecord):
    """Here `body` is whole. `notice` is the one that told of its state, and `report` is from it.
    `canResume` says whether `tasks.resume` would take it.
    """

    notice: MessageRecord | None
    report: str | None
    canResume: bool
    events: list[TaskEvent]


class Tasks(Paged):
    taken: bool = False
    all: bool = False
    since: Duration | None = None


@operation("tasks")
async def list_tasks(
    call: Call, args: Tasks, progress: Progress, queue: TaskQueue
) -> Page[TaskRecord]:
    """The unfinished tasks that were given from this node, or with `all` the ended ones too, but
    none that ended more than `since` ago. With `taken`, those that its agents were given.
    """
    terms = (call.db, args.after, call.caller.own_only)
    oldest = call.clock.now() - args.since if args.since else 0
    if args.taken:
        ended_too = args.given.raw.get("all") is True  # The first release took any value here.
        armed = registry.open_task_numbers(call.db)
        taken = (
            run
            for run in runs.listed(*terms, ended_too)
            if (ended_too and _ended_at(call.db, run) >= oldest)
            or run.state == runs.QUEUED
            or run.message in armed
        )
        return paging.page(
            taken, lambda run: taken_record(call, progress, run), lambda r: r.message
        )
    given = (t for t in tasks.listed(*terms, args.all) if (t.ended_at or oldest) >= oldest)
    return paging.page(given, lambda t: given_record(call, progress, queue, t), lambda t: t.message)


@operation("tasks.show")
async def show(call: Call, args: ById, progress: Progress, queue: TaskQueue) -> TaskStory:
    """The whole story of a task that the caller gave or took."""
    db = call.db
    try:
        task = given_task(call, args.id)
    except NotFound:
        run = _taken(call, args.id)
        record, numbers = taken_record(call, progress, run), [run.message]
        notice, can_resume = notice_of(db, run), False
    else:
        record = given_record(call, progress, queue, task)
        numbers = list(dict.fromkeys([task.message, *(a.message for a in attempts.of(db, task))]))
        notice = messages.get(db, task.notice) if task.notice else None
        can_resume = giving.can_resume(db, progress.mail, task)
    told = [each for number in numbers for each in events.about_message(db, number)]
    has_report = notice is not None and record["state"] in (lifecycle.DONE, lifecycle.BLOCKED)
    return {
        **record,
        "body": contract.instruction(messages.get(db, numbers[0])),
        "notice": notice and readable_record(db, progress.mailer, notice, call.caller.agent),
        "report": wording.report_in(notice) if notice and has_report else None,
        "canResume": can_resume,
        "events": [
            {"at": show_time(each.at), "event": each.event, "detail": each.detail}
            for each in sorted(told)[-MAX_EVENTS:]
        ],
    }


def given_task(call: Call, typed: str) -> Task:
    return tasks.find(call.db, typed, call.caller.own_only)


def given_record(call: Call, progress: Progress, queue: TaskQueue, task: Task) -> TaskRecord:
    db, attempt = call.db, attempts.get(call.db, task.attempt)
    is_replaced = attempt is not None and attempt.dropped and task.state == lifecycle.WAITING
    worker = attempt.worker if attempt and not is_replaced else task.address
    entry = outbox.entry(db, attempt.message if attempt else task.message)
    waiting_for = None
    if task.state == lifecycle.WAITING:
        waiting_for = queue.waiting_for(db, task)
    if attempt and attempt.dropped and not attempt.over and task.state == lifecycle.CANCELLED:
        is_online = queue.is_online(db, attempt.node)
        waiting_for = f"{attempt.worker} to stop" + ("" if is_online else ", once its node is back")
    elif attempt and entry and not attempt.dropped and task.state in lifecycle.UNFINISHED:
        sent = progress.report(db, messages.get(db, attempt.message), entry)
        if entry.state not in _HANDED_OVER:
            waiting_for = sent["waitingFor"]
            if waiting_for and task.state == lifecycle.WAITING:  # It must follow "waiting for".
                waiting_for = f"delivery to {attempt.node} ({waiting_for})"
        elif task.queue and attempt.started_at is None and task.state == lifecycle.OPEN:
            waiting_for = f"{attempt.worker} to be free"  # Another giver was quicker.
    return {
        **_heading(call, progress, messages.get(db, task.message), worker),
        "id": task.id,
        "expiresAt": show_time(task.deadline),
        "endedAt": show_time(task.ended_at) if task.ended_at else None,
        "state": task.state,
        "delivery": entry.state if entry else "read",
        "waitingFor": waiting_for,
        "waitsOn": _waits_on(call, task),
        "reason": task.reason,
        "after": [each.id for each in tasks.earlier(db, task)],
    }


def sent_record(call: Call, progress: Progress, queue: TaskQueue, task: Task) -> SentRecord:
    """As `send` would answer, for a task whose own message is only a record."""
    record, attempt = given_record(call, progress, queue, task), attempts.get(call.db, task.attempt)
    entry = outbox.entry(call.db, attempt.message) if attempt and not attempt.dropped else None
    if entry and not (task.state == lifecycle.WAITING and entry.state in _HANDED_OVER):
        sent = progress.report(call.db, messages.get(call.db, entry.message), entry)
        return {**sent, "id": task.id, "to": record["worker"]}
    told: SentRecord = {
        "id": task.id,
        "to": record["worker"],
        "state": task.state,
        "reason": task.reason,
        "waitingFor": record["waitingFor"],
    }
    return {**told, "waitsOn": record["waitsOn"]} if record["waitsOn"] else told


def recorded_task(db: Connection, number: int) -> Task | None:
    """The task whose own message this is, unless that message itself went to a worker."""
    task = tasks.get(db, number)
    return task if task and attempts.get(db, number) is None else None


def _waits_on(call: Call, task: Task) -> str | None:
    if task.state != lifecycle.WAITING:
        return None
    attempt = attempts.get(call.db, task.attempt)
    if attempt is None or attempt.dropped or attempt.over:
        return call.node_name
    entry = outbox.entry(call.db, attempt.message)
    return call.node_name if entry and entry.state == State.QUEUED else attempt.node


def _ended_at(db: Connection, run: Run) -> float:
    notice = notice_of(db, run)
    return notice.created_at if notice else run.expires_at


def taken_record(call: Call, progress: Progress, run: Run) -> TaskRecord:
    db, message = call.db, messages.get(call.db, run.message)
    is_queued = run.state == runs.QUEUED
    worker = f"{run.role if is_queued and run.role else run.worker}@{call.node_name}"
    record = _heading(call, progress, message, worker)
    record |= {"id": run.task, "state": _RUN_STATES.get(run.state, lifecycle.OPEN)}
    record["waitingFor"] = f"{worker} to be free" if is_queued else None
    record["waitsOn"] = call.node_name if is_queued else None
    if run.state == runs.STALLED:
        stalls = [e for e in events.about_message(db, run.message) if e.event == "task.run_stalled"]
        record["reason"] = stalls[-1].detail.get("reason") if stalls else None
    if run.state == runs.ENDED:
        record["state"] = lifecycle.KILLED
    for sentinel in registry.for_tasks(db, [run.message])[-1:]:
        record |= {"run": sentinel.id, "runDir": sentinel.spec.params["dir"]}
        if notice := notice_of(db, run):
            record |= {
                "state": wording.state_after(notice),
                "endedAt": show_time(notice.created_at),
            }
            reason = wording.facts_of(notice).get("reason")
            record["reason"] = reason if isinstance(reason, str) else None
    return record


def _heading(call: Call, progress: Progress, message: Message, worker: str) -> TaskRecord:
    agent, _, node = worker.rpartition("@")
    if is_role(worker):
        status = None
    elif node == call.node_name:
        status = found.status.status if (found := agents.get(call.db, agent)) else None
    else:
        seen = progress.mailer.observe(call.db, node, agent)
        status = seen.status.status if seen else OFFLINE
    return {
        "id": message.id,
        "giver": message.source,
        "worker": worker,
        "workerStatus": status,
        "createdAt": show_time(message.created_at),
        "expiresAt": show_time(message.expires_at),
        "endedAt": None,
        "title": wording.title(message),
        "body": contract.instruction(message)[:PREVIEW],
        "state": lifecycle.OPEN,
        "delivery": "delivered",
        "waitingFor": None,
        "waitsOn": None,
        "reason": None,
        "after": [],
    }


def _taken(call: Call, typed: str) -> Run:
    def latest_runs(part: str) -> list[Run]:
        own = (r for r in runs.of_task(call.db, part) if call.caller.own_only in (None, r.worker))
        return list({(run.task, run.giver): run for run in own}.values())

    return only_match(typed, "task", "tasks --all", latest_runs)


def notice_of(db: Connection, run: Run) -> Message | None:
    ids = [each.notice for each in registry.for_tasks(db, [run.message])[-1:] if each.notice]
    return next((messages.get(db, n) for n in messages.numbers_of(db, ids, SELF).values()), None)
