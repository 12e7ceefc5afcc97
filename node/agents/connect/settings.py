"""The hook and MCP settings that make a client one of a node's agents, and where it keeps them."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from meshpost.home import Home
from node.agents.hooks import shortcut
from node.agents.hooks.dialects import (
    AUTO,
    BEFORE_TOOL,
    DIALECTS,
    END,
    HALT,
    MAIN_AGENT_TOOLS,
    PROMPT,
    START,
    STOP,
    TOOL,
    Json,
)
from node.agents.hooks.nearest import FOLDER_HOOKS
from scheduler.runners.installation import AS_MODULE, this_meshpost

SERVER = "meshpost"
HOOK_TIMEOUT = 10  # Seconds. A hook gives up by itself well before.
END_TIMEOUT = 3  # The most that Codex allows a hook at the end of a session.
WAITER_TIMEOUT = 14 * 86_400  # Claude Code counts it in 31 bits of milliseconds.
# A waiter is spent when it wakes the client, and a turn that is interrupted runs no hook.
WAITER_MOMENTS = (START, PROMPT, STOP, HALT)


class Identity(NamedTuple):
    """Whom a client acts as. In an activation the environment says, so both may be None."""

    agent: str | None = None
    home: str | None = None
    program: Sequence[str] = ()  # This meshpost, if empty.
    role: str | None = None  # With AUTO, of each session.
    within: tuple[str, ...] = ()  # With AUTO, the repositories. Any folder, if empty.

    def words(self, *command: str) -> list[str]:
        home = ["--home", self.home] if self.home else []
        agent = ["--as", self.agent] if self.agent else []
        if self.agent == AUTO:
            role = ["--role", self.role] if self.role and command[0] == "hook" else []
            agent = ["--auto", *role, *(w for each in self.within for w in ("--within", each))]
        return [*(self.program or this_meshpost()), *home, *command, *agent]

    @classmethod
    def of(cls, words: Sequence[str], *command: str) -> "Identity | None":
        """The reverse of `words`. None if they are not that command of some meshpost."""
        size = 4 if tuple(words[1:4]) == AS_MODULE else 1
        if not words or (size == 1 and Path(words[0]).name != "meshpost"):
            return None
        options: dict[str, str | None] = {}
        plain, within, rest = [], [], iter(words[size:])
        for word in rest:
            if word in ("--as", "--home", "--role"):
                options[word] = next(rest, None)
            elif word == "--within":
                within.append(next(rest, ""))
            elif word == "--auto":
                options["--as"] = AUTO
            elif word not in ("--tmux", "--wait"):
                plain.append(word)
        if plain != list(command):
            return None
        agent, home, role = map(options.get, ("--as", "--home", "--role"))
        return cls(agent, home, tuple(words[:size]), role, tuple(within))


def hooks(client: str, identity: Identity, *, wake: bool = False, tmux: bool = False) -> Json:
    """The value of `hooks` in the client's settings. `wake` adds Claude Code's waiter."""
    words = identity.words("hook", client)
    table = {}
    for event, moment in DIALECTS[client].moments.items():
        seconds = END_TIMEOUT if moment == END else HOOK_TIMEOUT
        handler = _handler([*words, "--tmux"] if tmux else words, seconds)
        if moment == TOOL and event != BEFORE_TOOL and identity.home and identity.agent:
            marks = shlex.quote(str(Home(identity.home).quiet))
            handler["command"] = shortcut.before(handler["command"], marks, identity.agent)
        if client == "gemini":
            handler |= {"name": SERVER, "timeout": seconds * 1000}
        handlers = [handler]
        if wake and client == "claude" and moment in WAITER_MOMENTS:
            handlers.append(_handler([*words, "--wait"], WAITER_TIMEOUT) | {"asyncRewake": True})
        only = f"mcp__{SERVER}__({'|'.join(MAIN_AGENT_TOOLS)})" if event == BEFORE_TOOL else None
        table[event] = [{"matcher": only, "hooks": handlers} if only else {"hooks": handlers}]
    return table


def mcp_server(identity: Identity) -> Json:
    """The entry `SERVER` among the MCP servers. All three clients read this shape."""
    command, *args = identity.words("mcp")
    return {"command": command, "args": args}


def _handler(words: Sequence[str], timeout: int) -> Json:
    return {"type": "command", "command": shlex.join(words), "timeout": timeout}


class SettingsPaths(NamedTuple):
    hooks: Path
    servers: Path
    servers_keys: tuple[str, ...] = ("mcpServers",)  # The way down to them in that file.


def settings_paths(client: str, folder: Path | None, for_worktrees: bool = False) -> SettingsPaths:
    """The files of one folder, or with None the user's."""
    if client == "claude":
        if folder and for_worktrees:
            keys = ("projects", str(folder), "mcpServers")
            user = settings_paths(client, None)
            return SettingsPaths(folder / FOLDER_HOOKS[client], user.servers, keys)
        if folder:  # The hooks name paths of this machine, so they go in the unshared file.
            return SettingsPaths(folder / FOLDER_HOOKS[client], folder / ".mcp.json")
        moved = _named_by("CLAUDE_CONFIG_DIR")
        own = moved or Path.home() / ".claude"
        return SettingsPaths(own / "settings.json", (moved or Path.home()) / ".claude.json")
    if client == "codex":
        own = folder / ".codex" if folder else _named_by("CODEX_HOME") or Path.home() / ".codex"
        return SettingsPaths(own / "hooks.json", own / "config.toml", ("mcp_servers",))
    both = (folder or _named_by("GEMINI_CLI_HOME") or Path.home()) / ".gemini" / "settings.json"
    return SettingsPaths(both, both)


def _named_by(variable: str) -> Path | None:
    return Path(value).absolute() if (value := os.environ.get(variable)) else None
