"""The state in which a caller sees its task, from what the node knows of it. No I/O.

A note is for someone outside the mesh. So it quotes a reason only if that was written for a
sender, and never an agent's error, which may have paths or part of a log.
"""

from collections.abc import Sequence
from typing import NamedTuple

from meshpost.protocol.lifecycle import BOUNCING, UNACKED, State
from node.mail.tasks import lifecycle
from node.mail.tasks.tasks import Task

SUBMITTED, WORKING, INPUT_REQUIRED = "submitted", "working", "input-required"
COMPLETED, CANCELED, REJECTED, FAILED = "completed", "canceled", "rejected", "failed"
MOVING = frozenset({SUBMITTED, WORKING})  # It goes on without its caller.
OPEN = MOVING | {INPUT_REQUIRED}  # Any other state is final.

# The kinds of turn: the caller's; the agent's mail, without and with a question; and the report
# with which it is blocked.
REQUEST, REMARK, QUESTION, REPORT = "request", "remark", "question", "report"

_ASK = "The node's operator can see why."
_PAUSED = "The agent is stopped, or over its budget. The task goes on when the agent does."
_ENDS = {
    lifecycle.CANCELLED: (CANCELED, "The node's operator cancelled it."),
    lifecycle.EXHAUSTED: (FAILED, "Its time ran out before the agent had finished."),
    lifecycle.STALLED: (FAILED, f"The agent failed, or left it unfinished. {_ASK}"),
    lifecycle.KILLED: (FAILED, f"It was ended before the agent had finished. {_ASK}"),
    lifecycle.FAILED: (FAILED, f"It did not reach the agent, or the agent failed on it. {_ASK}"),
}
_NEVER_GIVEN = {State.REFUSED.value: REJECTED, State.CANCELLED.value: CANCELED}


class Status(NamedTuple):
    state: str
    note: str | None = None  # The node's own words.
    said: int | None = None  # The agent's message that goes with the state.


class Step(NamedTuple):
    """A turn, and for one of the caller's, how far it has got."""

    message: int
    kind: str
    state: str = State.READ
    reason: str | None = None

    @property
    def is_lost(self) -> bool:
        return self.state in BOUNCING or self.state == State.CANCELLED


def status_of(
    steps: Sequence[Step], task: Task | None, attempt: str | None, is_paused: bool
) -> Status:
    """`task` is None until the first request is let in. `attempt` is the state of its message."""
    if task is None:
        first = steps[0]
        if first.state == State.HELD:
            return Status(SUBMITTED, "It is held until the node's operator approves it.")
        return Status(_NEVER_GIVEN.get(first.state, FAILED), first.reason or "It was withdrawn.")
    if task.state == lifecycle.DONE:
        return Status(COMPLETED, None, task.notice)
    if task.state == lifecycle.REFUSED:
        return Status(REJECTED, task.reason)
    if task.state in _ENDS and not is_paused:
        state, note = _ENDS[task.state]
        # It may have answered by mail, and never said that the task was done.
        is_answer = state == FAILED and steps[-1].kind == REMARK
        return Status(state, note, steps[-1].message if is_answer else None)
    if task.state == lifecycle.BLOCKED:
        return _in_conversation(steps, task.notice)
    if task.state == lifecycle.WAITING or attempt in UNACKED:
        return Status(SUBMITTED, "It is stored, and on its way to the agent.")
    if attempt == State.HELD:
        return Status(SUBMITTED, "It is held until the operator of the agent's node approves it.")
    heard = [each for each in steps if not (each.is_lost or each.state == State.HELD)]
    status = _in_conversation(steps, heard[-1].message if heard[-1].kind == QUESTION else None)
    if is_paused and status.state == WORKING:
        return Status(WORKING if attempt == State.READ else SUBMITTED, _PAUSED)
    return status


def _in_conversation(steps: Sequence[Step], question: int | None) -> Status:
    """The agent has it, and may be waiting for the answer to `question`."""
    last, note = steps[-1], None
    if last.state == State.HELD:
        note = "Your last message is held until an operator approves it."
        return Status(SUBMITTED if question else WORKING, note)
    if last.is_lost:
        note = f"Your last message did not reach the agent: {last.reason or 'it was withdrawn.'}"
    if question:
        return Status(INPUT_REQUIRED, note, question)
    return Status(WORKING, note, last.message if last.kind == REMARK else None)
