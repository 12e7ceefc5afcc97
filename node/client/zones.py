"""Which time zone a caller means by `9:00`."""

import os
from contextlib import suppress

from envelope.errors import BadInput
from envelope.units import parse_duration


def zone_for(when: str, named: str | None) -> str | None:
    """None leaves it to the node."""
    if named is not None:
        return named
    with suppress(BadInput):
        parse_duration(when)
        return None  # It needs no zone, so an odd TZ must not get it refused.
    # TZ may be Europe/Berlin, :Europe/Berlin, or the path of a zone's file.
    name = os.environ.get("TZ", "").removeprefix(":").rpartition("zoneinfo/")[2]
    return None if name in ("", "/etc/localtime") else name
