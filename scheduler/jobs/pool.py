"""Owns every open job: it starts each under a shim or attaches to it, and sends its notice."""

import errno
import logging
import shutil
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import trio

from envelope.address import DEFAULT_PROJECT, USER, whole_address
from envelope.message import Draft
from envelope.ports import Store, Transaction
from meshpost.errors import CannotStore, MeshpostError
from meshpost.protocol.data import data_to_text
from scheduler.jobs import collecting, jobs, notices, reading
from scheduler.jobs.jobs import Job, JobSpec
from scheduler.ports import Attached, Mailer
from scheduler.runners import shims
from scheduler.runners.shims import NoExit, Shims
from scheduler.sentinels import notices as sentinel_notices
from scheduler.sentinels.probe import Evidence
from scheduler.shim import files
from scheduler.shim.files import Exit, Request

GRACE = 10  # Seconds between TERM and KILL, in which it may save a checkpoint.
AFTER_FAULT = 30  # Seconds.

Offload = Callable[[Callable[[], Any]], Awaitable[Any]]
log = logging.getLogger(__name__)


class JobPool:
    def __init__(
        self, store: Store, mailer: Mailer, root: Path, own_shims: Shims, offload: Offload
    ) -> None:
        self._store, self._mailer, self._root = store, mailer, root
        self._shims, self._offload = own_shims, offload
        self._followed: dict[str, trio.CancelScope] = {}  # Cancelling one stops its job.
        self.outcomes = dict.fromkeys(jobs.OUTCOMES, 0)  # Counted since the node started.

    def folder(self, job_id: str) -> Path:
        return self._root / job_id

    async def prepare(self, job_id: str, spec: JobSpec, environment: Mapping[str, str]) -> None:
        """Before its row is stored. While this request is on disk, the job has not started."""
        request = Request(command=spec.command, cwd=spec.cwd, env=dict(environment), is_job=True)
        request.log_limit, request.grace = spec.log_limit, GRACE
        request.limit, request.stall, request.fail_on = spec.limit, spec.stall, spec.fail_on

        def write() -> None:
            self.folder(job_id).mkdir(parents=True)
            request.write(self.folder(job_id), synced=True)
            for above in (self._root, self._root.parent):
                files.sync(above)

        try:
            await self._offload(write)
        except OSError as error:
            raise CannotStore(
                f"The node cannot store the job ({error.strerror}), so it was not started. "
                "Free some disk space, and try again."
            ) from None

    def discard(self, job_id: str) -> None:
        """What `prepare` made, unless its row was stored."""
        if jobs.by_id(self._store.db, job_id) is None:
            shutil.rmtree(self.folder(job_id), ignore_errors=True)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Cancelling it leaves the jobs at work."""
        for request in list(self._root.glob(f"*/{Request.FILE}")):
            self.discard(request.parent.name)
        task_status.started()
        due = [each for each in jobs.listed(self._store.db) if each.state == jobs.RUNNING]
        async with trio.open_nursery() as tasks:
            while True:
                for job in due:
                    if job.id not in self._followed:
                        self._followed[job.id] = trio.CancelScope()
                        tasks.start_soon(self._follow, job.id)
                    if job.cancelled:
                        self._followed[job.id].cancel()
                due = await self._store.until([jobs.CHANGED], self._due)

    def _due(self, tx: Transaction) -> list[Job] | None:
        def is_told(job: Job) -> bool:
            return job.id in self._followed and self._followed[job.id].cancel_called

        to_stop = [each for each in jobs.being_cancelled(tx.db) if not is_told(each)]
        return [*jobs.start_due(tx), *to_stop] or None

    async def _follow(self, job_id: str) -> None:
        end = None
        while not jobs.get(self._store.db, job_id).is_over:
            try:
                end = end or await self._end_of(job_id)
                await self._finish(jobs.get(self._store.db, job_id), end)
            except Exception:  # One job must not take the node down, and its notice must come.
                log.exception("the job %s met a fault, and is looked at again", job_id)
                await trio.sleep(AFTER_FAULT)
        del self._followed[job_id]
        shims.tidy(self.folder(job_id))

    async def _end_of(self, job_id: str) -> Exit | NoExit:
        folder, stop = self.folder(job_id), self._followed[job_id]
        if not stop.cancel_called:
            stop = self._followed[job_id] = trio.CancelScope()  # A scope is entered only once.
            with stop:
                end = await self._shims.wait(folder)
                if isinstance(end, Exit) or end.was_started:
                    return end
                try:
                    await self._shims.start(folder)
                except OSError as error:
                    return Exit(errno=error.errno or errno.EIO)
                return await self._shims.wait(folder)
        return await self._shims.wait(folder, stop=True)

    async def _finish(self, job: Job, end: Exit | NoExit) -> None:
        ended, has_run = notices.verdict(job, end), isinstance(end, Exit) and not end.errno
        tail = await reading.tail(self.folder(job.id), job.spec.log_limit)

        def close(collected: Attached, tx: Transaction) -> None:
            ended_at = min(end.ended_at or tx.now, tx.now) if isinstance(end, Exit) else tx.now
            jobs.close(tx, job, ended.outcome, ended.result, ended_at)
            text = notices.body(job, self._mailer.name, ended, tail, collected)
            draft = Draft(
                job.owner,
                self._listener(tx, job),
                sentinel_notices.body(Evidence(text, {}), self._mailer.limits.body),
                job.spec.priority,
                jobs.NOTICE,
                data=data_to_text(notices.data(job, ended, tail, collected)),
                automatic=True,
                files=collected.manifest,
            )
            jobs.set_notice(tx, job.id, self._mailer.notify(tx, draft))

        async with AsyncExitStack() as stack:
            collected = Attached()
            if job.spec.collect and (has_run or ended.outcome == jobs.LOST):
                look = partial(collecting.matches, job.spec, self._mailer.limits.files)
                named, warnings = await self._offload(look)
                copies = self._mailer.gather(Draft(job.owner, job.spec.notify, ""), named)
                manifest, more = await stack.enter_async_context(copies)
                collected = Attached(manifest, [*warnings, *more])
            await self._store.insist(partial(close, collected))
            self.outcomes[ended.outcome] += 1

    def _listener(self, tx: Transaction, job: Job) -> str:
        """If it has gone since, and so has the owner, a bounce would reach nobody."""
        for address in (job.spec.notify, whole_address(job.owner, self._mailer.name)):
            with suppress(MeshpostError):
                self._mailer.resolve(tx.db, DEFAULT_PROJECT, address)
                return job.spec.notify
        return USER
