"""A stall as `status` lists it, in one sentence for a person."""

from collections.abc import Mapping

from meshpost.records import Json
from meshpost.text import counted
from meshpost.units import show_duration

MAX_SHOWN = 5  # Where there is room for only a few. `doctor` has the rest.


def sentence(stall: Json) -> str:
    since = f"For {show_duration(stall['seconds'])}" if stall["seconds"] else "As of now"
    reason = f": {stall['reason'].rstrip('.')}." if stall["reason"] else ". No reason is known."
    return f"{since}, {stall['what']}{reason}"


def tasks_in_trouble(counts: Mapping[str, int]) -> str:
    """Such as "2 tasks are stalled or blocked". Empty if none is."""
    states = [state for state in ("stalled", "blocked") if counts.get(state)]
    total = sum(counts[state] for state in states)
    verb = "is" if total == 1 else "are"
    return f"{counted(total, 'task')} {verb} {' or '.join(states)}" if total else ""
