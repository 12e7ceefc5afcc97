"""One request's right to go on. It is checked at each step, so that a removal acts at once."""

from collections.abc import Callable, Sequence
from sqlite3 import Connection

from a2a.utils.errors import TaskNotFoundError

from meshpost.protocol.ids import is_id
from node.a2a.errors import OverLimit, Unauthenticated
from node.a2a.limits import MAX_WAITING, Allowance
from node.mail.a2a import callers, records
from node.mail.a2a.callers import Caller
from node.mail.a2a.records import OutsideTask


class Access:
    def __init__(
        self, caller: Caller, allowance: Allowance, exposed: Callable[[], Sequence[str]]
    ) -> None:
        self._caller, self._allowance, self._exposed = caller, allowance, exposed
        self._is_waiting = False

    def __enter__(self) -> None:
        self._allowance.under_way += 1

    def __exit__(self, *_: object) -> None:
        self._allowance.under_way -= 1
        self._allowance.waiting -= self._is_waiting

    def start_waiting(self) -> None:
        """Before anything is stored, so that a refusal leaves no task behind."""
        if self._allowance.waiting >= MAX_WAITING:
            raise OverLimit(
                f"You have {MAX_WAITING} open streams and waiting sends. Close one, or set "
                "returnImmediately."
            )
        self._allowance.waiting += 1
        self._is_waiting = True

    def caller(self, db: Connection, agent: str) -> Caller:
        now = callers.get(db, self._caller.name)
        if now is None or now.token != self._caller.token:
            raise Unauthenticated("Your token has been withdrawn. Ask this node's operator.")
        if agent not in self._exposed():
            raise TaskNotFoundError(f"{agent} is no longer served here.")
        return now

    def task(self, db: Connection, agent: str, task_id: str, cutoff: float) -> OutsideTask:
        """Another's is not told apart from one that never was."""
        name = self.caller(db, agent).name
        task = records.by_id(db, task_id, cutoff) if is_id(task_id) else None
        if task is None or (task.caller, task.agent) != (name, agent):
            raise TaskNotFoundError("You have no such task with this agent, or it is too old.")
        return task
