"""Projects, tasks, jobs, sentinels and timers."""

from itertools import islice
from typing import Any

from starlette.responses import Response

from node.api.jobs import job_record
from node.api.projects import REPORT_IN_LIST
from node.console import excerpts, markup, shown_tasks
from node.console.visit import LAST, PAGE, Visit
from node.mail.tasks import browsing
from scheduler.jobs import jobs
from scheduler.jobs.pool import JobPool
from scheduler.state import projects

PLANS = 3  # Of the tasks that are listed, the newest plans are drawn.
IN_TROUBLE = 20
ENDED_JOBS = 10  # On the first page, under the open ones.


async def overview(visit: Visit) -> Response:
    listed = await visit.perform("project.list")
    submitted = [each for each in listed if each["state"] == projects.SUBMITTED][:PAGE]
    db, show = visit.db, "unfinished" if visit.text("show") == "unfinished" else "all"
    given = browsing.given(db, visit.number("given", LAST), PAGE + 1, show == "all")
    taken = browsing.taken(db, visit.number("taken", LAST), PAGE + 1, show == "all")
    return visit.page(
        "work",
        show=show,
        step=PAGE,
        in_trouble=[shown_tasks.given(visit, each) for each in browsing.in_trouble(db, IN_TROUBLE)],
        plans=list(islice(shown_tasks.plans(visit, (each.message for each in given)), PLANS)),
        given=[shown_tasks.given(visit, each) for each in given],
        taken=[shown_tasks.taken(visit, each) for each in taken],
        **_jobs(visit),
        elsewhere=visit.everywhere("activity"),
        submitted=submitted,
        markdown=await markup.of_each(markup.markdown, (p["report"] or "" for p in submitted)),
        preview=REPORT_IN_LIST,
        projects=listed,
        sentinels=await visit.perform("watch.list", after=visit.number("sentinels")),
        timers=await visit.perform("timers", after=visit.number("timers")),
    )


def _jobs(visit: Visit) -> dict[str, Any]:
    """The running ones, then the queued ones in their order, then the newest that have ended."""
    before, now, pool = visit.number("jobs", LAST), visit.call.clock.now(), visit.part(JobPool)
    most = ENDED_JOBS if before == LAST else PAGE
    unended = list(jobs.listed(visit.db)) if before == LAST else []
    unended.sort(key=lambda job: job.state != jobs.RUNNING)
    ended = jobs.newest_ended(visit.db, before, most + 1)
    return {
        "jobs": [job_record(job, pool, now) for job in unended[:PAGE] + ended[:most]],
        "more_open_jobs": len(unended[PAGE:]),
        "older_jobs": ended[most - 1].number if ended[most:] else None,
    }


async def report(visit: Visit) -> Response:
    project = await visit.perform("project.show", name=visit.values["project"])
    whole = (project["report"] or "").encode()
    text = excerpts.cut(
        whole[(start := visit.number("start")) :], excerpts.SCREEN, start, len(whole)
    )
    title = f"The report of {project['name']}"
    # A later part may begin inside a list or a block of code, so it is shown as its source.
    is_source = visit.text("start") is not None
    html = (await markup.of_each(markup.markdown, [] if is_source else [text.text])).get(text.text)
    return visit.page("text", section="work", title=title, back="/work", text=text, markdown=html)
