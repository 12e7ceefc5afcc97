"""Entries of an agent's `tools` that allow nothing, and so are most likely slips."""

from collections.abc import Iterator

from meshpost.text import did_you_mean, quoted
from scheduler.config import tools
from scheduler.config.spec import Team
from scheduler.sentinels import kinds

MOST = 20  # Warnings for one file.
_KNOWN = (
    *tools.OWN,
    *tools.OWN_IN_CONTAINER,
    *(f"{tools.SENTINELS}.{kind}" for kind in kinds.NAMES),
)
# What a model calls a tool, where that is not the end of its name here.
_CALLED = {
    "agents": tools.AGENTS,
    "done": tools.DONE,
    "end_turn": tools.WAIT,
    "run": tools.RUN,
    "shell": tools.SHELL,
    "task": tools.TASK,
    "watch": f"{tools.SENTINELS}.*",
}


def warnings(team: Team) -> list[str]:
    return list(_slips(team))[:MOST]


def _slips(team: Team) -> Iterator[str]:
    """A toolpack's functions are known only once it has run, so its name is enough."""
    packs = {path.stem.lower() for path in team.toolpacks}
    for agent, spec in team.agents.items():
        for entry in spec.tools:
            namespace, dot, _ = entry.partition(".")
            if not ((dot and namespace in packs) or any(tools.allows([entry], n) for n in _KNOWN)):
                yield f"In {agent}'s tools, {quoted(entry)} allows nothing. {_advice(entry, packs)}"


def _advice(entry: str, packs: set[str]) -> str:
    typed = entry.lower()
    ends = (each for each in _KNOWN if each.endswith(f".{typed}"))
    if meant := f"{typed}.*" if typed in packs else _CALLED.get(typed) or next(ends, None):
        return f"Did you mean {meant!r}?"
    known = [*_KNOWN, *(f"{name}.*" for name in packs)]
    return did_you_mean(entry, known, "The names are like messages.send or PACK.FUNCTION.", 0.7)
