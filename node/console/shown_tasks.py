"""Tasks as the pages show them: their records, their plans and their results."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from markupsafe import Markup

from envelope.files import attachments
from node.api.progress import Progress
from node.api.task_records import TaskRecord, given_record, taken_record
from node.console import excerpts, file_kinds, markup, plan_picture, shown_files, shown_mail
from node.console.excerpts import Excerpt
from node.console.plan_picture import Picture
from node.console.shown_files import FileList, ShownFile
from node.console.visit import Visit
from node.mail import listings
from node.mail.tasks import browsing, lifecycle, tasks, wording
from node.mail.tasks.queue import TaskQueue
from node.mail.tasks.repo.stores import PATCH
from node.mail.tasks.runs import Run
from node.mail.tasks.tasks import Task

_PATCHES = (PATCH, ".patch", ".diff")  # The ends of their names, the best first.


class ShownTask(NamedTuple):
    number: int
    record: TaskRecord


class Plan(NamedTuple):
    picture: Picture
    records: dict[int, TaskRecord]  # Of each task that has a box of its own.
    is_whole: bool


class Result(NamedTuple):
    """From the notice that told of a task's state."""

    number: int
    details: str
    report: Excerpt  # For a stall, the end of the log.
    markdown: Markup | None
    files: FileList | None
    patch: ShownFile | None


def given(visit: Visit, task: Task) -> ShownTask:
    record = given_record(visit.call, visit.part(Progress), visit.part(TaskQueue), task)
    return ShownTask(task.message, record)


def taken(visit: Visit, run: Run) -> ShownTask:
    return ShownTask(run.message, taken_record(visit.call, visit.part(Progress), run))


def plans(visit: Visit, numbers: Iterable[int], focus: int = 0) -> Iterator[Plan]:
    """Those that these tasks are part of, each once."""
    seen: set[int] = set()
    for number in numbers:
        if number not in seen and (plan := browsing.plan_of(visit.db, number)).order:
            seen.update(plan.states)
            picture = plan_picture.draw(plan.states, plan.order, focus)
            own = (tasks.get(visit.db, box.tasks[0]) for box in picture.boxes if not box.tasks[1:])
            yield Plan(picture, dict(given(visit, each) for each in own if each), plan.is_whole)


async def result(visit: Visit, notice: int, state: str) -> Result:
    body = shown_mail.excerpt(visit.db, notice, "body", excerpts.SCREEN)
    details, _, text = body.text.partition("\n\n")
    is_report = state in (lifecycle.DONE, lifecycle.BLOCKED)
    html = await markup.of_each(markup.markdown, [text] if is_report else [])
    patch = await _patch(visit, notice)
    files = await shown_files.beside(visit, notice, shown_apart=patch)
    report = body._replace(text=text)
    return Result(notice, wording.without_advice(details), report, html.get(text), files, patch)


async def _patch(visit: Visit, notice: int) -> ShownFile | None:
    files = attachments(listings.manifest(visit.db, notice))
    found = (at for end in _PATCHES for at, file in enumerate(files) if file.name.endswith(end))
    if (at := next(found, None)) is None:
        return None
    [row] = shown_files.some(visit, notice, files, at, 1).rows
    patch = await shown_files.opened(visit.parts.mail.blobs, files[at], row, excerpts.SCREEN)
    return patch if patch.kind == file_kinds.DIFF else None
