"""The record of each job, and its lifecycle."""

import json
from collections.abc import Iterator, Sequence, Set
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import Transaction
from meshpost.errors import NotFound
from meshpost.protocol.ids import only_match

NOTICE = "job.ended"  # Its kind.
QUEUED, RUNNING = "queued", "running"
SUCCEEDED, FAILED, MATCHED, STALLED = "succeeded", "failed", "matched", "stalled"
TIMEOUT, CANCELLED, LOST = "timeout", "cancelled", "lost"
OUTCOMES = (SUCCEEDED, FAILED, MATCHED, STALLED, TIMEOUT, CANCELLED, LOST)
# A queued job is cancelled; or it came from a backup, and has run since.
MOVES = {QUEUED: {RUNNING, *OUTCOMES}, RUNNING: set(OUTCOMES)}

CHANGED = "jobs"  # Topic: one was added, was cancelled, or has ended.
# An agent of another node is named by its whole address, and has those that notify it.
_WHOSE = "(?2 IS NULL OR ?2 IN (owner, json_extract(spec, '$.notify')))"


class JobSpec(NamedTuple):
    """What its owner asked for. Its environment may have secrets, and is in its folder alone."""

    name: str
    command: list[str]
    cwd: str
    notify: str  # A whole address.
    priority: int
    log_limit: int
    collect: Sequence[str] = ()
    fail_on: str | None = None
    stall: float | None = None
    limit: float | None = None


class Result(NamedTuple):
    exit_code: int | None = None
    signal: str | None = None
    seconds: float | None = None
    peak_memory: int | None = None
    reason: str | None = None  # A sentence, unless it succeeded.


class Job(NamedTuple):
    number: int
    id: str
    owner: str
    state: str
    slot: str | None
    created_at: float
    started_at: float | None
    ended_at: float | None
    cancelled: str | None  # Why it is to be ended.
    notice: str | None
    spec: JobSpec
    result: Result

    @property
    def is_over(self) -> bool:
        return self.state in OUTCOMES


def topic(job_id: str) -> str:
    """Touched when it starts, and when it ends."""
    return f"job {job_id}"


def add(
    tx: Transaction,
    job_id: str,
    owner: str,
    spec: JobSpec,
    slot: str | None,
    key: str | None = None,
    task: int | None = None,
) -> Job:
    """`task` is the message of the task that it is run for, and is cancelled with."""
    tx.db.execute(
        """INSERT INTO jobs (id, owner, state, slot, key, task, created_at, spec)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?)""",
        (job_id, owner, QUEUED, slot, key, task, tx.now, json.dumps(spec._asdict())),
    )
    tx.log("job.queued", subject=owner, job=job_id, name=spec.name)
    tx.touch(CHANGED)
    return get(tx.db, job_id)


def start_due(tx: Transaction) -> list[Job]:
    """Those with no slot, and the oldest of each slot that is free."""
    clause = """WHERE number IN (
                    SELECT min(number) FROM jobs WHERE ended_at IS NULL AND cancelled IS NULL
                    GROUP BY coalesce(slot, number))
                AND state = 'queued' AND NOT EXISTS (
                    SELECT 1 FROM jobs AS other WHERE state = 'running' AND slot = jobs.slot)"""
    due = list(_select(tx.db, clause))
    for job in due:
        _move(tx, job, RUNNING)
        tx.db.execute("UPDATE jobs SET started_at = ? WHERE id = ?", (tx.now, job.id))
        tx.log("job.started", subject=job.owner, job=job.id, name=job.spec.name)
    return due


def cancel(tx: Transaction, job: Job, why: str) -> None:
    """The pool ends it, and sends its notice. The first reason stands."""
    tx.db.execute("UPDATE jobs SET cancelled = coalesce(cancelled, ?) WHERE id = ?", (why, job.id))
    tx.touch(CHANGED)


