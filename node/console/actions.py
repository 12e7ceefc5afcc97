"""What each form does. Every change is an operation of the local API, made as the operator."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from mesh.peers import peers
from meshpost.errors import BadInput, MeshpostError, NotFound, Refused
from meshpost.protocol.lifecycle import BOUNCING, State
from meshpost.text import counted, flattened, shortened
from node.api.jobs import NAME_FROM_COMMAND
from node.console import shown_mail
from node.console.visit import Visit, whole_number
from node.mail import listings, mailbox
from node.mail.approval import AT_ONCE
from node.mail.permissions import requests


class Done(NamedTuple):
    said: str
    go: str | None = None  # The page to show next.


Action = Callable[[Visit], Awaitable[Done]]


async def approve(visit: Visit) -> Done:
    return Done(f"Approved {await _decide(visit, 'approve')}.")


async def deny(visit: Visit) -> Done:
    return Done(f"Denied {await _decide(visit, 'deny', reason=visit.text('reason'))}.")


async def accept_node(visit: Visit) -> Done:
    """Approves the open message, and then sets the standing of the node that it came from."""
    if visit.on:
        raise BadInput("That is for this node's own mail. Use `meshpost peers set --on NODE`.")
    peer = peers.by_number(visit.db, shown_mail.one(visit.db, visit.number("message")).origin)
    if peer is None:
        raise BadInput("That message is not from a peer. Change `policy` in node.yaml instead.")
    await _decide(visit, "approve")
    await visit.perform("peers.set", name=peer.name, standing="accept")
    return Done(f"Approved. New mail from {peer.name} is accepted, unless a rule says otherwise.")


async def send(visit: Visit) -> Done:
    body = visit.values.get("body", "").replace("\r\n", "\n")  # A form's line endings.
    given = {name: visit.text(name) for name in ("to", "priority", "replyTo", "key")}
    if not body.strip() or not (given["to"] or given["replyTo"]):
        raise BadInput("A message needs a recipient and some text. Fill in both.")
    sent = await visit.perform("send", body=body, **given)
    if sent["state"] in BOUNCING:
        raise Refused(f"The message was {sent['state']}: {sent['reason']}")
    return Done(f"Sent to {sent['to']}. It is {sent['state']}.", f"/mail/{sent['id']}")


async def mark_read(visit: Visit) -> Done:
    await visit.perform("ack", ids=[visit.need("id"), *visit.values.getlist("id")])
    return Done("Marked as read.")


async def withdraw(visit: Visit) -> Done:
    answer = await visit.perform("cancel", id=visit.need("id"))
    waits = answer["withdrawing"]
    return Done("It will be withdrawn once the other node confirms." if waits else "Withdrawn.")


async def cancel_task(visit: Visit) -> Done:
    waits = (await visit.perform("tasks.cancel", id=visit.need("id")))["waitingFor"]
    await _dealt_with(visit)
    return Done(f"Cancelled. It waits for {waits}." if waits else "Cancelled the task.")


async def retry_task(visit: Visit) -> Done:
    page = _task_page(visit)
    task = await visit.perform("tasks.retry", id=visit.need("id"), to=visit.text("to"))
    await _dealt_with(visit)
    return Done(f"Retried, for {task['worker']}. It is {task['state']}.", page)


async def resume_task(visit: Visit) -> Done:
    page, body = _task_page(visit), visit.values.get("body", "")
    if not body.strip():
        raise BadInput("Resuming a task needs an answer for its worker. Write one.")
    task = await visit.perform("tasks.resume", id=visit.need("id"), body=body.replace("\r\n", "\n"))
    await _dealt_with(visit)
    return Done(f"Resumed, with {task['worker']}. It is {task['state']}.", page)


async def cancel_job(visit: Visit) -> Done:
    has_ended = (await visit.perform("jobs.cancel", id=visit.need("id")))["outcome"]
    return Done("The job has ended." if has_ended else "The job is being ended.")


async def run_job(visit: Visit) -> Done:
    script = visit.need("command").replace("\r\n", "\n")
    given = {name: visit.text(name) for name in ("cwd", "slot", "key")}
    name = visit.text("name") or shortened(flattened(script), NAME_FROM_COMMAND)
    job = await visit.perform("jobs.run", command=["sh", "-c", script], name=name, **given)
    where = f"/on/{quote(visit.on, safe='')}" if visit.on else ""
    return Done(f"The job is {job['state']}.", f"{where}/jobs/{quote(job['id'], safe='')}")


def _task_page(visit: Visit) -> str | None:
    """The first page's forms name none, and stay there."""
    return f"/tasks/{number}" if (number := visit.number("task")) else None


