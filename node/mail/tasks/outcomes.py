"""When a wait for several tasks is over."""

from collections.abc import Sequence
from sqlite3 import Connection

from node.mail.tasks import tasks
from node.mail.tasks.lifecycle import BLOCKED, OPEN, STALLED, WAITING
from node.mail.tasks.tasks import Task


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
