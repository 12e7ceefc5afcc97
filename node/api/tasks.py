"""Operations on tasks: giving one, finishing one, and listing those that are outstanding."""

from contextlib import suppress
from functools import partial
from typing import NotRequired, TypedDict

import trio

from envelope.message import TASK, Draft
from envelope.ports import Transaction
from envelope.status import OFFLINE
from mesh.delivery import outbox
from mesh.peers.peers import SELF
from meshpost.done_file import check_fields, write_done
from meshpost.errors import BadInput, MeshpostError, NotFound, Refused
from meshpost.protocol.data import data_from_text, data_to_text
from meshpost.protocol.ids import id_fragment
from meshpost.protocol.lifecycle import State
from meshpost.units import DAY, exact_duration, show_time
from node.api import paging
from node.api.arguments import Duration
from node.api.attaching import Attaching, attach
from node.api.call import Call, operation
from node.api.paging import Page, Paged
from node.api.progress import VERDICT_WAIT, Progress, entry_of
from node.api.records import SentRecord
from node.api.sending import Extras, OneMessage, draft_of, send_draft
from node.mail import messages, sending
from node.mail.context import MailContext
from node.mail.service import MailService
from node.mail.tasks import contract, result, tasks
from node.mail.tasks.tasks import Task
from scheduler.config import tools
from scheduler.sentinels import registry
from scheduler.sentinels.notices import LEFT_OUT
from scheduler.sentinels.pool import SentinelPool
from scheduler.sentinels.registry import Sentinel
from scheduler.state import agents

DEFAULT_LIFETIME = DAY
COPY_WAIT = 20  # Seconds. A client takes a node that is silent for 30 to be frozen.
PREVIEW = 2_000


class Give(OneMessage):
    for_: Duration | None = None
    heartbeat: Duration | None = None


@operation("task", tool=tools.TASK)
async def task(call: Call, args: Give, progress: Progress) -> SentRecord:
    """Gives a task, and answers as `send` does. `for` is 24 hours by default."""
    lifetime, heartbeat = args.for_, args.heartbeat
    if lifetime == 0:
        raise BadInput("A task needs some time. Give a longer --for, or leave it out.")
    if heartbeat is not None and heartbeat < contract.SHORTEST_HEARTBEAT:
        raise BadInput(f"A heartbeat is at least {exact_duration(contract.SHORTEST_HEARTBEAT)}.")
    data = data_to_text({"heartbeat": heartbeat} if heartbeat else None)
    ttl = lifetime or DEFAULT_LIFETIME
    unused = Extras(args.given)  # Named as ignored. A bad value is an error, as it is for `send`.

    def draft() -> Draft:
        plain = draft_of(call, args, args.body, unused.ttl, unused.data)
        return plain._replace(kind=TASK, ttl=ttl, data=data)

    return await send_draft(call, progress, args, draft)


class Done(Attaching):
    run: str
    blocked: bool = False
    commit: str | None = None
    notes: str | None = None
    report: str | None = None


class Finished(TypedDict):
    """`warnings` say what was left out of the notice's files."""

    run: str
    runDir: str
    status: str
    giver: str
    notice: SentRecord | None  # How far the notice for the giver has got.
    warnings: NotRequired[list[str]]


@operation("done", tool=tools.DONE)
async def done(
    call: Call, args: Done, mail: MailContext, progress: Progress, pool: SentinelPool
) -> Finished:
    """Finishes a task, and returns once the notice for its giver is stored. `run` is the id of
    the run or its task. `notes` has at most 8,000 characters. The notice has the files in out/
    of the run's folder, and `attach` as for `send`. It is nil while out/ is still being copied.
    """
    sentinel, fields = _run(call, args.run), {"commit": args.commit, "notes": args.notes}
    check_fields(fields)
    if args.report is not None:
        sending.check_body(mail, args.report)
    status = "blocked" if args.blocked else "done"
    fields |= {"status": status, "at": show_time(call.clock.now())}
    fields = {name: value for name, value in fields.items() if value is not None}
    folder = result.folder_of(mail, call.db, sentinel)
    write = partial(write_done, folder.shown, folder.open, fields)
    if args.attach:
        result.check_giver(mail, call.db, sentinel)
        async with pool.finishing(sentinel), attach(call, mail, progress.mailer, args) as given:
            # The notice comes first. After a crash, a DONE would end the task without these files.
            await trio.to_thread.run_sync(partial(write, args.report, as_draft=True))
            _run(call, sentinel.id)  # It may have ended meanwhile.
            await pool.finish(sentinel, fields, given)
        with suppress(MeshpostError):
            await trio.to_thread.run_sync(write, None)
    else:
        await trio.to_thread.run_sync(write, args.report)

    def ended(tx: Transaction) -> bool | None:
        return registry.get(tx.db, sentinel.id).state != registry.ARMED or None

    await call.wait(VERDICT_WAIT, [registry.topic(sentinel.id)], ended)
    if sentinel.id in pool.copying():
        await call.wait(COPY_WAIT, [registry.topic(sentinel.id)], ended)
    giver = sentinel.spec.notify.removeprefix("default/")
    notice, warnings = None, None
    if notice_id := registry.get(call.db, sentinel.id).notice:
        number = messages.numbers_of(call.db, [notice_id], SELF)[notice_id]
        message = messages.get(call.db, number)
        if message.files and progress.is_moving(call.db, entry_of(call.db, number)):
            await call.wait(VERDICT_WAIT, [outbox.message_topic(number)], partial(_arrived, number))
        notice = progress.report(call.db, message, entry_of(call.db, number))
        warnings = data_from_text(message.data).get(LEFT_OUT)
    finished: Finished = {
        "run": sentinel.id,
        "runDir": folder.shown,
        "status": status,
        "giver": giver,
        "notice": notice,
    }
    return {**finished, "warnings": warnings} if warnings else finished


