"""Which tools an agent is offered, and under which names. No I/O."""

import hashlib
import re
from collections.abc import Iterable, Sequence
from importlib import import_module
from pkgutil import iter_modules
from typing import NamedTuple

from meshpost.records import Json
from node.agents.tools import builtin
from node.agents.tools.declaring import BUILTIN, RemoteTool
from scheduler.config import tools

# Providers take 64 characters of these, and a client puts `mcp__meshpost__` in front.
MAX_NAME = 48
_UNSAFE = re.compile(r"[^A-Za-z0-9_]")

# The order of the list. Any other tool follows these, by name.
_ORDER = ("send", "receive", "agents", "task", "done", "watch", "end_turn", "thread", "run", "jobs")

for module in iter_modules(builtin.__path__):
    import_module(f"{builtin.__name__}.{module.name}")


class Tool(NamedTuple):
    name: str
    description: str
    schema: Json


def own(allowed: Sequence[str]) -> list[Tool]:
    """meshpost's own tools, without whatever the allow-list forbids."""
    offered = []
    for name in dict.fromkeys([*_ORDER, *sorted(BUILTIN)]):
        tool, permissions = BUILTIN[name]
        is_granted = issubclass(tool, RemoteTool) and tool.grant in allowed
        if is_granted or any(tools.allows(allowed, each) for each in permissions):
            tool.narrow(schema := tool.offered(), allowed)
            if is_granted:
                schema["properties"]["on"] = {"type": "string", "description": "Another node"}
            offered.append(Tool(name, str(tool.__doc__), schema))
    return offered


def safe_names(dotted: Iterable[str]) -> dict[str, str]:
    """Toolpack tools, by a name that every client accepts: `claims.take` is `claims_take`."""
    named: dict[str, str] = {}
    for name in sorted(dotted):
        safe = _UNSAFE.sub("_", name)
        if not re.match(r"[A-Za-z_]", safe):
            safe = f"_{safe}"
        if len(safe) > MAX_NAME or safe in named or safe in BUILTIN:
            mark = hashlib.blake2b(name.encode(), digest_size=4).hexdigest()
            safe = f"{safe[: MAX_NAME - len(mark) - 1]}_{mark}"
        named[safe] = name
    return named
