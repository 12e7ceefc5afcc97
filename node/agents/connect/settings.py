"""The hook and MCP settings that make a client one of a node's agents."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from node.agents.hooks.dialects import DIALECTS, END, START, STOP, Json
from scheduler.runners.installation import AS_MODULE, this_meshpost

SERVER = "meshpost"
HOOK_TIMEOUT = 10  # Seconds. A hook gives up by itself well before.
END_TIMEOUT = 3  # The most that Codex allows a hook at the end of a session.
WAITER_TIMEOUT = 14 * 86_400  # Claude Code counts it in 31 bits of milliseconds.


class Identity(NamedTuple):
    """Whom a client acts as. In an activation the environment says, so both may be None."""

    agent: str | None = None
    home: str | None = None
    program: Sequence[str] = ()  # This meshpost, if empty.

    def words(self, *command: str) -> list[str]:
        home = ["--home", self.home] if self.home else []
        agent = ["--as", self.agent] if self.agent else []
        return [*(self.program or this_meshpost()), *home, *command, *agent]

    @classmethod
    def of(cls, words: Sequence[str], *command: str) -> "Identity | None":
        """The reverse of `words`. None if they are not that command of some meshpost."""
        size = 4 if tuple(words[1:4]) == AS_MODULE else 1
        if not words or (size == 1 and Path(words[0]).name != "meshpost"):
            return None
        options: dict[str, str | None] = {}
        plain, rest = [], iter(words[size:])
        for word in rest:
            if word in ("--as", "--home"):
                options[word] = next(rest, None)
            elif word not in ("--tmux", "--wait"):
                plain.append(word)
        if plain != list(command):
            return None
        return cls(options.get("--as"), options.get("--home"), tuple(words[:size]))


def hooks(client: str, identity: Identity, *, wake: bool = False, tmux: bool = False) -> Json:
    """The value of `hooks` in the client's settings. `wake` adds Claude Code's waiter."""
    words = identity.words("hook", client)
    table = {}
    for event, moment in DIALECTS[client].moments.items():
        seconds = END_TIMEOUT if moment == END else HOOK_TIMEOUT
        handler = _handler([*words, "--tmux"] if tmux else words, seconds)
        if client == "gemini":
            handler |= {"name": SERVER, "timeout": seconds * 1000}
        handlers = [handler]
        if wake and client == "claude" and moment in (START, STOP):
            handlers.append(_handler([*words, "--wait"], WAITER_TIMEOUT) | {"asyncRewake": True})
        table[event] = [{"hooks": handlers}]
    return table


def mcp_server(identity: Identity) -> Json:
    """The entry `SERVER` among the MCP servers. All three clients read this shape."""
    command, *args = identity.words("mcp")
    return {"command": command, "args": args}


def _handler(words: Sequence[str], timeout: int) -> Json:
    return {"type": "command", "command": shlex.join(words), "timeout": timeout}
