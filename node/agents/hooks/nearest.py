"""Which agent a session is, when its client runs the hooks of several settings files.

A client runs the user's hooks beside a folder's, and in a git worktree Claude Code runs those of
the main checkout too. It starts one MCP server, the nearest, so the nearest hooks count as well.
"""

import os

from node.agents.hooks import checkout
from node.agents.hooks.dialects import AUTO, Json

FOLDER_HOOKS = {
    "claude": ".claude/settings.local.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}
MAX_SETTINGS = 1024 * 1024  # Bytes that are looked through.


def folder_of(client: str, event: Json) -> str | None:
    if not isinstance(folder := event.get("cwd"), str):
        return None
    # The event's folder follows each `cd`, and the settings do not.
    return os.environ.get(f"{client.upper()}_PROJECT_DIR") or folder


def belongs_to_another(client: str, event: Json, agent: str) -> bool:
    if (start := folder_of(client, event)) is None:
        return False
    for folder in [start] if client == "gemini" else checkout.folders_up(start):
        if named := _agents_in(folder, client):
            return agent.lower() not in named
    if client == "claude" and (main := checkout.repository(start)):
        # The MCP server of `--as` does not reach a worktree, and that of `--auto` follows the hook.
        named = _agents_in(main, client)
        return bool(named) and (AUTO in named) != (agent == AUTO)
    return False


def _agents_in(folder: str, client: str) -> set[str]:
    """As `connect` spells them. A name needs no quoting, in a shell or in JSON."""
    text = checkout.read(f"{folder}/{FOLDER_HOOKS[client]}", MAX_SETTINGS)
    named = {
        rest.partition('"')[0].partition(" ")[0].strip("'\\").lower()
        for rest in text.split(f" hook {client} --as ")[1:]
    }
    return named | {AUTO} if f" hook {client} --auto" in text else named
