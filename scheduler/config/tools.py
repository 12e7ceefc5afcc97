"""The names of what an agent can do, and its `tools` allow-list."""

from collections.abc import Sequence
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
RUN = "jobs.run"
SHELL, READ, WRITE, EDIT = "shell.run", "files.read", "files.write", "files.edit"  # In a container.
REMOTE_WATCH, REMOTE_RUN = REMOTE = ("remote.watch", "remote.run")  # Only by name, for any agent.
OWN = (SEND, RECEIVE, AGENTS, BOUNDARY, SIGNAL, WAIT, SUBMIT, TIMERS, TASK, DONE, RUN, *REMOTE)
OWN_IN_CONTAINER = (SHELL, READ, WRITE, EDIT)

# With these the node runs a program or reaches the network, as the operator. A client's sandbox
# and permission rules never see that, so for a `client` agent no pattern stands for them.
PAST_THE_CLIENT = tuple(f"{SENTINELS}.{kind}" for kind in ("cmd", "git", "http", "tmux"))
PAST_ANY_LIMIT = (RUN,)  # The same for every confined agent: a job runs on the host.
# What an admin's agent needs for each tool here. `watch cmd` runs a command, as a job does.
REMOTE_GRANTS = {RUN: REMOTE_RUN, f"{SENTINELS}.cmd": REMOTE_RUN} | {
    f"{SENTINELS}.{kind}": REMOTE_WATCH
    for kind in ("file", "log", "pid", "tmux", "git", "http", "idle", "done")
}
DENIED = "Denied: "  # How a runner starts a step of the history, for a call that was not allowed.
_WITHHELD = "!"  # Before a name. Only `withholding` writes it; a file may not.


def allows(patterns: Sequence[str], tool: str) -> bool:
    return _WITHHELD + tool not in patterns and any(fnmatchcase(tool, each) for each in patterns)


def withholding(patterns: Sequence[str], by_name: Sequence[str]) -> list[str]:
    """The allow-list in which no pattern stands for these."""
    unnamed = [each for each in by_name if each not in patterns and allows(patterns, each)]
    return [*patterns, *(_WITHHELD + each for each in unnamed)]


def how_to_name(tool: str) -> str:
    return f'The operator can allow it by its full name, as in `tools: ["*", {tool}]`.'
