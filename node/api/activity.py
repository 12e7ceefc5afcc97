"""What has lately run on a node and what it was about, in pieces that fit a page."""

import json
import os
from pathlib import Path
from sqlite3 import Connection
from typing import TypedDict

from meshpost.home import Home
from meshpost.units import KIB, show_time
from node.api.arguments import Arguments, ById
from node.api.attention import PartRecord, first_line, start_of
from node.api.call import Call, operation
from node.api.jobs import JobRecord, job_record
from node.api.records import ActivationRecord, activation_record
from node.mail import listings
from node.mail.tasks import runs
from scheduler.jobs import jobs
from scheduler.jobs.pool import JobPool
from scheduler.shim.files import LOG
from scheduler.state import activations, signals

PAGE, ENDED_JOBS = 50, 10
LAST = 2**63 - 1  # Past every row's number.
LOG_PART = 32 * KIB


class RunRecord(TypedDict):
    """An activation in short. `about` is its task's title, or the sender and the first line of what
    woke it; it is empty once that is pruned. `outcome` is the start of its error or its `reason`.
    """

    number: int
    id: str
    agent: str
    state: str
    about: str
    startedAt: str
    endedAt: str | None
    usefulEffects: int
    tokens: int
    outcome: str | None


class Before(Arguments):
    before: int = LAST
    agent: str | None = None


class Activity(TypedDict):
    runs: list[RunRecord]
    running: list[RunRecord]
    next: int | None
    jobs: list[JobRecord]


@operation("activity", operator=True)
async def activity(call: Call, args: Before, pool: JobPool) -> Activity:
    """The newest 50 activations that are numbered below `before`; `next` is the `before` of older
    ones. With no arguments, also up to 50 that are running, 50 open jobs and 10 that have ended.
    """
    db, is_first = call.db, args.before == LAST and not args.agent
    listed = activations.summaries(db, min(args.before, LAST), args.agent, PAGE + 1)
    running = activations.running_summaries(db, PAGE) if is_first else []
    some = sorted(jobs.listed(db), key=lambda job: job.state != jobs.RUNNING) if is_first else []
    some = some[:PAGE] + (jobs.newest_ended(db, LAST, ENDED_JOBS) if is_first else [])
    return {
        "runs": [_run_record(db, each) for each in listed[:PAGE]],
        "running": [_run_record(db, each) for each in running if each not in listed[:PAGE]],
        "next": listed[PAGE - 1].number if listed[PAGE:] else None,
        "jobs": [job_record(job, pool, call.clock.now()) for job in some],
    }


class LogFrom(ById):
    after: int | None = None


class Shown(ActivationRecord):
    about: str
    log: PartRecord


@operation("activity.show", operator=True)
async def show(call: Call, args: LogFrom, home: Home) -> Shown:
    """An activation, with the end of its log, or with a part of it from the byte `after`."""
    run = activations.find(call.db, args.id)
    log = log_part(home.runs / run.id / LOG, args.after)
    return {**activation_record(run), "about": about(call.db, run.id), "log": log}


def log_part(path: Path, start: int | None) -> PartRecord:
    """Without `start`, its end."""
    try:
        with path.open("rb") as log:
            size = log.seek(0, os.SEEK_END)
            start = log.seek(max(size - LOG_PART if start is None else min(start, size), 0))
            return {"bytes": log.read(min(LOG_PART, size - start)), "start": start, "size": size}
    except OSError:  # It never started, or its folder was pruned.
        return {"bytes": b"", "start": 0, "size": 0}


def about(db: Connection, activation: str) -> str:
    if (run := activations.get(db, activation)) is None:
        return ""
    if run.state == activations.RUNNING:
        numbers = [each.number for each in signals.held_by(db, run.id)]
    else:
        numbers = json.loads(run.signals)
    more = f" (and {len(numbers) - 1:,} more)" if numbers[1:] else ""
    for signal in signals.by_numbers(db, numbers[:1]):
        if not signal.message:
            return f"{signal.source}: {signal.kind}{more}" if signal.source else signal.kind + more
        number, task = signal.message, runs.get(db, signal.message)
        if task:  # One that was resumed keeps its title.
            number = next(r.message for r in runs.of_task(db, task.task) if r.giver == task.giver)
        for message in listings.summaries(db, [number]):
            line = first_line(start_of(db, number, KIB)[0])
            return f"{'Task' if task else message.source}: {line}{more}"
    return ""


def _run_record(db: Connection, run: activations.Summary) -> RunRecord:
    return {
        "number": run.number,
        "id": run.id,
        "agent": run.agent,
        "state": run.state,
        "about": about(db, run.id),
        "startedAt": show_time(run.started_at),
        "endedAt": None if run.ended_at is None else show_time(run.ended_at),
        "usefulEffects": run.useful,
        "tokens": run.tokens,
        "outcome": run.outcome,
    }
