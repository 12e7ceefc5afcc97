"""The operation with which a worker finishes a task."""

from contextlib import suppress
from functools import partial
from typing import NotRequired, TypedDict

from envelope.ports import Transaction
from mesh.delivery import outbox
from mesh.peers.peers import SELF
from meshpost.done_file import check_fields, write_done
from meshpost.errors import BadInput, MeshpostError, NotFound, Refused
from meshpost.protocol.data import data_from_text
from meshpost.protocol.ids import id_fragment
from meshpost.protocol.lifecycle import State
from meshpost.units import show_time
from node.api.attaching import Attaching, attach
from node.api.call import Call, operation
from node.api.progress import VERDICT_WAIT, Progress, entry_of
from node.api.records import SentRecord
from node.mail import messages, sending
from node.mail.context import MailContext
from node.mail.tasks import result, runs
from scheduler.config import tools
from scheduler.sentinels import registry
from scheduler.sentinels.notices import LEFT_OUT
from scheduler.sentinels.pool import SentinelPool
from scheduler.sentinels.registry import Sentinel

COPY_WAIT = 20  # Seconds. A client takes a node that is silent for 30 to be frozen.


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
    offload = progress.mailer.copier.offload
    if args.attach:
        result.check_giver(mail, call.db, sentinel)
        async with pool.finishing(sentinel), attach(call, mail, progress.mailer, args) as given:
            # The notice comes first. After a crash, a DONE would end the task without these files.
            await offload(partial(write, args.report, as_draft=True))
            _run(call, sentinel.id)  # It may have ended meanwhile.
            await pool.finish(sentinel, fields, given)
        with suppress(MeshpostError):
            await offload(partial(write, None))
    else:
        await offload(partial(write, args.report))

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


def _run(call: Call, typed: str) -> Sentinel:
    """By the id of the run, or of its task."""
    whose = call.caller.own_only
    try:
        found = [registry.latest(call.db, registry.find(call.db, typed, whose).id)]
    except NotFound:
        numbers = messages.matching(call.db, id_fragment(typed), 50)
        numbers += [each.message for each in runs.of_task(call.db, id_fragment(typed))]
        found = registry.for_tasks(call.db, numbers)
    own = sorted(each for each in found if each.task and whose in (None, each.owner))
    # A task that was retried, resumed or approved again has had several runs.
    own = [each for each in own if each.state == registry.ARMED] or own[-1:]
    if not own:
        raise NotFound(f"No run here has the id {id_fragment(typed)}. See `meshpost tasks`.")
    if len(own) > 1:
        raise BadInput(f"Several runs match {id_fragment(typed)}. Give more of the id.")
    if own[0].state != registry.ARMED:
        raise Refused(
            f"That task has already ended ({own[0].state}). "
            "To tell its giver more, use `meshpost send`."
        )
    return own[0]
