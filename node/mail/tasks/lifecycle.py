"""The states of a task, and the only moves between them."""

from meshpost.protocol.features import TASK_CONTROL

WAITING = "waiting"  # For a worker, or for other tasks.
OPEN = "open"  # On its way to its worker, or with it.
STALLED = "stalled"  # With its worker, and nothing is left that would move it on.
DONE, BLOCKED = "done", "blocked"  # As its worker said.
CANCELLED, EXHAUSTED, KILLED, REFUSED, FAILED = (
    "cancelled",
    "exhausted",
    "killed",
    "refused",
    "failed",
)

UNFINISHED = frozenset({WAITING, OPEN, STALLED})
GIVEN_UP = frozenset({CANCELLED, EXHAUSTED, KILLED, REFUSED, FAILED})  # With no report.

_ENDS = GIVEN_UP | {DONE, BLOCKED}
# `retry` leads to WAITING, and `resume` to OPEN. So does the revoking of a worker's node, which
# takes its unread word back. A report that comes after the time was up still counts.
MOVES: dict[str, frozenset[str]] = {
    WAITING: _ENDS | {OPEN, STALLED},
    OPEN: _ENDS | {WAITING, STALLED},
    STALLED: _ENDS | {WAITING, OPEN},
    BLOCKED: frozenset({WAITING, OPEN, CANCELLED}),
    DONE: frozenset({OPEN}),
    **dict.fromkeys(GIVEN_UP, frozenset({WAITING, OPEN, DONE, BLOCKED})),
}

# The kinds of message about a task. Each is a reply to one of its attempts.
RESULT, STOPPED = "sentinel.matched", "sentinel.killed"
ENDINGS = (RESULT, "sentinel.exhausted", STOPPED)
STALL, STARTED, CANCEL = "task.stalled", "task.started", "task.cancel"
HAS_STOPPED = "Its giver cancelled it."  # As a notice's reason, it says that the work has stopped.
PAUSED = "paused"  # In a stall's data, for an outside caller: its worker only has to be let run.
CONTROL = TASK_CONTROL
