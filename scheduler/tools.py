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


def allows(patterns: Iterable[str], tool: str) -> bool:
    return any(fnmatchcase(tool, pattern) for pattern in patterns)