async def _dealt_with(visit: Visit) -> None:
    """A task's notice was on its card, and would otherwise take that card's place."""
    if notice := visit.text("notice"):
        with suppress(MeshpostError):  # It then stays on the page, as unread.
            await visit.perform("ack", ids=[notice])


def _simple_action(operation: str, said: str, *fields: str) -> Action:
    async def act(visit: Visit) -> Done:
        given = {name: visit.need(name) for name in fields}
        await visit.perform(operation, **given)
        return Done(said.format(**given))

    return act


async def _decide(visit: Visit, operation: str, **args: str | None) -> str:
    """Forms name rows, not ids: a peer chooses its ids, and so could reuse one that was shown."""
    count = left = 0
    is_blind = operation == "approve" and not visit.on and visit.number("through")
    for chosen in _batches(visit):
        asked = requests.numbers(visit.db) if is_blind else ()
        numbers = [each for each in chosen if each not in asked]
        left += len(chosen) - len(numbers)
        if ids := await _still_held(visit, numbers):
            try:
                count += (await visit.perform(operation, ids=ids, **args))["count"]
            except MeshpostError as error:
                if not count:
                    raise
                done = f"Decided the oldest {counted(count, 'message')}, and the rest is still held"
                raise type(error)(f"{done}. {error}") from None
    if left:
        return (
            f"{counted(count, 'message')}; open and approve each request to use a tool ({left:,})"
        )
    if not count:
        raise NotFound("That mail is no longer held, so nothing was changed.")
    gone = len(set(visit.values.getlist("message"))) - count
    return counted(count, "message") + (f"; {gone:,} had left the queue" if gone > 0 else "")


async def _still_held(visit: Visit, numbers: list[int]) -> list[str]:
    if not visit.on:
        return [item.id for item in mailbox.items(visit.db, numbers) if item.state == State.HELD]
    found = [await visit.perform("attention.message", number=number) for number in numbers]
    return [each["id"] for each in found if each["state"] == State.HELD]


def _batches(visit: Visit) -> Iterator[list[int]]:
    """The rows that were ticked; or with `through`, all that were held when the page was drawn."""
    through, after = 0 if visit.on else visit.number("through"), 0
    if not through:
        if not (ticked := visit.values.getlist("message")):
            raise BadInput("No message was chosen. Open or tick one.")
        yield list(map(whole_number, ticked))
    while some := [each for each in listings.held(visit.db, after, AT_ONCE) if each <= through]:
        yield some
        after = some[-1]


ACTIONS: dict[str, Action] = {
    "approve": approve,
    "deny": deny,
    "accept-node": accept_node,
    "send": send,
    "mark-read": mark_read,
    "withdraw": withdraw,
    "cancel-task": cancel_task,
    "retry-task": retry_task,
    "resume-task": resume_task,
    "cancel-job": cancel_job,
    "run-job": run_job,
    "set-standing": _simple_action(
        "peers.set", "{name}'s standing is {standing}.", "name", "standing"
    ),
    "stop-agent": _simple_action("agents.stop", "Stopped {name}. Its mail waits.", "name"),
    "start-agent": _simple_action("agents.start", "Started {name}.", "name"),
    "retry-agent": _simple_action("agents.retry", "Trying {name} again.", "name"),
    "approve-project": _simple_action("project.approve", "{name} is completed.", "name"),
    "start-project": _simple_action("project.start", "{name} is running.", "name"),
    "stop-project": _simple_action("project.stop", "{name} is stopped.", "name"),
    "cancel-sentinel": _simple_action("watch.cancel", "Cancelled the sentinel.", "id"),
    "cancel-timer": _simple_action("timers.cancel", "Cancelled the timer.", "id"),
}
