"""A stall as `status` lists it, in one sentence for a person."""

from meshpost.records import Json
from meshpost.units import show_duration

MAX_SHOWN = 5  # Where there is room for only a few. `doctor` has the rest.


def sentence(stall: Json) -> str:
    since = f"For {show_duration(stall['seconds'])}" if stall["seconds"] else "As of now"
    reason = f": {stall['reason'].rstrip('.')}." if stall["reason"] else ". No reason is known."
    return f"{since}, {stall['what']}{reason}"
