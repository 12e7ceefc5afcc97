"""Operations on jobs."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, TypedDict

from envelope.address import USER, parse_name
from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.errors import BadInput, Refused
from meshpost.home import Home
from meshpost.protocol.ids import new_id
from meshpost.text import flattened, printable, quoted, shortened
from meshpost.units import show_time
from node.api import paging
from node.api.arguments import Arguments, AtMost, ById, Duration, Json
from node.api.call import Call, operation
from node.api.paging import Page, Paged
from node.api.records import MessageRecord
from node.api.sending import MAX_KEY
from node.api.sentinels import addressee, lend_notice, long_enough
from node.mail import sending
from node.mail.context import MailContext
from node.mail.service import MailService
from node.mail.tasks import working
from scheduler import effects
from scheduler.config import tools
from scheduler.jobs import checking, jobs, notices, reading
from scheduler.jobs.jobs import Job, JobSpec
from scheduler.jobs.pool import GRACE, JobPool
from scheduler.runners.installation import inherited, with_meshpost
from scheduler.runners.process_tree import JOB_MARKER
from scheduler.sentinels.paths import PathScope
from scheduler.shim.files import LOG
from scheduler.waking.starting import LEAST_LOG

NAME_FROM_COMMAND = 60  # Characters.
LOG_PAUSE = 0.2  # Seconds between looks at a log that is waited for.


class JobRecord(TypedDict):
    """`state` is `queued`, `running` or the `outcome`. `seconds` counts on while it runs. `reason`
    says why it did not succeed, or is being ended. `log` is the path of its output.
    """

    id: str
    name: str
    state: str
    outcome: str | None
    command: list[str]
    cwd: str
    owner: str
    notify: str
    slot: str | None
    createdAt: str
    startedAt: str | None
    endedAt: str | None
    seconds: float | None
    exitCode: int | None
    signal: str | None
    peakMemory: int | None
    reason: str | None
    notice: str | None
    log: str


class Run(Arguments):
    command: Sequence[str]
    name: str | None = None
    cwd: str | None = None
    env: Json | None = None
    notify: str | None = None
    priority: Priority = Priority.P2
    slot: str | None = None
    fail_on: str | None = None
    stall: Duration | None = None
    for_: Duration | None = None
    collect: Annotated[Sequence[str], AtMost(checking.MAX_GLOBS)] = ()
    key: str | None = None


@operation("jobs.run", tool=tools.RUN, remote=tools.REMOTE_RUN)
async def run(
    call: Call, args: Run, mail: MailContext, mailer: MailService, pool: JobPool, home: Home
) -> JobRecord:
    """Starts a job on this machine, or queues it for its `slot`. `cwd` is a full path; by default,
    the node's user's home. `env` is its whole environment, as text or bytes; by default, and for a
    container, the node's. A `key` that the caller has used before gives the job that it named.
    """
    owner, key, job_id = call.caller.agent, args.key, new_id()
    if key is not None and not 0 < len(key) <= MAX_KEY:
        raise BadInput(f"A key has 1 to {MAX_KEY} characters. Use a short, unique name.")
    if key and call.caller.admin:
        key = f"{call.caller.name} {key}"
    if earlier := jobs.by_key(call.db, owner, key):
        return job_record(earlier, pool, call.clock.now())
    slot = None if args.slot is None else parse_name(args.slot, "a slot")
    spec = _spec(call, args, mail, mailer)
    environment = _environment(call, args, mail) | {JOB_MARKER: job_id, "PWD": spec.cwd}
    environment |= {"MESHPOST_HOME": str(home.path)}
    await mailer.copier.offload(partial(checking.check, spec, environment))

    def work(tx: Transaction) -> Job:
        if earlier := jobs.by_key(tx.db, owner, key):
            return earlier
        if sum(jobs.count_open(tx.db).values()) >= mail.limits.jobs:
            raise Refused(
                f"{mail.limits.jobs:,} jobs are running or queued. Wait for some, cancel some, or "
                "raise limits.jobs."
            )
        sending.enrol(tx, owner)
        effects.note(tx, call.actor(), "job.started", {"job": job_id})
        task = working.only_task_of(tx.db, owner, call.caller.activation)
        return jobs.add(tx, job_id, owner, spec, slot, key, task)

    try:
        await pool.prepare(job_id, spec, environment)
        job = await call.run(work)
    finally:
        pool.discard(job_id)
    return job_record(jobs.get(call.db, job.id), pool, call.clock.now())


class Jobs(Paged):
    all: bool = False


@operation("jobs", remote=tools.REMOTE_RUN)
async def list_jobs(call: Call, args: Jobs, pool: JobPool) -> Page[JobRecord]:
    """The running and queued jobs, oldest first; with `all`, the ended ones too. An agent sees
    only its own.
    """
    listed = jobs.listed(call.db, args.after, call.caller.own_only, args.all)
    show = partial(job_record, pool=pool, now=call.clock.now())
    return paging.page(listed, show, lambda job: job.number)


class Logs(ById):
    after: int = 0
    wait: Duration = 0


class JobLog(TypedDict):
    job: JobRecord
    text: str
    unfinished: str
    next: int


@operation("jobs.logs", remote=tools.REMOTE_RUN)
async def logs(call: Call, args: Logs, pool: JobPool) -> JobLog:
    """Up to 256 KiB of a job's output, in whole lines and without colours, from the place `after`;
    a negative one counts bytes from the end. `unfinished` is a last line that may yet change, such
    as a progress bar. `wait` holds back an empty `text` until the job ends.
    """
    job, deadline = _found(call, args), call.clock.now() + args.wait
    while True:
        page = await reading.page(pool.folder(job.id), job.spec.log_limit, args.after, job.is_over)
        if page.text or job.is_over or (left := deadline - call.clock.now()) <= 0:
            record = job_record(job, pool, call.clock.now())
            return {
                "job": record,
                "text": page.text,
                "unfinished": page.unfinished,
                "next": page.next,
            }
        await call.wait(min(left, LOG_PAUSE), [jobs.topic(job.id)], partial(_if_over, job.id))
        job = jobs.get(call.db, job.id)


@operation("jobs.cancel", remote=tools.REMOTE_RUN)
async def cancel(call: Call, args: ById, pool: JobPool) -> JobRecord:
    """Ends a job with TERM, and KILL after 10 s, and waits for that. Its notice comes as usual."""

    def work(tx: Transaction) -> Job:
        if (job := _found(call, args)).is_over:
            raise Refused(f"That job has already ended: {job.state}.")
        jobs.cancel(tx, job, f"{call.caller.name} cancelled it.")
        return job

    job = await call.run(work)
    await call.wait(2 * GRACE, [jobs.topic(job.id)], partial(_if_over, job.id))
    return job_record(jobs.get(call.db, job.id), pool, call.clock.now())


class Wait(ById):
    wait: Duration = 0


class JobEnd(TypedDict):
    job: JobRecord
    notice: MessageRecord | None
    leased: bool


@operation("jobs.wait", remote=tools.REMOTE_RUN)
async def wait(call: Call, args: Wait, mailer: MailService, pool: JobPool) -> JobEnd:
    """Waits for a job's end. `notice` is nil until then, and once it is pruned. It is leased if it
    is the caller's and unread.
    """
    job_id = _found(call, args).id

    def look(tx: Transaction) -> tuple[MessageRecord | None, bool] | None:
        job = _if_over(job_id, tx)
        return job and lend_notice(tx, call, mailer, job.notice or "")

    notice, leased = await call.wait(args.wait, [jobs.topic(job_id)], look, True) or (None, False)
    record = job_record(jobs.get(call.db, job_id), pool, call.clock.now())
    return {"job": record, "notice": notice, "leased": leased}


def job_record(job: Job, pool: JobPool, now: float) -> JobRecord:
    spec, result = job.spec, job.result
    so_far = job.started_at and round(max(now - job.started_at, 0.0), 3)
    return {
        "id": job.id,
        "name": spec.name,
        "state": job.state,
        "outcome": job.state if job.is_over else None,
        "command": spec.command,
        "cwd": printable(spec.cwd),
        "owner": job.owner,
        "notify": spec.notify.removeprefix("default/"),
        "slot": job.slot,
        "createdAt": show_time(job.created_at),
        "startedAt": None if job.started_at is None else show_time(job.started_at),
        "endedAt": None if job.ended_at is None else show_time(job.ended_at),
        "seconds": result.seconds if job.is_over else so_far,
        "exitCode": result.exit_code,
        "signal": result.signal,
        "peakMemory": result.peak_memory,
        "reason": result.reason if job.is_over else job.cancelled,
        "notice": job.notice,
        "log": printable(str(pool.folder(job.id) / LOG)),
    }


def _spec(call: Call, args: Run, mail: MailContext, mailer: MailService) -> JobSpec:
    if not (command := list(args.command)):
        raise BadInput("A job needs a command, as in: meshpost run -- python train.py")
    if args.cwd is not None and not args.cwd.startswith(("/", "~")):
        raise BadInput(f"`cwd` must be a full path, and {quoted(args.cwd)} is not.")
    scope = PathScope("/", _container_mounts(call, mail))
    cwd = scope.resolve(args.cwd or next(iter(scope.mounts or ["~"])), "run a job in").path
    collect = list(args.collect)
    for at, pattern in enumerate(collect):
        if scope.mounts and pattern.startswith("/"):
            with suppress(Refused):
                collect[at] = str(scope.resolve(pattern).path)
    name = shortened(notices.shown_command(command), NAME_FROM_COMMAND)
    return JobSpec(
        name if args.name is None else printable(flattened(args.name)),
        command,
        str(cwd),
        addressee(call, mailer, args.notify),
        int(args.priority),
        max(mail.limits.runner_log, LEAST_LOG),
        collect,
        args.fail_on,
        long_enough("stall", args.stall),
        long_enough("for", args.for_),
    )


def _environment(call: Call, args: Run, mail: MailContext) -> dict[str, str]:
    """A job that calls meshpost does so as its owner. An activation's token would soon be void."""
    given = inherited() if args.env is None or _container_mounts(call, mail) else args.env
    if not all(isinstance(each, str | bytes) for pair in given.items() for each in pair):
        raise BadInput("Each value in `env` must be text.")
    found = {os.fsdecode(name): os.fsdecode(value) for name, value in given.items()}
    kept = {name: value for name, value in found.items() if not name.startswith("MESHPOST_")}
    agent = {} if call.caller.agent == USER else {"MESHPOST_AGENT": call.caller.agent}
    # Python holds its output back from a pipe, which --stall would take for silence.
    return with_meshpost({"PYTHONUNBUFFERED": "1"} | kept) | agent


def _container_mounts(call: Call, mail: MailContext) -> Mapping[str, Path] | None:
    spec = call.plans.agent(call.db, call.caller.agent)
    return mail.workplaces.mounts(call.db, call.caller.agent) if spec and spec.docker else None


def _found(call: Call, args: ById) -> Job:
    return jobs.find(call.db, args.id, call.caller.own_only)


def _if_over(job_id: str, tx: Transaction) -> Job | None:
    return job if (job := jobs.get(tx.db, job_id)).is_over else None
