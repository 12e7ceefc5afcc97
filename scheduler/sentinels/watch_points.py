"""The folders and links on the way to a path: a change in any of them changes what it names."""

import os
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import NamedTuple

from scheduler.sentinels.paths import WatchedPath

MAX_LINKS = 40  # Where Linux gives up too.

# What matters at a point, if not one entry of a folder. No entry can have these names.
ITSELF = ""  # Only its own move or removal: what else goes on in /tmp must cost nothing.
CONTENT = "/"  # Anything in it.


class WatchPoint(NamedTuple):
    path: str  # With no link in it.
    interest: str


def watch_points(watched: WatchedPath) -> list[WatchPoint]:
    """From the top down, as far as it exists."""
    ahead = list(reversed(watched.path.parts[1:]))
    confined = len(watched.path.relative_to(watched.root).parts) if watched.root else 0
    here, links, end = "/", 0, []
    steps: list[tuple[WatchPoint, bool]] = []  # And whether it is a link.
    while ahead:
        name = ahead.pop()
        if name == "..":
            here = os.path.dirname(here)  # noqa: PTH120
            continue
        there = f"{here.rstrip('/')}/{name}"
        try:
            mode = os.lstat(there).st_mode
            target = Path(there).readlink() if S_ISLNK(mode) else None
        except OSError:
            mode, target = 0, None
        steps.append((WatchPoint(here, name), target is not None))
        if target and len(ahead) >= confined and links < MAX_LINKS:
            ahead += reversed(target.parts[target.is_absolute() :])
            here, links = "/" if target.is_absolute() else here, links + 1
        elif S_ISDIR(mode) or (S_ISREG(mode) and not ahead):
            here = there
        else:
            break
    else:
        end = [WatchPoint(here, CONTENT)]
    # The last folder's entry counts too: its own removal is not told while a process is in it.
    near = len(steps) - 2
    return [
        point if is_link or index >= near else WatchPoint(point.path, ITSELF)
        for index, (point, is_link) in enumerate(steps)
    ] + end
