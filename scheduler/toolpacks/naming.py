"""Which of a project's files can be toolpacks, by their names. No I/O."""

import re
from collections.abc import Iterable
from pathlib import Path

# With one of these names, a pack would be let through by a pattern meant for the node's own tools.
OWN = (
    "agents",
    "completion",
    "coordination",
    "messages",
    "sentinels",
    "signals",
    "tasks",
    "timers",
)

_NAME = re.compile(r"[a-z0-9_][a-z0-9_-]{0,31}")


def faults(paths: Iterable[Path]) -> dict[Path, str | None]:
    """Each file once, with the reason if it cannot be used."""
    found: dict[Path, str | None] = {}
    taken: dict[str, Path] = {}
    for path in dict.fromkeys(paths):
        name, why = path.stem.lower(), None
        if path.suffix.lower() != ".py":
            why = "is not a .py file. List each Python file by its path."
        elif not _NAME.fullmatch(name):
            why = "needs a name of up to 32 characters of a-z 0-9 _ -. Rename it."
        elif name in OWN:
            why = "has a name that the node's own tools use. Rename it."
        elif taken.setdefault(name, path) != path:
            why = f"has the same name as {taken[name]}. Rename one."
        found[path] = why and f"The toolpack {path} {why}"
    return found
