"""The worker's side of a task: its folder, the contract, a `done` sentinel and a heartbeat."""

import logging
import os

from envelope.address import whole_address
from envelope.message import Draft, Message
from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.done_file import OUT
from meshpost.protocol.data import data_from_text, data_to_text
from meshpost.protocol.ids import new_id
from meshpost.units import MAX_DURATION, MINUTE, show_time
from scheduler.runners.workplaces import Workplace
from scheduler.sentinels import registry
from scheduler.sentinels.paths import WatchedPath
from scheduler.sentinels.registry import SentinelSpec
from scheduler.timers import timers
from scheduler.timers.schedule import Schedule

DEFAULT_HEARTBEAT = 30 * MINUTE
SHORTEST_HEARTBEAT = 1
MARKER = "\n\n-- How to finish this task --\n"

_CONTRACT = """\
Its run is {run}, and its folder is {folder}
Write your report to report.md in that folder. Files that you leave in its out/ go back with the
report, as do those that you attach. Then, as your very last step, run:

    meshpost done {run} [--blocked] [--commit SHA] [--notes TEXT] [--attach PATH]

Without that command: write {{"status": "done"}}, or "blocked", as JSON to DONE.tmp in the folder,
and rename it to DONE. Only DONE counts, and it wakes {giver}. The time is up at {deadline}.
"""
_FILES = "The task's own files are its attachments. They are read-only: copy one to change it.\n"

log = logging.getLogger(__name__)


def accept(tx: Transaction, number: int, task: Message, workplace: Workplace) -> Message:
    """Returns the task as its worker gets it. The giver chooses no path, and arms nothing else."""
    run = new_id()  # Never reused, so that no old DONE can match.
    folder = f"{workplace.shown}/{run}"
    # Before the commit, so that no agent can be told of a folder that is not there.
    _make(WatchedPath(folder, workplace.path / run, workplace.path))

    giver = whole_address(task.sender, task.sender_node)
    terms = SentinelSpec("done", {"dir": folder}, giver, Priority.P2, task.expires_at - tx.now, "/")
    registry.add(tx, run, task.recipient, terms, f"the task {task.id} to be done", {}, number)
    heartbeat = _heartbeat(task)
    beat = Draft(task.recipient, giver, "", Priority.P3)
    timers.add(tx, beat, Schedule(heartbeat), tx.now + heartbeat, number)

    deadline = show_time(task.expires_at)
    contract = _CONTRACT.format(run=run, folder=folder, giver=task.source, deadline=deadline)
    contract += _FILES if task.files else ""
    data = data_to_text({"run": run, "runDir": folder, "expiresAt": deadline})
    return task._replace(body=task.body + MARKER + contract, data=data)


def instruction(task: Message) -> str:
    return task.body.rpartition(MARKER)[0] or task.body


def _heartbeat(task: Message) -> float:
    data = data_from_text(task.data)
    asked = data.get("heartbeat") if isinstance(data, dict) else None
    if isinstance(asked, int | float):
        return min(max(asked, SHORTEST_HEARTBEAT), MAX_DURATION)
    return DEFAULT_HEARTBEAT


def _make(folder: WatchedPath) -> None:
    try:
        folder.path.mkdir(parents=True)
        for each in (folder, folder.child(OUT)):
            made = each.open()  # By now a container could have put a link in its place.
            try:
                os.fchmod(made, 0o777)  # For any `docker.user`. The home's mode keeps others out.
                if each is folder:
                    os.mkdir(OUT, dir_fd=made)
            finally:
                os.close(made)
    except OSError as error:  # The worker will find it missing, and can say so.
        log.warning("cannot make the folder of a task: %s", error)
