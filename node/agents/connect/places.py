"""Where each client keeps its hooks and its MCP servers."""

import os
from pathlib import Path
from typing import NamedTuple


class Places(NamedTuple):
    hooks: Path
    servers: Path
    servers_key: str = "mcpServers"


def places(client: str, folder: Path | None) -> Places:
    """Those of one folder, or with None the user's."""
    if client == "claude":
        if folder:  # The hooks name paths of this machine, so they go in the unshared file.
            return Places(folder / ".claude" / "settings.local.json", folder / ".mcp.json")
        moved = _named_by("CLAUDE_CONFIG_DIR")
        own = moved or Path.home() / ".claude"
        return Places(own / "settings.json", (moved or Path.home()) / ".claude.json")
    if client == "codex":
        own = folder / ".codex" if folder else _named_by("CODEX_HOME") or Path.home() / ".codex"
        return Places(own / "hooks.json", own / "config.toml", "mcp_servers")
    both = (folder or _named_by("GEMINI_CLI_HOME") or Path.home()) / ".gemini" / "settings.json"
    return Places(both, both)


def _named_by(variable: str) -> Path | None:
    return Path(value).absolute() if (value := os.environ.get(variable)) else None
