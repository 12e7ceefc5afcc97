"""When a wait for several tasks is over, and what their results are."""

from collections.abc import Sequence
from contextlib import suppress
from sqlite3 import Connection
from typing import NamedTuple

from envelope import files
from envelope.files import Attachment
from meshpost.errors import BadInput
from node.mail import messages
from node.mail.context import MailContext
from node.mail.tasks import attempts, tasks, wording
from node.mail.tasks.lifecycle import BLOCKED, OPEN, STALLED, WAITING
from node.mail.tasks.tasks import Task
from scheduler.ports import TaskResult, TaskResults

MOST_SHARES = 16  # Of a body, that one report may fill. It bounds what is in memory at once.
_PRUNED = "It has been pruned."


def still_moving(db: Connection, some: Sequence[Task]) -> list[Task]:
    """Those that may yet end without their giver.

    One that comes after a blocked or stalled one of these cannot. To wait for it would keep the
    giver from the very news that it must act on.
    """
    halted, behind = [each for each in some if each.state in (BLOCKED, STALLED)], set()
    for each in halted:  # It grows as it is walked.
        for later in tasks.later(db, each):
            if later.state == WAITING and later.message not in behind:
                behind.add(later.message)
                halted.append(later)
    return [each for each in some if each.state in (WAITING, OPEN) and each.message not in behind]


class OwnTasks(NamedTuple):
    """The scheduler's `GivenTasks`."""

    mail: MailContext
    giver: str
    with_files: bool

    def find(self, db: Connection, typed: str) -> str:
        return tasks.find(db, typed, self.giver).id

    def topics(self, db: Connection, ids: Sequence[str]) -> list[str]:
        return [tasks.topic(each.message) for each in tasks.with_ids(db, ids, self.giver)]

    def moving(self, db: Connection, ids: Sequence[str]) -> list[str]:
        return [each.id for each in still_moving(db, tasks.with_ids(db, ids, self.giver))]

    def results(self, db: Connection, ids: Sequence[str]) -> TaskResults:
        found = {each.id: each for each in tasks.with_ids(db, ids, self.giver)}
        most, together = MOST_SHARES * self.mail.limits.body // len(ids), list[Attachment]()
        results = {each: TaskResult(each, "unknown", "", _PRUNED) for each in ids}
        for task in found.values():
            attempt = attempts.get(db, task.attempt)
            notice = messages.get(db, task.notice) if task.notice else None
            text = notice.body[: most + 1] if notice else _without_notice(db, task)
            worker = attempt.worker if attempt else task.address
            results[task.id] = TaskResult(task.id, task.state, worker, text or _PRUNED)
            its = files.attachments(notice.files) if notice else ()
            together += [each._replace(name=f"{task.id}/{each.name}") for each in its]
        return TaskResults(list(results.values()), *self._attached(together))

    def _attached(self, together: Sequence[Attachment]) -> tuple[str | None, str]:
        limits, size = self.mail.limits, sum(each.size for each in together)
        if not together:
            return None, ""
        if self.with_files and len(together) <= limits.files and size <= limits.files_size:
            with suppress(BadInput):  # A name has become too long.
                files.check_names([each.name for each in together])
                return files.manifest_of(together), "The files of each are under its id."
        return None, "Their files stay with each one's notice: see `meshpost tasks show`."


def _without_notice(db: Connection, task: Task) -> str:
    why = "It comes after one that is blocked or stalled." if task.state == WAITING else task.reason
    return f"{wording.title(messages.get(db, task.message))}\n{why or ''}".rstrip()
