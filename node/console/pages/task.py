"""One task: what was asked, what came of it, its plan, and what can be done about it."""

from starlette.responses import Response

from meshpost.errors import NotFound
from node.api.task_records import notice_of
from node.console import excerpts, markup, shown_files, shown_mail, shown_tasks
from node.console.visit import PAGE, Visit
from node.mail import messages
from node.mail.context import MailContext
from node.mail.tasks import attempts, contract, giving, lifecycle, runs, tasks
from node.store import events


async def one(visit: Visit) -> Response:
    """By the number of its message, or of any attempt's: a peer chooses its tasks' ids."""
    db, number = visit.db, visit.number("task")
    attempt = attempts.get(db, number)
    if task := tasks.get(db, attempt.task if attempt else number):
        (number, record), notice = shown_tasks.given(visit, task), task.notice
        numbers = {number, *(each.message for each in attempts.of(db, task))}
    elif run := runs.get(db, number):
        own = [each for each in runs.of_task(db, run.task) if each.giver == run.giver]
        number, numbers = own[0].message, {each.message for each in own}
        record, told = shown_tasks.taken(visit, own[-1]).record, notice_of(db, own[-1])
        notice = next((n for _, n in messages.with_ids(db, [told.id])), None) if told else None
    else:
        raise NotFound("There is no such task. It may have been pruned.")
    # All that is read comes before the first wait, so that the page shows one moment.
    story = sorted(each for about in numbers for each in events.about_message(db, about))
    plan = next(shown_tasks.plans(visit, [number], number), None)
    body, state = shown_mail.excerpt(db, number, "body", excerpts.SCREEN), record["state"]
    body = body._replace(text=body.text.rpartition(contract.MARKER)[0] or body.text)
    return visit.page(
        "task",
        number=number,
        task=record,
        trace=story[-PAGE:],
        plan=plan,
        body=body,
        result=notice and await shown_tasks.result(visit, notice, state),
        markdown=(await markup.of_each(markup.markdown, [body.text]))[body.text],
        files=await shown_files.beside(visit, number),
        can_resume=task and giving.can_resume(db, visit.part(MailContext), task),
        can_retry=task and state != lifecycle.DONE,
        can_cancel=task and state in (*lifecycle.UNFINISHED, lifecycle.BLOCKED),
    )
