"""A job's output and its end, for a person."""

import os
import shutil
import sys

from meshpost.records import Job
from meshpost.units import show_duration
from node.cli.terminal.output import escape, escape_lines, is_terminal, short, write

_ERASE_LINE = "\r\x1b[K"
_NO_WRAP, _WRAP = "\x1b[?7l", "\x1b[?7h"  # A line that wrapped could not be erased.
_VERBS = {
    "matched": "was ended by --fail-on",
    "timeout": "timed out",
    "cancelled": "was cancelled",
    "lost": "was lost",
}


def how_it_ended(job: Job) -> str:
    took = f" after {show_duration(job.seconds)}" if job.seconds else ""
    verb = _VERBS.get(job.state, job.state)
    return f"The job {short(job.id)} {verb}{took}. {job.reason or ''}".rstrip()


class FollowedOutput:
    """On a terminal the unfinished line is redrawn in place. A pipe gets only its last state."""

    def __init__(self) -> None:
        self._redraws = is_terminal(sys.stdout) and os.environ.get("TERM") != "dumb"
        self._is_drawn = False
        self._is_mid_line = False  # A very long line comes in parts.

    def show(self, text: str, unfinished: str) -> None:
        self.erase()
        if text:
            self._is_mid_line = not text.endswith("\n")
            write("\n".join(escape_lines(text)) + "\n" * (not self._is_mid_line))
        if unfinished and self._redraws and not self._is_mid_line:
            line = escape(unfinished.expandtabs())[: shutil.get_terminal_size().columns]
            write(f"{_NO_WRAP}{line}{_WRAP}")
            self._is_drawn = True

    def erase(self) -> None:
        if self._is_drawn:
            self._is_drawn = False
            write(_ERASE_LINE)

    def close(self) -> None:
        if self._is_drawn or self._is_mid_line:
            write("\n")
