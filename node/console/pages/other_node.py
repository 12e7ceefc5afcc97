"""A message, an activation, a job or a report of a node that this one administers."""

from typing import Any

from starlette.responses import Response

from meshpost.errors import NotFound
from meshpost.text import quoted
from node.console import excerpts
from node.console.excerpts import SCREEN, Excerpt
from node.console.visit import Visit
from scheduler.jobs import notices

MAX_FILES = 1_000  # That are named.


async def message(visit: Visit) -> Response:
    starts = {"after": visit.number("start"), "dataAfter": visit.number("data")}
    found = _said(visit, "held", "attention.message", number=visit.number("message"), **starts)
    if isinstance(found, Response):
        return found
    return visit.page(
        "other_message",
        on=visit.values["node"],
        number=visit.number("message"),
        message=found,
        body=_excerpt(found["body"]),
        data=_excerpt(found["data"]) if "data" in found else None,
        files=found["files"][:MAX_FILES],
    )


async def activation(visit: Visit) -> Response:
    start = visit.number("start") if visit.text("start") else None
    run = _said(visit, "activity", "activity.show", id=visit.values["activation"], after=start)
    if isinstance(run, Response):
        return run
    shown = {"run": run, "log": _excerpt(run["log"]), "is_paged": start is not None}
    return visit.page("other_activation", on=visit.values["node"], **shown)


async def job(visit: Visit) -> Response:
    """With the end of its output; or with `start`, a part of it from there."""
    start = visit.number("start", -SCREEN)
    found = _said(visit, "work", "jobs.logs", id=visit.values["job"], after=start)
    if isinstance(found, Response):
        return found
    unfinished = found["unfinished"][-SCREEN:]
    return visit.page(
        "job",
        on=visit.values["node"],
        job=found["job"],
        command=notices.shown_command(found["job"]["command"]),
        output=found["text"][: 8 * SCREEN] + unfinished,
        is_only_the_end=start < 0 and found["next"] + len(unfinished.encode()) > SCREEN,
        is_paged=start >= 0,
        read_on=found["next"] if found["text"] else None,
    )


async def report(visit: Visit) -> Response:
    project = _said(visit, "held", "project.show", name=visit.values["project"])
    if isinstance(project, Response):
        return project
    whole, start = (project["report"] or "").encode(), visit.number("start")
    text = excerpts.cut(whole[start:], SCREEN, start, len(whole))
    title = f"The report of {visit.values['project']}, on {visit.values['node']}"
    return visit.page("text", section="held", title=title, back="/", text=text)


def _said(visit: Visit, section: str, op: str, **args: Any) -> Any:
    """The node's answer, or else the page that stands in for it."""
    if (node := visit.values["node"]) not in visit.administered:
        raise NotFound(f"This node does not administer {quoted(node)}. See `meshpost peers`.")
    answer = visit.others.said(node, op, **args)
    return answer.result or visit.page("unanswered", section=section, answer=answer)


def _excerpt(part: dict[str, Any]) -> Excerpt:
    return excerpts.cut(part["bytes"][: 2 * SCREEN], SCREEN, part["start"], part["size"])
