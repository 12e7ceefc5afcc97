"""One job: the form that runs it, how it stands, and its output."""

from starlette.responses import Response

from meshpost.errors import NotFound
from meshpost.protocol.ids import new_id
from node.api.jobs import job_record
from node.console.excerpts import SCREEN
from node.console.visit import Visit
from scheduler.jobs import jobs, notices, reading
from scheduler.jobs.pool import JobPool


async def form(visit: Visit) -> Response:
    return visit.page("run", key=new_id(), chosen=visit.text("on"))


async def one(visit: Visit) -> Response:
    """With the end of its output; or with `start`, a screen of it from there."""
    if (job := jobs.by_id(visit.db, visit.values["job"])) is None:
        raise NotFound("There is no such job. It may have been pruned.")
    pool, start = visit.part(JobPool), visit.number("start", -SCREEN)
    folder, limit = pool.folder(job.id), job.spec.log_limit
    shown = end = await reading.page(folder, limit, -SCREEN, job.is_over)
    if start >= 0:
        shown = await reading.page(folder, limit, start, job.is_over, SCREEN)
    return visit.page(
        "job",
        job=job_record(job, pool, visit.call.clock.now()),
        command=notices.shown_command(job.spec.command),
        output=shown.text + shown.unfinished,
        is_only_the_end=start < 0 and end.next + len(end.unfinished.encode()) > SCREEN,
        is_paged=start >= 0,
        read_on=shown.next if shown.next < end.next else None,
    )
