"""Finishing a task, with or without a node, and listing those that are outstanding."""

import os
import time

from meshpost.client.files import AnyPath, Paths, attaching
from meshpost.client.steps import Request, Steps, items
from meshpost.errors import BadInput, NodeDown, NotFound
from meshpost.protocol.lifecycle import BOUNCING, State
from meshpost.records import Json
from meshpost.text import quoted, quoted_path
from meshpost.units import show_time

_USE_OUT = "put the files in out/ of the run's folder, and attach nothing"


def finish(
    run: AnyPath, blocked: bool, fields: Json, report: str | None, attach: Paths | None
) -> Steps[Json]:
    from meshpost.protocol.ids import is_id

    args = {"run": run, "blocked": blocked, "report": report} | fields
    if files := (yield from _attaching(attach)):
        return dict((yield Request("done", args | files | {"run": _id_of(run)})))
    if not isinstance(run, str) or "/" in run:
        return _in_folder(run, blocked, fields, report)
    has_folder = os.path.isdir(run)  # noqa: PTH112 (Path would take "" for ".", and can raise.)
    if has_folder and not is_id(run):
        return _in_folder(run, blocked, fields, report)
    try:
        return dict((yield Request("done", args)))
    except (NodeDown, NotFound) as error:
        if has_folder:
            return _in_folder(run, blocked, fields, report)
        if isinstance(error, NodeDown):
            raise NodeDown(f"{error} (or name the run's folder, which needs no node)") from None
        raise


def _attaching(attach: Paths | None) -> Steps[Json]:
    try:
        return (yield from attaching(attach))
    except NodeDown as error:
        raise NodeDown(f"{error} (or {_USE_OUT})") from None


def _id_of(run: AnyPath) -> str:
    """Only the node can attach, and it knows a run by the id that its folder is named after."""
    from pathlib import Path

    from meshpost.protocol.ids import is_id

    if isinstance(run, str) and "/" not in run and not os.path.isdir(run):  # noqa: PTH112
        return run
    if not is_id(name := Path(run).resolve().name):
        raise BadInput(
            f"{quoted_path(str(run))} is not the folder of a task's run. "
            f"Give an id from `meshpost tasks`, or {_USE_OUT}."
        )
    return name


def what_the_giver_hears(ended: Json) -> str:
    """A sentence on the result of `done`."""
    giver, notice = ended["giver"], ended.get("notice")
    if notice is None and "notice" in ended:
        return f"{giver} is told once the node has copied what is in out/, and sent it."
    if notice and notice["state"] in BOUNCING:
        return f"{giver} cannot be told: {notice['reason']}"
    if notice and notice["state"] not in (State.DELIVERED, State.READ):
        return f"{giver} is told as soon as the notice arrives: {notice['waitingFor']}."
    return f"{giver} is told."


def outstanding(ended_too: bool, since: float | None) -> Steps[list[Json]]:
    """A task between two agents of one node is both given and taken, and is listed once."""
    which: Json = {"all": ended_too} if since is None else {"all": True, "since": since}
    given = {task["id"]: task for task in (yield from items("tasks", **which))}
    taken = {task["id"]: task for task in (yield from items("tasks", taken=True, **which))}
    tasks = (
        {"run": None, "runDir": None, "given": each in given, "taken": each in taken}
        | taken.get(each, {})
        | given.get(each, {})
        for each in given | taken
    )
    return sorted(tasks, key=lambda task: task["createdAt"])


def _in_folder(run: AnyPath, blocked: bool, fields: Json, report: str | None) -> Json:
    from pathlib import Path

    from meshpost.done_file import check_fields, write_done

    check_fields(fields)
    folder = Path(run)
    if not os.path.isdir(folder):  # noqa: PTH112
        raise NotFound(f"There is no folder {quoted(str(folder))}. See `meshpost tasks`.")
    folder, status = folder.absolute(), "blocked" if blocked else "done"
    done = {"status": status, **fields, "at": show_time(time.time())}
    write_done(str(folder), lambda: os.open(folder, os.O_RDONLY | os.O_DIRECTORY), done, report)
    return {"run": None, "runDir": str(folder), "status": status, "giver": None, "notice": None}
