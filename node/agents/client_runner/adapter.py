"""What the clients' adapters share: their shape, the records of a run, and meshpost's settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from node.agents.connect import settings
from node.agents.connect.settings import Identity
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


class RunInput(NamedTuple):
    prompt: str
    session: str | None
    args: list[str]  # The operator's own.
    scratch: Path  # A private folder, which is removed after the run.


class CommandLine(NamedTuple):
    args: list[str]
    stdin: str
    env: Mapping[str, str] = {}


@dataclass
class RunProgress:
    session: str | None = None
    answer: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    finished: bool = False
    error: str | None = None
    notes: list[str] = field(default_factory=list)  # Steps that the history does not have yet.


class Adapter(NamedTuple):
    title: str
    start: Callable[[RunInput], CommandLine]
    read: Callable[[Event, RunProgress], None]
    # Patterns in the client's error, or the end of its stderr.
    session_is_gone: str
    not_logged_in: str
    how_to_log_in: str
    # Whether it counts tokens from the start of the conversation, not of the run.
    counts_whole_conversation: bool = False


def mcp_entry() -> Json:
    return settings.mcp_server(Identity())


def tool_hooks(client: str) -> Json:
    """Only the tool boundary: the scheduler knows who is busy, and starts the next turn itself."""
    moments, table = DIALECTS[client].moments, settings.hooks(client, Identity())
    return {event: groups for event, groups in table.items() if moments[event] == TOOL}
