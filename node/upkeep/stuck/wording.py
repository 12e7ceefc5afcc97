"""A stall as `status` lists it, and what else needs the operator, in words for a person."""

from collections.abc import Mapping

from meshpost.records import Json
from meshpost.text import counted
from meshpost.units import show_duration

MAX_SHOWN = 5  # Where there is room for only a few. `doctor` has the rest.
NEEDS = {  # The kinds that `attention` gives, the most pressing first.
    "held": "held message",
    "task": "stalled or blocked task",
    "agent": "failed agent",
    "job": "failed job",
    "budget": "spent budget",
    "project": "submitted project",
    "stuck": "stuck thing",
    "unread": "unread message",
}


def sentence(stall: Json) -> str:
    since = f"For {show_duration(stall['seconds'])}" if stall["seconds"] else "As of now"
    reason = f": {stall['reason'].rstrip('.')}." if stall["reason"] else ". No reason is known."
    return f"{since}, {stall['what']}{reason}"


def needs_counted(kind: str, total: int) -> str:
    return counted(total, NEEDS.get(kind, kind))


def needs_listed(totals: Mapping[str, int]) -> str:
    """Such as "1 held message, 2 failed agents"."""
    return ", ".join(needs_counted(kind, total) for kind, total in totals.items() if total)


def tasks_in_trouble(counts: Mapping[str, int]) -> str:
    """Such as "2 tasks are stalled or blocked". Empty if none is."""
    states = [state for state in ("stalled", "blocked") if counts.get(state)]
    total = sum(counts[state] for state in states)
    verb = "is" if total == 1 else "are"
    return f"{counted(total, 'task')} {verb} {' or '.join(states)}" if total else ""
