"""Which of the agents with a role gets the next message. No I/O."""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from envelope.status import BUSY, FAILED, IDLE, OFFLINE, AgentStatus

# An agent that its node runs is busy as soon as it has mail. An attached one stays idle until it
# says otherwise, so it is believed until this much is unread.
IDLE_BACKLOG = 20

# How soon an agent can be expected to act. Mail goes only to the best of these that there is.
READY, OWN_NOTICE, AFTER_FAILURE, ON_RETURN, AFTER_OPERATOR, NEVER_ITSELF = range(6)


class Candidate(NamedTuple):
    node: str
    status: AgentStatus  # Its load includes what we have sent since its node last spoke.
    readiness: int
    turn: int  # When we last chose it; 0 if never.


def readiness(status: AgentStatus, is_sender: bool, is_notice: bool) -> int:
    if is_sender and not is_notice:
        return NEVER_ITSELF
    if status.status == OFFLINE:
        return ON_RETURN
    if status.paused or status.status not in (IDLE, BUSY, FAILED):
        return AFTER_OPERATOR
    if status.status == FAILED:
        return AFTER_FAILURE
    return OWN_NOTICE if is_sender else READY


def spread(candidates: Sequence[Candidate], count: int) -> list[Candidate]:
    """One for each of `count` messages. Equals take turns, and the earlier listed goes first."""
    heap = [(_rank(each, 0), each.turn, at, 0) for at, each in enumerate(candidates)]
    heapq.heapify(heap)
    latest, chosen = max(each.turn for each in candidates), []
    for turn in range(latest + 1, latest + 1 + count):
        _, _, at, given = heap[0]
        chosen.append(candidates[at])
        heapq.heapreplace(heap, (_rank(candidates[at], given + 1), turn, at, given + 1))
    return chosen


def _rank(candidate: Candidate, given: int) -> tuple[int, bool, int]:
    status = candidate.status
    load = status.load + given
    is_idle = status.status == IDLE and load < (IDLE_BACKLOG if status.attached else 1)
    # An attached agent is busy with something that is no longer in its mailbox.
    return candidate.readiness, not is_idle, load + (status.attached and status.status != IDLE)
