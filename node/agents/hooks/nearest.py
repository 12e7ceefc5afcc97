"""Which agent a session is, when its client runs the hooks of several settings files.

A client runs the user's hooks beside a folder's, and in a git worktree Claude Code runs those of
the main checkout too. It starts one MCP server, the nearest, so the nearest hooks count as well.
"""

# ruff: noqa: PTH110, PTH113, PTH120, PTH123
# pathlib takes too long to import for a hook.

import os
from collections.abc import Iterator

from node.agents.hooks.dialects import Json

FOLDER_HOOKS = {
    "claude": ".claude/settings.local.json",
    "codex": ".codex/hooks.json",
    "gemini": ".gemini/settings.json",
}
MAX_SETTINGS = 1024 * 1024  # Bytes that are looked through.


def belongs_to_another(client: str, event: Json, agent: str) -> bool:
    if not isinstance(start := event.get("cwd"), str):
        return False
    # The event's folder follows each `cd`, and the settings do not.
    start = os.environ.get(f"{client.upper()}_PROJECT_DIR") or start
    for folder in [start] if client == "gemini" else _up_to_checkout(start):
        if named := set(_agents_in(f"{folder}/{FOLDER_HOOKS[client]}", client)):
            return agent.lower() not in named
    return False


def _up_to_checkout(start: str) -> list[str]:
    folders = [start]
    while not os.path.exists(f"{folders[-1]}/.git"):
        if (above := os.path.dirname(folders[-1])) == folders[-1]:
            return [start]
        folders.append(above)
    return folders


def _agents_in(path: str, client: str) -> Iterator[str]:
    """As `connect` spells them. A name needs no quoting, in a shell or in JSON."""
    try:
        if not os.path.isfile(path):
            return
        with open(path, "rb") as file:
            text = file.read(MAX_SETTINGS).decode(errors="replace")
    except OSError:
        return
    for rest in text.split(f" hook {client} --as ")[1:]:
        yield rest.partition('"')[0].partition(" ")[0].strip("'\\").lower()
