"""The operations of a task's giver: giving, cancelling, retrying and resuming it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import cache
from typing import Annotated

from envelope.message import TASK, Draft, Message
from envelope.ports import Transaction
from envelope.status import OWN_STATUS, PEER_STATUS
from meshpost.errors import BadInput
from meshpost.protocol.data import data_to_text
from meshpost.units import DAY, MAX_DURATION, exact_duration
from node.api.arguments import AtMost, ById, Duration
from node.api.attaching import Attaching, allowed_paths, attach
from node.api.call import Call, operation
from node.api.progress import VERDICT_WAIT, Progress
from node.api.records import SentRecord
from node.api.sending import (
    MAX_BODIES,
    Addressed,
    Extras,
    OneMessage,
    SentMany,
    check_recipient,
    draft_of,
    files_of,
    send_stored,
    submit,
)
from node.api.task_records import TaskRecord, given_record, given_task, sent_record
from node.mail import messages, sending
from node.mail.a2a import requests
from node.mail.context import MailContext
from node.mail.tasks import attempts, contract, giving, tasks
from node.mail.tasks.giving import Terms
from node.mail.tasks.queue import TaskQueue
from node.mail.tasks.repo import git, outgoing
from node.mail.tasks.repo.outgoing import Pinned
from node.mail.tasks.repo.stores import Stores
from node.mail.tasks.tasks import Task
from scheduler.config import tools
from scheduler.ports import Attached

DEFAULT_LIFETIME = DAY


class Giving(Addressed, Attaching):
    for_: Duration | None = None
    heartbeat: Duration | None = None
    queue: bool = False
    after: Annotated[Sequence[str], AtMost(contract.MAX_AFTER)] = ()
    quiet: bool = False
    repo: str | None = None
    ref: str | None = None

    @property
    def must_wait(self) -> bool:
        return bool(self.queue or self.after or self.repo is not None)


class Give(OneMessage, Giving):
    pass


class GiveMany(Giving):
    bodies: Annotated[list[str], AtMost(MAX_BODIES)]


@operation("task", tool=tools.TASK)
async def task(call: Call, args: Give, progress: Progress, queue: TaskQueue) -> SentRecord:
    """Gives a task, and answers as `send` does, or with the state `waiting`. `for` is 24 hours by
    default, and counts from now. With `queue` it waits for a worker that is free, and with `after`
    until those tasks are done. With `quiet` it has no heartbeat, and the notice of `done` wakes
    nobody. `repo` is a folder, named as for `attach`: its commit `ref`, by default HEAD, goes to
    the worker, and the work comes back to it as a branch.
    """
    mail, terms, of_code = progress.mail, _terms(args), set[str]()

    def draft() -> Draft:
        return _draft(call, args, terms, args.body)

    def put(tx: Transaction) -> tuple[int, Message]:
        store = _storer(call, mail, args, terms, pinned, of_code)
        return submit(tx, mail, draft()._replace(files=files), args.key, store)

    async with (
        files_of(call, progress, args, draft) as (files, warnings),
        _pinned(call, mail, args, draft, args.key) as pinned,
    ):
        if args.must_wait:
            stored = await call.run(put)
        else:
            told = await send_stored(call, progress, args.wait, put)
    if args.must_wait and (given := tasks.get(call.db, stored[0])):
        # Its giver may close the lid once it has the answer, so the bundle is made first.
        told = await _once_sent(call, progress, queue, given, args.wait, pinned is not None)
    elif args.must_wait:  # Its key names a message that is no task.
        told = await send_stored(call, progress, args.wait, lambda tx: stored)
    warnings = [*warnings, *sorted(of_code)]
    return {**told, "warnings": warnings} if warnings else told


@operation("task.many", tool=tools.TASK)
async def task_many(call: Call, args: GiveMany, progress: Progress) -> SentMany:
    """Gives a task for each of up to 1,000 bodies, all or none, and awaits no verdict. Each has
    the same terms, files and commit.
    """
    mail, terms, bodies = progress.mail, _terms(args), args.bodies
    draft, of_code = _draft(call, args, terms, ""), set[str]()

    def put(tx: Transaction) -> SentMany:
        check_recipient(tx, call, mail, draft)
        store = _storer(call, mail, args, terms, pinned, of_code)
        drafts = (draft._replace(body=body, files=files) for body in bodies)
        return {"ids": [submit(tx, mail, each, None, store)[1].id for each in drafts]}

    if args.attach:
        sending.check_takes_files(call.db, mail, draft)
    async with (
        _files(call, progress, args) as (files, warnings),
        _pinned(call, mail, args, lambda: draft, None) as pinned,
    ):
        given = await call.run(put)
    call.warnings.extend([*warnings, *sorted(of_code)])
    return given


def _terms(args: Giving) -> Terms:
    heartbeat = args.heartbeat
    if args.for_ == 0:
        raise BadInput("A task needs some time. Give a longer --for, or leave it out.")
    if heartbeat is not None and heartbeat < contract.SHORTEST_HEARTBEAT:
        raise BadInput(f"A heartbeat is at least {exact_duration(contract.SHORTEST_HEARTBEAT)}.")
    # The first release cannot be asked for no heartbeat, but takes any time between two.
    return Terms(args.queue, args.quiet, heartbeat or (MAX_DURATION if args.quiet else None))


def _draft(call: Call, args: Giving, terms: Terms, body: str) -> Draft:
    unused = Extras(args.given)  # Named as ignored. A bad value is an error, as it is for `send`.
    data = data_to_text({"heartbeat": terms.heartbeat} if terms.heartbeat else None)
    plain = draft_of(call, args, body, unused.ttl, unused.data)
    return plain._replace(kind=TASK, ttl=args.for_ or DEFAULT_LIFETIME, data=data)


def _storer(
    call: Call,
    mail: MailContext,
    args: Giving,
    terms: Terms,
    pinned: Pinned | None,
    warnings: set[str],
) -> Callable[[Transaction, Draft], tuple[int, Message]]:
    """For use within one transaction. It adds to `warnings`."""

    @cache
    def earlier() -> list[Task]:
        return list({given_task(call, typed): None for typed in args.after})

    def send_now(tx: Transaction, draft: Draft) -> tuple[int, Message]:
        [(number, message)] = sending.submit(tx, mail, draft, [draft.body]).items()
        if terms.quiet and (given := tasks.get(tx.db, number)):
            tasks.move(tx, given._replace(quiet=True), given.state, given.reason)
        return number, message

    def keep(tx: Transaction, draft: Draft) -> tuple[int, Message]:
        number, record = giving.add_waiting(tx, mail, draft, terms, earlier())
        warnings.update(outgoing.add(tx, mail, number, record, pinned, earlier()))
        return number, record

    return keep if args.must_wait else send_now


def _pinned(
    call: Call, mail: MailContext, args: Giving, draft: Callable[[], Draft], key: str | None
) -> AbstractAsyncContextManager[Pinned | None]:
    """A large repository takes a while, so first comes all that would make it needless."""
    if args.repo is None and args.ref is not None:
        raise BadInput("--ref names a commit of --repo. Add `--repo .`, or another folder.")
    if args.repo is None or messages.by_key(call.db, call.caller.agent, key or "") is not None:
        return nullcontext()
    [(_, folder)] = allowed_paths(call, mail, args, [args.repo], "send code from")
    outgoing.require(call.db, mail, sending.destination(mail, draft())[1])
    return outgoing.pin(mail.handlers.part(Stores), folder, args.ref)


def _files(
    call: Call, progress: Progress, args: Attaching
) -> AbstractAsyncContextManager[Attached]:
    if not args.attach:
        return nullcontext(Attached())
    return attach(call, progress.mail, progress.mailer, args)


@operation("tasks.cancel", tool=tools.TASK)
async def cancel(call: Call, args: ById, progress: Progress, queue: TaskQueue) -> TaskRecord:
    """Ends a task, and has its worker stop. `waitingFor` is set until its node has confirmed."""

    def work(tx: Transaction) -> Task:
        found = given_task(call, args.id)
        by = None if found.giver == call.caller.agent else f"{call.node_name}'s operator"
        return giving.cancel(tx, progress.mail, found, by)

    def has_stopped(tx: Transaction) -> bool | None:
        last = attempts.get(tx.db, cancelled.attempt)
        return last is None or last.over or not queue.is_online(tx.db, last.node) or None

    cancelled = await call.run(work)
    await call.wait(VERDICT_WAIT, [tasks.CHANGED, PEER_STATUS], has_stopped)
    return given_record(call, progress, queue, cancelled)


class Retry(ById):
    to: str | None = None


@operation("tasks.retry", tool=tools.TASK)
async def retry(call: Call, args: Retry, progress: Progress, queue: TaskQueue) -> TaskRecord:
    """Starts a task anew, in a new folder and with its whole time. Its last attempt is stopped
    first, unless that node is out of reach. Tasks that were cancelled for its sake wait again.
    """
    to = args.to

    def work(tx: Transaction) -> Task:
        requests.check_retry(tx.db, found := given_task(call, args.id))
        return giving.retry(tx, progress.mail, found, to)

    return await _record_once_sent(call, progress, queue, await call.run(work))


class Resume(ById, Attaching):
    body: str


@operation("tasks.resume", tool=tools.TASK)
async def resume(call: Call, args: Resume, progress: Progress, queue: TaskQueue) -> TaskRecord:
    """Gives the worker of a blocked or stalled task an answer, in the same folder and thread."""
    mail, body = progress.mail, args.body
    given_task(call, args.id)
    async with _files(call, progress, args) as (files, warnings):
        call.warnings.extend(warnings)
        resumed = await call.run(
            lambda tx: giving.resume(tx, mail, given_task(call, args.id), body, files)
        )
    return await _record_once_sent(call, progress, queue, resumed)


async def _record_once_sent(
    call: Call, progress: Progress, queue: TaskQueue, task: Task
) -> TaskRecord:
    await _once_sent(call, progress, queue, task, None)
    return given_record(call, progress, queue, tasks.get(call.db, task.message) or task)


async def _once_sent(
    call: Call,
    progress: Progress,
    queue: TaskQueue,
    given: Task,
    wait: float | None,
    has_code: bool = False,
) -> SentRecord:
    """Waits a little for it to be sent, if it can be now, and then for its attempt's verdict."""

    def is_settled(tx: Transaction) -> bool | None:
        task = tasks.get(tx.db, given.message)
        return task is None or not queue.is_about_to_send(tx.db, task) or None

    seconds = git.TIMEOUT if has_code else VERDICT_WAIT
    await call.wait(seconds, [tasks.CHANGED, PEER_STATUS, OWN_STATUS], is_settled)
    task = tasks.get(call.db, given.message) or given
    attempt = attempts.get(call.db, task.attempt)
    if attempt and not attempt.dropped:
        sent = attempt.message, messages.get(call.db, attempt.message)._replace(id=task.id)
        await send_stored(call, progress, wait, lambda tx: sent)
    return sent_record(call, progress, queue, tasks.get(call.db, task.message) or task)
