"""The one writer. It commits all the work that is waiting together, with a savepoint for each.

It runs on trio's own thread. Work is mostly Python, so a second thread would only pass the
interpreter's lock back and forth; and what arrives during one sync makes up the next commit.
"""

import logging
import sqlite3
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import outcome
import trio

from envelope.ports import NEVER, Clock, Timeout, Transaction, Work
from meshpost.errors import CannotStore
from node.store import events
from node.store.database import is_locked_out
from node.store.transaction import OpenTransaction, cannot_store, is_fatal, is_passing, remedy

MAX_JOBS = 1_024  # In one commit.
RETRY_PAUSE = 1  # Seconds, after a write that failed.
COMPLAIN_EVERY = 600  # By time, since small writes may go on working between those that fail.

T = TypeVar("T")
log = logging.getLogger(__name__)


@dataclass(eq=False, slots=True)
class _Job:
    work: Work[Any]
    task: trio.lowlevel.Task
    topics: tuple[str, ...]  # With any, a result of None means: not yet.
    first: bool
    parked: bool = False
    over: bool = False


class Writer:
    def __init__(self, db: sqlite3.Connection, clock: Clock) -> None:
        self._db, self._clock = db, clock
        self._ready: deque[_Job] = deque()
        self._parked: dict[str, dict[_Job, None]] = {}
        self._tended: dict[str, float] = {}  # When the work on each topic will next run by itself.
        self._idle = trio.lowlevel.ParkingLot()
        self._next_complaint = -NEVER
        self._failure: sqlite3.Error | None = None  # Of the last commit that had to write.

    @property
    def db(self) -> sqlite3.Connection:
        return self._db

    @property
    def has_failed(self) -> bool:
        return self._failure is not None

    def why_unwritable(self) -> tuple[str, str] | None:
        """The reason and the next step, if a write would fail now or the last one did."""
        failure = self._failure
        try:
            self._db.execute("BEGIN IMMEDIATE")
            self._db.rollback()
        except sqlite3.Error as error:
            if not is_passing(error):
                raise
            failure = error
        return (str(failure), f"{remedy(failure)}.") if failure else None

    async def run(self, work: Work[T]) -> T:
        result: T = await self._submit(work, (), first=False)
        return result

    async def insist(self, work: Work[T]) -> T:
        result: T = await self._outwait(work, (), first=False)
        return result

    async def until(self, topics: Iterable[str], work: Work[T | None], first: bool = False) -> T:
        result: T = await self._outwait(work, tuple(dict.fromkeys(topics)), first)
        return result

    async def tend(self, topics: Iterable[str], work: Work[float]) -> None:
        def step(timeout: Timeout, tx: Transaction) -> None:
            # Until this is committed, whatever else the commit brings must have it run again.
            self._tended.pop(tended[0], None)
            tx.after_commit(partial(aim, timeout, work(tx)))

        def aim(timeout: Timeout, wall: float) -> None:
            timeout.aim(wall)
            self._tended[tended[0]] = wall

        tended = tuple(topics)
        while True:
            try:
                with self._clock.timeout_at(NEVER) as timeout:
                    await self.until(tended, partial(step, timeout))
            except Exception:
                log.exception("the work on %s failed", tended[0])
                await trio.sleep(RETRY_PAUSE)

    async def stop_if_fatal(self, error: Exception) -> None:
        """For an error from a read outside the writer. Damage stops the node, whoever meets it."""

        def meet(_: Transaction) -> None:
            raise error

        if is_fatal(error):
            await self.run(meet)

    def touch(self, topic: str) -> None:
        for job in list(self._parked.get(topic, ())):
            self._unpark(job)
            (self._ready.appendleft if job.first else self._ready.append)(job)
            self._idle.unpark()

    async def serve(self) -> None:
        """Raises sqlite3.Error once the database can no longer be trusted."""
        while True:
            if self._ready:  # Twice, so that the last commit's answers and envelopes leave first.
                await trio.lowlevel.checkpoint()
                await trio.lowlevel.checkpoint()
            else:
                await self._idle.park()
            self._commit()

    async def _outwait(self, work: Work[Any], topics: tuple[str, ...], first: bool) -> Any:
        while True:
            try:
                return await self._submit(work, topics, first)
            except CannotStore:
                await trio.sleep(RETRY_PAUSE)

    async def _submit(self, work: Work[Any], topics: tuple[str, ...], first: bool) -> Any:
        """A commit never yields, so cancelled work was not done, and done work is reported."""
        job = _Job(work, trio.lowlevel.current_task(), topics, first)
        self._ready.append(job)
        self._idle.unpark()

        def abort(_: object) -> trio.lowlevel.Abort:
            job.over = True
            self._unpark(job)
            return trio.lowlevel.Abort.SUCCEEDED

        return await trio.lowlevel.wait_task_rescheduled(abort)

    def _commit(self) -> None:
        results: dict[_Job, outcome.Maybe[Any] | None] = {}
        shares: list[OpenTransaction] = []
        changes = self._db.total_changes
        try:
            self._db.execute("BEGIN")
            for _ in range(MAX_JOBS):
                if not self._ready:
                    break
                if not (job := self._ready.popleft()).over:
                    results[job] = None
                    results[job] = self._work_on(job, shares)
            self._db.execute("COMMIT")
            if self._failure and self._db.total_changes > changes:
                self._failure = None
        except sqlite3.Error as error:
            if not is_passing(error):
                raise
            self._db.rollback()
            if not is_locked_out(error):  # A lock can be asked about at any time.
                self._failure = error
            if trio.current_time() >= self._next_complaint:
                self._next_complaint = trio.current_time() + COMPLAIN_EVERY
                log.error("%s", cannot_store(error))
            shares = []
            results = {job: outcome.Error(cannot_store(error)) for job in results}
        for job, result in results.items():
            if result is not None and not job.over:
                job.over = True
                self._unpark(job)
                trio.lowlevel.reschedule(job.task, result)
        # No caller runs before these. One that they cancel already has its result.
        for action in [action for share in shares for action in share.actions]:
            try:
                action()
            except Exception:
                log.exception("a step after a commit failed")

    def _work_on(self, job: _Job, shares: list[OpenTransaction]) -> "outcome.Maybe[Any] | None":
        share = OpenTransaction(self._db, self._clock.now(), self._tended)
        if shares:  # The first needs none, since nothing else would be lost with it.
            self._db.execute("SAVEPOINT job")
        try:
            value = job.work(share)
            if share.events:
                events.append(self._db, share.events)
                share.touch(events.LOGGED)
        except Exception as error:
            if is_passing(error) or is_fatal(error):
                raise
            for step in ("ROLLBACK TO job", "RELEASE job") if shares else ("ROLLBACK", "BEGIN"):
                self._db.execute(step)
            return outcome.Error(error)
        if shares:
            self._db.execute("RELEASE job")
        shares.append(share)
        if value is None and job.topics:
            job.parked = True
            for topic in job.topics:
                self._parked.setdefault(topic, {})[job] = None
        result = None if job.parked else outcome.Value(value)
        for topic in share.topics:
            if topic in self._parked:
                self.touch(topic)
        return result

    def _unpark(self, job: _Job) -> None:
        if job.parked:
            job.parked = False
            for topic in job.topics:
                del self._parked[topic][job]
                if not self._parked[topic]:
                    del self._parked[topic]
