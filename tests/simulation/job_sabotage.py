"""Faults that are put into jobs on purpose, to show that their checks can fail."""

from types import SimpleNamespace
from unittest.mock import patch

from node.mail.tasks import stalls
from scheduler.jobs import jobs
from scheduler.jobs.pool import JobPool
from scheduler.runners.shims import NoExit


def lost_job_started_again():
    """As an activation is."""
    end_of = JobPool._end_of

    async def until_it_has_an_exit(self, job_id):
        end = await end_of(self, job_id)
        if isinstance(end, NoExit) and end.was_started:
            self.folder(job_id).rename(self.folder(f"{job_id}.lost"))
            await self.prepare(job_id, jobs.get(self._store.db, job_id).spec, {})
            return await end_of(self, job_id)
        return end

    return patch.object(JobPool, "_end_of", until_it_has_an_exit)


def jobs_lost_with_their_node():
    """A node that starts does not look for the shims of the last one."""
    run, end_of = JobPool.run, JobPool._end_of

    async def note_what_ran(self, **how):
        self.ran = [each.id for each in jobs.listed(self._store.db) if each.state == jobs.RUNNING]
        await run(self, **how)

    async def give_up(self, job_id):
        return NoExit(True, False) if job_id in self.ran else await end_of(self, job_id)

    return patch.multiple(JobPool, run=note_what_ran, _end_of=give_up)


def slots_ignored():
    add = jobs.add
    return patch.object(jobs, "add", lambda *args: add(*args[:4], None, *args[5:]))


def freed_slot_overlooked():
    """The end of a job does not wake the pool."""
    close = jobs.close

    def quietly(tx, *args):
        close(SimpleNamespace(db=tx.db, log=tx.log, touch=lambda topic: None), *args)

    return patch.object(jobs, "close", quietly)


def task_does_not_wait_for_a_job():
    return patch.object(stalls, "jobs", SimpleNamespace(count_open=lambda db, owner: {}))
