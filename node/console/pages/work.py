"""Projects, tasks, sentinels and timers."""

from starlette.responses import Response

from node.api.projects import REPORT_IN_LIST
from node.console import excerpts, markup
from node.console.visit import PAGE, Visit
from scheduler.state import projects


async def overview(visit: Visit) -> Response:
    listed = await visit.perform("project.list")
    submitted = [each for each in listed if each["state"] == projects.SUBMITTED][:PAGE]
    return visit.page(
        "work",
        submitted=submitted,
        markdown=await markup.of_each(markup.markdown, (p["report"] or "" for p in submitted)),
        preview=REPORT_IN_LIST,
        projects=listed,
        given=await visit.perform("tasks", after=visit.number("given")),
        taken=await visit.perform("tasks", taken=True, after=visit.number("taken")),
        sentinels=await visit.perform("watch.list", after=visit.number("sentinels")),
        timers=await visit.perform("timers", after=visit.number("timers")),
    )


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
