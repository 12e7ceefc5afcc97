"""The names of what an agent can do, and its `tools` allow-list."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

SEND = "messages.send"
RECEIVE = "messages.receive"
AGENTS = "agents.list"
BOUNDARY = "signals.boundary"
SIGNAL = "signals.record"
WAIT = "coordination.wait_for_signal"
SUBMIT = "completion.submit"
SENTINELS = "sentinels"  # A namespace: each kind is a tool, such as sentinels.file.
TIMERS = "timers.set"
TASK = "tasks.give"
DONE = "tasks.done"


def allows(patterns: Iterable[str], tool: str) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)
