"""Finishing a task, with or without a node, and listing those that are outstanding."""

import os
import time
from pathlib import Path

from meshpost.client.steps import Request, Steps, items
from meshpost.errors import NodeDown, NotFound
from meshpost.protocol.lifecycle import BOUNCING, State
from meshpost.records import Json
from meshpost.text import quoted
from meshpost.units import show_time


def finish(
    run: str | os.PathLike[str], blocked: bool, fields: Json, report: str | None
) -> Steps[Json]:
    from meshpost.protocol.ids import is_id

    if not isinstance(run, str) or "/" in run:
        return _in_folder(Path(run), blocked, fields, report)
    has_folder = os.path.isdir(run)  # noqa: PTH112 (Path would take "" for ".", and can raise.)
    if has_folder and not is_id(run):
        return _in_folder(Path(run), blocked, fields, report)
    try:
        args = {"run": run, "blocked": blocked, "report": report}
        return dict((yield Request("done", args | fields)))
    except (NodeDown, NotFound) as error:
        if has_folder:
            return _in_folder(Path(run), blocked, fields, report)
        if isinstance(error, NodeDown):
            raise NodeDown(f"{error} (or name the run's folder, which needs no node)") from None
        raise


def what_the_giver_hears(ended: Json) -> str:
    """A sentence on the result of `done`."""
    giver, notice = ended["giver"], ended.get("notice")
    if notice and notice["state"] in BOUNCING:
        return f"{giver} cannot be told: {notice['reason']}"
    if notice and notice["state"] not in (State.DELIVERED, State.READ):
        return f"{giver} is told as soon as the notice arrives: {notice['waitingFor']}."
    return f"{giver} is told."


def outstanding(ended_too: bool) -> Steps[list[Json]]:
    """A task between two agents of one node is both given and taken, and is listed once."""
    given = {task["id"]: task for task in (yield from items("tasks", all=ended_too))}
    taken = {task["id"]: task for task in (yield from items("tasks", taken=True))}
    tasks = (
        {"run": None, "runDir": None, "given": each in given, "taken": each in taken}
        | taken.get(each, {})
        | given.get(each, {})
        for each in given | taken
    )
    return sorted(tasks, key=lambda task: task["createdAt"])


def _in_folder(folder: Path, blocked: bool, fields: Json, report: str | None) -> Json:
    from meshpost.done_file import check_fields, write_done

    check_fields(fields)
    if not os.path.isdir(folder):  # noqa: PTH112
        raise NotFound(f"There is no folder {quoted(str(folder))}. See `meshpost tasks`.")
    folder, status = folder.absolute(), "blocked" if blocked else "done"
    done = {"status": status, **fields, "at": show_time(time.time())}
    write_done(str(folder), lambda: os.open(folder, os.O_RDONLY | os.O_DIRECTORY), done, report)
    return {"run": None, "runDir": str(folder), "status": status, "giver": None, "notice": None}