def cancel_for_task(tx: Transaction, task: int, why: str) -> None:
    for job in list(_select(tx.db, "WHERE ended_at IS NULL AND task = ?", task)):
        cancel(tx, job, why)


def close(tx: Transaction, job: Job, outcome: str, result: Result, ended_at: float) -> None:
    _move(tx, job, outcome)
    query = "UPDATE jobs SET ended_at = ?, result = ? WHERE id = ?"
    tx.db.execute(query, (ended_at, json.dumps(result._asdict()), job.id))
    name, why = job.spec.name, result.reason
    tx.log(NOTICE, subject=job.owner, job=job.id, name=name, outcome=outcome, reason=why)
    tx.touch(CHANGED)


def set_notice(tx: Transaction, job_id: str, notice: str, instead_of: str | None = None) -> None:
    query = "UPDATE jobs SET notice = ? WHERE id = ? AND coalesce(notice = ?, notice IS NULL)"
    tx.db.execute(query, (notice, job_id, instead_of))


def get(db: Connection, job_id: str) -> Job:
    if job := by_id(db, job_id):
        return job
    raise NotFound("The job has ended and been pruned. See limits.retention.")


def by_id(db: Connection, job_id: str) -> Job | None:
    return next(_select(db, "WHERE id = ?", job_id), None)


def by_key(db: Connection, owner: str, key: str | None) -> Job | None:
    return next(_select(db, "WHERE owner = ? AND key = ?", owner, key), None)


def find(db: Connection, typed: str, owner: str | None) -> Job:
    clause = f"WHERE (id GLOB ?1 || '*' OR id GLOB '*' || ?1) AND {_WHOSE}"
    return only_match(typed, "job", "jobs --all", lambda part: _select(db, clause, part, owner))


def listed(
    db: Connection, after: int = 0, owner: str | None = None, ended_too: bool = False
) -> Iterator[Job]:
    only_open = "WHERE" if ended_too else "INDEXED BY jobs_open WHERE ended_at IS NULL AND"
    clause = f"{only_open} number > ?1 AND {_WHOSE} ORDER BY number"
    return _select(db, clause, after, owner)


def newest_ended(db: Connection, before: int, most: int) -> list[Job]:
    clause = "WHERE number < ? AND ended_at IS NOT NULL ORDER BY number DESC LIMIT ?"
    return list(_select(db, clause, before, most))


def in_states(db: Connection, states: Set[str], since: float, most: int) -> tuple[int, list[Job]]:
    """How many there are that had not ended by `since`, and the newest."""
    clause = "WHERE state IN (SELECT value FROM json_each(?)) AND coalesce(ended_at > ?, 1)"
    values = json.dumps(sorted(states)), since
    (count,) = db.execute(f"SELECT count(*) FROM jobs {clause}", values).fetchone()
    return count, list(_select(db, f"{clause} ORDER BY number DESC LIMIT ?", *values, most))


def being_cancelled(db: Connection) -> list[Job]:
    return list(_select(db, "WHERE ended_at IS NULL AND cancelled IS NOT NULL"))


def count_open(db: Connection, owner: str | None = None) -> dict[str, int]:
    query = """SELECT state, count(*) FROM jobs WHERE ended_at IS NULL
               AND (?1 IS NULL OR owner = ?1) GROUP BY state"""
    return {RUNNING: 0, QUEUED: 0} | dict(db.execute(query, (owner,)))


def _move(tx: Transaction, job: Job, state: str) -> None:
    assert state in MOVES[job.state]
    tx.db.execute("UPDATE jobs SET state = ? WHERE id = ?", (state, job.id))
    tx.touch(topic(job.id))


def _select(db: Connection, clause: str, *values: object) -> Iterator[Job]:
    query = f"SELECT {', '.join(Job._fields)} FROM jobs {clause}"
    for *row, spec, result in db.execute(query, values):
        yield Job._make((*row, JobSpec(**json.loads(spec)), Result(**json.loads(result or "{}"))))
