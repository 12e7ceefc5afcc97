"""Which tools an agent is offered, and under which names. No I/O."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from meshpost.records import Json
from node.agents.tools import arguments
from scheduler.config import tools

# Providers take 64 characters of these, and a client puts `mcp__meshpost__` in front.
MAX_NAME = 48
_UNSAFE = re.compile(r"[^A-Za-z0-9_]")

SENTINELS = {
    "file": "PATH",
    "done": "DIR",
    "pid": "PID",
    "log": "PATH REGEX",
    "tmux": "PANE REGEX",
    "git": "REPO [REF]",
    "http": "URL",
    "cmd": "WORD... (until it exits 0)",
    "idle": "AGENT",
}
TIMERS = {"at": "30m|14:00", "every": "1h|CRON"}
_UPKEEP = {"list": "(with open tasks)", "cancel": "ID"}

# Each tool's arguments, and the names in an allow-list of which it needs one.
_OWN: dict[str, tuple[type[arguments.Arguments], Sequence[str]]] = {
    "send": (arguments.Send, [tools.SEND]),
    "receive": (arguments.Receive, [tools.RECEIVE]),
    "agents": (arguments.Agents, [tools.AGENTS]),
    "task": (arguments.Task, [tools.TASK]),
    "done": (arguments.Done, [tools.DONE]),
    "watch": (arguments.Watch, [tools.TIMERS, *(f"{tools.SENTINELS}.{k}" for k in SENTINELS)]),
    "end_turn": (arguments.EndTurn, [tools.WAIT, tools.SUBMIT]),
}


class Tool(NamedTuple):
    name: str
    description: str
    schema: Json


def own(allowed: Sequence[str]) -> list[Tool]:
    """meshpost's own tools, without whatever the allow-list forbids."""
    return [
        _narrowed(Tool(name, str(model.__doc__), model.offered()), allowed)
        for name, (model, needs) in _OWN.items()
        if any(tools.allows(allowed, each) for each in needs)
    ]


def _narrowed(tool: Tool, allowed: Sequence[str]) -> Tool:
    properties = tool.schema["properties"]
    if tool.name == "watch":
        kinds = {
            kind: usage
            for kind, usage in SENTINELS.items()
            if tools.allows(allowed, f"{tools.SENTINELS}.{kind}")
        }
        kinds |= (TIMERS if tools.allows(allowed, tools.TIMERS) else {}) | _UPKEEP
        properties["kind"]["enum"] = list(kinds)
        properties["args"]["description"] = "; ".join(map(" ".join, kinds.items()))
    elif tool.name == "end_turn" and not tools.allows(allowed, tools.SUBMIT):
        del properties["report"]
    elif tool.name == "end_turn" and not tools.allows(allowed, tools.WAIT):
        tool.schema["required"] = ["report"]
    return tool


def safe_names(dotted: Iterable[str]) -> dict[str, str]:
    """Toolpack tools, by a name that every client accepts: `claims.take` is `claims_take`."""
    named: dict[str, str] = {}
    for name in sorted(dotted):
        safe = _UNSAFE.sub("_", name)
        if not re.match(r"[A-Za-z_]", safe):
            safe = f"_{safe}"
        if len(safe) > MAX_NAME or safe in named or safe in _OWN:
            mark = hashlib.blake2b(name.encode(), digest_size=4).hexdigest()
            safe = f"{safe[: MAX_NAME - len(mark) - 1]}_{mark}"
        named[safe] = name
    return named
