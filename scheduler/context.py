"""The parts that the scheduler's steps work with."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from envelope.ports import Transaction
from scheduler.config.stored import Plan
from scheduler.ports import Launcher, Mailer
from scheduler.state.projects import Plans, Project

# Called when a running project or one of its agents has changed. It must not wait, nor raise.
Hook = Callable[[Transaction, Project, Plan], None]


class Context(NamedTuple):
    mailer: Mailer
    plans: Plans
    launcher: Launcher
    free_disk: Callable[[], int]
    hooks: Sequence[Hook] = ()

    def spare_disk(self) -> int:
        """Bytes that can be written before the node stops taking mail."""
        return self.free_disk() - self.mailer.limits.free_disk
