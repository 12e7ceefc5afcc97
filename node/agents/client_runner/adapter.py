"""What the clients' adapters share: their shape, their notes, and meshpost's settings."""

from collections.abc import Callable
from typing import NamedTuple

from meshpost.protocol.codec import Fields
from meshpost.text import flattened, shortened
from node.agents.client_runner.dialogue import Dialogue
from node.agents.client_runner.records import CommandLine, Event, RunInput, RunProgress
from node.agents.connect import settings
from node.agents.connect.settings import Identity
from node.agents.cost import Cost
from node.agents.hooks.dialects import DIALECTS, TOOL, Json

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


class Adapter(NamedTuple):
    title: str
    start: Callable[[RunInput], CommandLine]
    read: Callable[[Event, RunProgress], None]  # Raises Malformed for a field of the wrong type.
    # Patterns in the client's error, or the end of its stderr.
    session_is_gone: str
    not_logged_in: str
    how_to_log_in: str
    # For a client whose events lack them: what it denied in a session, since a wall time.
    denials: Callable[[str, float], list[str]] = lambda session, since: []
    # For a client whose events leave some of it out: what a session cost between two wall times.
    recorded: Callable[[str, float, float], Cost] | None = None
    gives_prices: bool = False
    dialogue: type[Dialogue] = Dialogue


def part(whole: Fields, name: str) -> Fields:
    """A map within an event; an empty one if it is absent."""
    return Fields(whole.get(name, dict) or {})


def counts(usage: Fields, names: tuple[str, ...]) -> list[int]:
    return [max(usage.get(name, int) or 0, 0) for name in names]


def called(tool: str, arguments: object) -> str:
    """A tool call's line in the history."""
    subject = subject_of(tool, arguments)
    return f"Called {subject}{'.' * (subject == tool)}"


def subject_of(tool: str, arguments: object) -> str:
    """The tool, with its file or command."""
    given, words = arguments if isinstance(arguments, dict) else {}, list[str]()
    for names in _SUBJECTS:
        value = next(filter(None, map(given.get, names)), "")
        words += map(str, value) if isinstance(value, list) else [str(value)]
    subject = shortened(flattened(" ".join(words)), MAX_SUBJECT)
    return f"{tool}: {subject}" if subject else tool


def mcp_entry() -> Json:
    return settings.mcp_server(Identity())


def tool_hooks(client: str) -> Json:
    """Only the tool boundary: the scheduler knows who is busy, and starts the next turn itself."""
    moments, table = DIALECTS[client].moments, settings.hooks(client, Identity())
    return {event: groups for event, groups in table.items() if moments[event] == TOOL}
