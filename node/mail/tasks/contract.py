"""The worker's side of a task: its folder, the contract, a `done` sentinel and a heartbeat."""

import logging
import os
from contextlib import suppress
from typing import Any

from envelope.address import whole_address
from envelope.message import Draft, Message
from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.done_file import DONE, OUT, REPORT
from meshpost.protocol.data import data_from_text, data_to_text
from meshpost.protocol.ids import is_id, new_id
from meshpost.protocol.outside import OUTSIDE
from meshpost.units import MAX_DURATION, MINUTE, show_time
from node.mail.tasks import ways
from node.mail.tasks.repo import checkout
from node.mail.tasks.ways import ASKED, EARLIER_REPORT, Way
from scheduler.runners.workplaces import Workplace
from scheduler.sentinels import registry
from scheduler.sentinels.paths import WatchedPath
from scheduler.sentinels.registry import Sentinel, SentinelSpec
from scheduler.timers import timers
from scheduler.timers.schedule import Schedule

DEFAULT_HEARTBEAT = 30 * MINUTE
SHORTEST_HEARTBEAT = 1
MAX_AFTER = 1_000  # Tasks that one comes after.
MAX_CALLERS_ID = 200  # Characters of an id that an outside caller has chosen.
MARKER = "\n\n-- How to finish this task --\n"

_FILES = "The task's own files are its attachments. They are read-only: copy one to change it.\n"

_CODE = """\
Its code is checked out in {worktree}, on a branch of its own.
Make your changes there. Commit them or not: they go back to the giver, but for ignored files.
"""

log = logging.getLogger(__name__)


def accept(
    tx: Transaction,
    number: int,
    task: Message,
    task_id: str,
    workplace: Workplace,
    way: Way,
    resumed: tuple[Sentinel, Message] | None = None,
    has_code: bool = False,
) -> Message:
    """Returns the task as its worker gets it. The giver chooses no path, and arms nothing else.

    `resumed` is the run that this goes on from, in the same folder, and what that was asked.
    """
    run = new_id()  # Never reused, so that no old DONE can match.
    name = resumed[0].folder if resumed else run
    folder = f"{workplace.shown}/{name}"
    # Before the commit, so that no agent can be told of a folder that is not there.
    _make(place := WatchedPath(folder, workplace.path / name, workplace.path))
    if resumed:
        registry.set_successor(tx, resumed[0].id, run)
        _clear_for_resuming(place, instruction(resumed[1]))

    giver = whole_address(task.sender, task.sender_node)
    terms = SentinelSpec("done", {"dir": folder}, giver, Priority.P2, task.expires_at - tx.now, "/")
    registry.add(tx, run, task.recipient, terms, f"the task {task_id} to be done", {}, number)
    heartbeat = _heartbeat(task)
    beat = Draft(task.recipient, giver, "", Priority.P3)
    timers.add(tx, beat, Schedule(heartbeat), tx.now + heartbeat, number)

    deadline = show_time(task.expires_at)
    contract = ways.instructions(way, run, folder, task.source, deadline)
    contract += _FILES if task.files and way.reads_files else ""
    contract = ways.resumed(way, instruction(resumed[1])) + contract if resumed else contract
    data: dict[str, Any] = {"task": task_id, "run": run, "runDir": folder, "expiresAt": deadline}
    if has_code:
        data["worktree"] = f"{folder}/{checkout.FOLDER}"
        contract = _CODE.format(**data) + contract
    given = data_from_text(task.data)
    data |= _passed_on(given if isinstance(given, dict) else {})
    return task._replace(body=task.body + MARKER + contract, data=data_to_text(data))


def instruction(task: Message) -> str:
    return task.body.rpartition(MARKER)[0] or task.body


def _passed_on(given: dict[str, Any]) -> dict[str, Any]:
    """Only in the form that a node gives them, so that there is sure to be room."""
    after = given.get("after")
    ids = [e for e in after if isinstance(e, str) and is_id(e)] if isinstance(after, list) else []
    terms = {"after": ids[:MAX_AFTER], "resume": bool(given.get("resume"))}
    return {name: value for name, value in terms.items() if value} | callers_ids(given)


def callers_ids(given: dict[str, Any]) -> dict[str, Any]:
    """How an outside caller knows its message and its conversation, if the task is from one."""
    if not isinstance(ids := given.get(OUTSIDE), dict):
        return {}
    return {
        OUTSIDE: {key: str(ids.get(key))[:MAX_CALLERS_ID] for key in ("messageId", "contextId")}
    }


def _heartbeat(task: Message) -> float:
    data = data_from_text(task.data)
    asked = data.get("heartbeat") if isinstance(data, dict) else None
    if isinstance(asked, int | float):
        return min(max(asked, SHORTEST_HEARTBEAT), MAX_DURATION)
    return DEFAULT_HEARTBEAT


def _make(folder: WatchedPath) -> None:
    try:
        folder.path.mkdir(parents=True, exist_ok=True)
        for each in (folder, folder.child(OUT)):
            made = each.open()  # By now a container could have put a link in its place.
            try:
                os.fchmod(made, 0o777)  # For any `docker.user`. The home's mode keeps others out.
                if each is folder:
                    with suppress(FileExistsError):
                        os.mkdir(OUT, dir_fd=made)
            finally:
                os.close(made)
    except OSError as error:  # The worker will find it missing, and can say so.
        log.warning("cannot make the folder of a task: %s", error)


def _clear_for_resuming(folder: WatchedPath, asked: str) -> None:
    """The last DONE and report must not pass for the next."""
    try:
        here = folder.open()
        try:
            with suppress(FileNotFoundError):
                os.unlink(DONE, dir_fd=here)
            with suppress(FileNotFoundError):
                os.rename(REPORT, EARLIER_REPORT, src_dir_fd=here, dst_dir_fd=here)
            with suppress(FileExistsError):
                made = os.open(ASKED, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=here)
                with os.fdopen(made, "w", encoding="utf-8") as file:
                    file.write(asked)
            os.fsync(here)
        finally:
            os.close(here)
    except OSError as error:
        log.warning("cannot prepare the folder of a task that is resumed: %s", error)
