"""The kinds of sentinel. To add one, write a module with a `Probe` called `KIND`, and name it."""

from importlib import import_module
from typing import Any

from meshpost.errors import BadInput
from meshpost.text import did_you_mean, quoted
from scheduler.sentinels.probe import Probe

NAMES = ("file", "done", "pid", "log", "tmux", "git", "http", "cmd", "idle", "tasks")


def named(name: str) -> type[Probe[Any]]:
    """Imported on first use: a node pays only for the libraries of the kinds that it runs."""
    if name not in NAMES:
        advice = did_you_mean(name, NAMES, f"The kinds are {', '.join(NAMES)}.")
        raise BadInput(f"{quoted(name)} is not a kind of sentinel. {advice}")
    kind: type[Probe[Any]] = import_module(f"{__name__}.{name}").KIND
    return kind
