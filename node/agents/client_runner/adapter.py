"""What the clients' adapters share: their shape, the records of a run, and meshpost's settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from meshpost.text import flattened, shortened
from node.agents.connect import settings
from node.agents.connect.settings import Identity
from node.agents.cost import Cost
from node.agents.hooks.dialects import DIALECTS, TOOL, Json

Event = Mapping[str, Any]

# What the MCP server and the hooks need. Settings name these, and never hold their values.
VARIABLES = (
    "MESHPOST_HOME",
    "MESHPOST_SOCKET",
    "MESHPOST_AGENT",
    "MESHPOST_TOKEN",
    "MESHPOST_ACTIVATION",
)
MAX_SUBJECT = 500  # Characters of a tool call's file or command, in the history.
# The arguments that say what a tool call is about. Of each group, the first that it has is shown.
_SUBJECTS = (
    ("command", "cmd", "pattern", "query", "url", "to", "description", "prompt"),
    ("file_path", "absolute_path", "notebook_path", "dir_path", "path"),
)


class RunInput(NamedTuple):
    prompt: str
    session: str | None
    args: list[str]  # The operator's own.
    scratch: Path  # A private folder, which is removed after the run.
    files: Path | None  # The folder with the files of its mail, which it must be able to read.
    tasks: Path | None  # The folder of its runs, where it may do what it may in its own.


class CommandLine(NamedTuple):
    args: list[str]
    stdin: str
    env: Mapping[str, str] = {}


@dataclass
class RunProgress:
    session: str | None = None
    answer: str = ""
    answer_began: str = ""  # What came before `answer`, and was cut by the limit on output.
    tokens: Cost = field(default_factory=Cost)  # Of this run, perhaps without subagents'.
    totals: Cost | None = None  # The client's own count, over the whole conversation.
    model: str | None = None
    # By id, each request's model and what it is known to have used, until there are totals.
    requests: dict[str, tuple[str, Cost]] = field(default_factory=dict)
    calls: set[str] = field(default_factory=set)  # The ids of those that have been noted.
    model_has_acted: bool = False
    finished: bool = False
    error: str | None = None
    notes: list[str] = field(default_factory=list)  # Steps that the history does not have yet.

    def tokens_used(self, before: Cost | None) -> Cost:
        """So far in this run. `before` is what the totals were at its start, if that is known."""
        if self.totals is None or (before is None and any(self.tokens)):
            return self.tokens
        # Less than this run alone used means that the client began its count again.
        least = self.tokens.plus(before or Cost())
        is_anew = self.totals.input < least.input or self.totals.output < least.output
        return self.totals if is_anew else self.totals.beyond(before or Cost())


class Adapter(NamedTuple):
    title: str
    start: Callable[[RunInput], CommandLine]
    read: Callable[[Event, RunProgress], None]
    # Patterns in the client's error, or the end of its stderr.
    session_is_gone: str
    not_logged_in: str
    how_to_log_in: str
    # For a client whose events lack them: what it denied in a session, since a wall time.
    denials: Callable[[str, float], list[str]] = lambda session, since: []
    # For a client whose events leave some of it out: what a session cost between two wall times.
    recorded: Callable[[str, float, float], Cost] | None = None
    gives_prices: bool = False


def called(tool: str, arguments: object) -> str:
    """A tool call's line in the history, with its file or command."""
    given, words = arguments if isinstance(arguments, dict) else {}, list[str]()
    for names in _SUBJECTS:
        value = next(filter(None, map(given.get, names)), "")
        words += map(str, value) if isinstance(value, list) else [str(value)]
    subject = shortened(flattened(" ".join(words)), MAX_SUBJECT)
    return f"Called {tool}: {subject}" if subject else f"Called {tool}."


def mcp_entry() -> Json:
    return settings.mcp_server(Identity())


def tool_hooks(client: str) -> Json:
    """Only the tool boundary: the scheduler knows who is busy, and starts the next turn itself."""
    moments, table = DIALECTS[client].moments, settings.hooks(client, Identity())
    return {event: groups for event, groups in table.items() if moments[event] == TOOL}
