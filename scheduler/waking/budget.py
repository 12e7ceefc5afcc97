"""How much one activation is given, in bytes, by the kind of its runner. No I/O."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from envelope.message import utf8_size
from meshpost.units import KIB
from scheduler.config import tools
from scheduler.config.spec import AgentSpec
from scheduler.state.signals import Signal
from scheduler.waking import nudges

COMMAND_BATCH = 512 * KIB
CLIENT_PROMPT = 512 * KIB  # About 130,000 tokens, and half of the characters that Codex takes.
BYTES_PER_TOKEN = 4  # As loose as the model loop's own check, so that all that may fit is tried.
FRAME = 3 * KIB  # The node's own words in a prompt, with its longest list of colleagues.
HEADING = 300  # One signal's heading and fence.
LEAST = 2 * KIB  # Announcing a shorter text would save nothing.
_READS_FILES = ("files.read", "shell.run")  # The tools of a model in a container.


class Budget(NamedTuple):
    batch: int  # For signals that go together. As much again is for those that were interrupted.
    # For all the texts in one prompt: one that passes it is only announced. None if none may be.
    whole: int | None


def of(spec: AgentSpec, task: str | None) -> Budget:
    if spec.max_input_bytes:
        most = spec.max_input_bytes
    elif spec.model:
        most = spec.model.context_tokens * BYTES_PER_TOKEN
    elif spec.client:
        most = CLIENT_PROMPT
    else:
        return Budget(COMMAND_BATCH, None)
    room = max(most - FRAME - utf8_size(spec.prompt) - utf8_size(task or ""), LEAST)
    can_announce = spec.input != "body" and (reads_files(spec) or receives(spec))
    return Budget(room // 2, room if can_announce else None)


def reads_files(spec: AgentSpec) -> bool:
    if spec.model is None:
        return True
    return bool(spec.docker) and any(tools.allows(spec.tools, each) for each in _READS_FILES)


def receives(spec: AgentSpec) -> bool:
    """Whether it has the tool `receive`, which gives a long text in parts."""
    return bool(spec.model or spec.client) and tools.allows(spec.tools, tools.RECEIVE)


def batch(waiting: Iterable[Signal], budget: Budget, most: int) -> list[Signal]:
    """The first of these that go together. A nudge aside, the very first goes whatever its size."""
    taken: list[Signal] = []
    used = 0
    for each in waiting:
        if each.alone:
            return taken or [each]
        size = 0 if each.kind in nudges.KINDS else each.size + HEADING
        if used and used + size > budget.batch:
            break
        taken.append(each)
        used += size
        if len(taken) == most:
            break
    return taken


def to_show(
    interrupted: Iterable[Signal], budget: Budget, size_of: Callable[[Signal], int]
) -> list[Signal]:
    """Those that the next activation has room to be shown."""
    shown: list[Signal] = []
    used = 0
    for each in interrupted:
        size = size_of(each) + HEADING
        if used + size <= budget.batch or (not shown and budget.whole is None):
            shown.append(each)
            used += size
    return shown