def _arrived(number: int, tx: Transaction) -> bool | None:
    return entry_of(tx.db, number).state != State.QUEUED or None


class Tasks(Paged):
    taken: bool = False
    all: bool = False


class TaskRecord(TypedDict):
    """`body` is the first 2,000 characters. The last two are on a task that was taken."""

    id: str
    giver: str
    worker: str
    workerStatus: str | None
    createdAt: str
    expiresAt: str
    body: str
    state: str
    delivery: str
    run: NotRequired[str]
    runDir: NotRequired[str]


@operation("tasks")
async def list_tasks(call: Call, args: Tasks, mailer: MailService) -> Page[TaskRecord]:
    """The open tasks that were given from this node, or with `all` the ended ones too. With
    `taken`, those that its agents are working on.
    """
    after, whose = args.after, call.caller.own_only

    def show_taken(run: Sentinel) -> TaskRecord:
        shown = _shown(call, mailer, run.task or 0, tasks.OPEN, "delivered")
        return {**shown, "run": run.id, "runDir": run.spec.params["dir"]}

    def show_given(given: Task) -> TaskRecord:
        delivery = entry_of(call.db, given.message).state
        return _shown(call, mailer, given.message, given.state, delivery)

    if args.taken:
        runs = registry.open_tasks(call.db)
        mine = (each for each in runs if each.number > after and whose in (None, each.owner))
        return paging.page(mine, show_taken, lambda each: each.number)
    listed = tasks.listed(call.db, after, whose, args.all)
    return paging.page(listed, show_given, lambda each: each.message)


def _shown(call: Call, mailer: MailService, number: int, state: str, delivery: str) -> TaskRecord:
    message = messages.get(call.db, number)
    if message.recipient_node == call.node_name:
        agent = agents.get(call.db, message.recipient)
        status = agent.status.status if agent else None
    else:
        seen = mailer.observe(call.db, message.recipient_node, message.recipient)
        status = seen.status.status if seen else OFFLINE
    return {
        "id": message.id,
        "giver": message.source,
        "worker": message.destination,
        "workerStatus": status,
        "createdAt": show_time(message.created_at),
        "expiresAt": show_time(message.expires_at),
        "body": contract.instruction(message)[:PREVIEW],
        "state": state,
        "delivery": delivery,
    }


def _run(call: Call, typed: str) -> Sentinel:
    """By the id of the run, or of its task."""
    whose = call.caller.own_only
    try:
        found = [registry.find(call.db, typed, whose)]
    except NotFound:
        found = registry.for_tasks(call.db, messages.matching(call.db, id_fragment(typed), 50))
    runs = [each for each in found if each.task and whose in (None, each.owner)]
    # A task that went back to held, and was approved again, has had two runs.
    runs = [each for each in runs if each.state == registry.ARMED] or runs[-1:]
    if not runs:
        raise NotFound(f"No run here has the id {id_fragment(typed)}. See `meshpost tasks`.")
    if len(runs) > 1:
        raise BadInput(f"Several runs match {id_fragment(typed)}. Give more of the id.")
    if runs[0].state != registry.ARMED:
        raise Refused(
            f"That task has already ended ({runs[0].state}). "
            "To tell its giver more, use `meshpost send`."
        )
    return runs[0]
