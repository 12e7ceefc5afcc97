"""Giving tasks, and waiting for their ends."""

import re
from collections.abc import Iterable

from meshpost.client import features, mail
from meshpost.client.files import Paths, attaching
from meshpost.client.steps import Duration, Ids, OnWait, Request, Steps, Wait, result, seconds
from meshpost.errors import BadInput, TimedOut
from meshpost.protocol.features import TASK_CONTROL
from meshpost.records import Json, Sent
from meshpost.text import counted
from meshpost.units import MAX_DURATION, show_duration

MOVING = ("waiting", "open")
_STATE_AND_WORKER = r"(?<=\w{26})[ \t]+[a-z]+[ \t]+\S*[@:]\S*"  # As `task` prints them.


def ids_in(given: Ids) -> list[str]:
    """Each text may be a list as it was pasted, or what `task` printed."""
    found: list[str] = []
    is_one = isinstance(given, str) or not isinstance(given, Iterable)
    for each in [given] if is_one else given:  # type: ignore[union-attr]
        text = each.id if isinstance(each, Sent) else each
        if not isinstance(text, str):
            raise BadInput(f"A task is named by its id, not by a {type(text).__name__}.")
        words = re.findall(r"""[^\s,;"'`\[\]\ufeff]+""", re.sub(_STATE_AND_WORKER, "", text))
        if not words:
            raise BadInput("A task's id is empty. Perhaps a variable is not set.")
        found += words
    return list(dict.fromkeys(found))


def new_terms(queue: bool, after: Ids | None, quiet: bool) -> Steps[Json]:
    """A node that is too old would ignore these, and send the task at once."""
    terms = {"queue": queue, "after": None if after is None else ids_in(after), "quiet": quiet}
    if used := {name: value for name, value in terms.items() if value}:
        yield from features.require([TASK_CONTROL], None)
    return used


def give_many(args: Json, bodies: Iterable[str], attach: Paths | None) -> Steps[list[str]]:
    yield from features.require([TASK_CONTROL], None)
    args |= yield from attaching(attach)
    return (yield from mail.send_many(args, bodies, "task.many", "Tasks"))


def control(op: str, /, **args: object) -> Steps[Json]:
    yield from features.require([TASK_CONTROL], None)
    return dict((yield from result(op, **args)))


def wait_for(
    given: Ids, length: Duration | None, on_wait: OnWait | None, then_ack: bool
) -> Steps[list[Json]]:
    # A task outlasts its node, so a node that is down is waited for from the start.
    wait = Wait(MAX_DURATION if length is None else seconds(length), on_wait, reached=True)
    ids = ids_in(given)
    while True:
        now = yield from wait.persist(
            lambda: Request("tasks.wait", {"ids": ids, "wait": wait.turn, "seen": wait.told})
        )
        if now["waitingFor"] and wait.left:
            wait.tell(now["waitingFor"])
            continue
        stories = yield from _stories(now, wait)
        if now["waitingFor"]:
            raise _still_going(stories, now["waitingFor"], wait.length)
        if all(each["state"] == now["states"][each["id"]] for each in stories):
            break
    unread = [notice for each in stories for notice in each["unread"]]
    if then_ack and unread:
        yield from mail.ack_if_possible(unread, on_wait)
    return stories


def _stories(now: Json, wait: Wait) -> Steps[list[Json]]:
    """One at a time, since each may have a report as large as a message."""

    def story(task_id: str) -> Steps[Json]:
        shown = yield from wait.persist(lambda: Request("tasks.show", {"id": task_id}))
        return dict(shown, unread=now["notices"].get(task_id, []))

    stories = []
    for task_id in now["states"]:
        stories.append((yield from story(task_id)))
    return stories


def _still_going(stories: list[Json], why: str, waited: float) -> TimedOut:
    going = [each["id"] for each in stories if each["state"] in MOVING]
    what = f"The task {stories[0]['id']} has not ended in {show_duration(waited)}: {why}. It goes"
    if len(stories) > 1:
        what = f"After {show_duration(waited)}, {len(going):,} of {counted(len(stories), 'task')}"
        what += " had not ended. The work goes"
    error = TimedOut(f"{what} on: wait again with `meshpost tasks wait`, or for the mail.")
    vars(error)["tasks"] = stories
    return error
