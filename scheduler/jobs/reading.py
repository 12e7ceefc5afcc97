"""Reading a job's log by whole lines, while its shim may be writing it."""

from pathlib import Path
from typing import NamedTuple

import trio

from meshpost.units import KIB, show_size
from scheduler import plain_text
from scheduler.shim.files import LOG
from scheduler.shim.logs import read_job_log

CHUNK = 256 * KIB
TAIL_LINES, TAIL_BYTES = 30, 4 * KIB
_TRIES, _PAUSE = 200, 0.005


class Page(NamedTuple):
    text: str
    unfinished: str  # A last line that may yet grow or be redrawn, and comes again.
    next: int


async def page(folder: Path, limit: int, after: int, is_over: bool, most: int = CHUNK) -> Page:
    """From the place `after`; if that is negative, from so many bytes before the end."""
    data, start = await _read(folder, limit, after, most)
    end = data.rfind(b"\n") + 1
    # A line that runs into the gap, or fills a whole chunk, is given in parts.
    is_cut = len(data) == most or start + len(data) == limit // 2
    if (is_cut and not end) or (is_over and not is_cut):
        end = len(data)
    gap = f"\n[meshpost: {show_size(start - after)} left out]\n" if 0 <= after < start else ""
    unfinished = "" if is_cut else _text(data[end:])
    return Page(gap + _text(data[:end]), unfinished, start + end)


async def tail(folder: Path, limit: int) -> str:
    data, start = await _read(folder, limit, -TAIL_BYTES, TAIL_BYTES)
    lines = _text(data).rstrip().split("\n")
    if start and len(lines) > 1:
        del lines[0]  # Only its end was read.
    return "\n".join(map(str.rstrip, lines[-TAIL_LINES:]))


async def _read(folder: Path, limit: int, start: int, most: int) -> tuple[bytes, int]:
    for _ in range(_TRIES):
        try:
            return read_job_log(str(folder / LOG), limit, start, most)
        except BlockingIOError:
            await trio.sleep(_PAUSE)
        except OSError:  # It has not started, or its folder has gone.
            break
    return b"", max(start, 0)


def _text(data: bytes) -> str:
    return plain_text.without_colours(data.decode(errors="replace")).replace("\0", "")
