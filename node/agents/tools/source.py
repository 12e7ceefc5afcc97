"""Who in a client makes a tool call, as far as its request tells. No I/O."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Source(NamedTuple):
    session: str | None = None  # Without it, the node goes by the process.
    is_subagent: bool | None = False  # None if only the client's hooks can tell.
    is_mcp: bool = False  # Then an unknown tool is an error of the protocol, and carries no mail.

    @classmethod
    def of(cls, meta: Mapping[str, Any]) -> "Source":
        """From the `_meta` of an MCP request."""
        if "claudecode/toolUseId" in meta:
            return cls(is_subagent=None, is_mcp=True)
        match meta.get("x-codex-turn-metadata"):
            case {"session_id": str(session), **turn}:
                return cls(session, turn.get("thread_source") == "subagent", is_mcp=True)
        return cls(is_mcp=True)


MAIN_AGENT = Source()
