"""Notes of the sessions that began or ended while the node was down, for when it starts.

Without them it would take such a session's shell for the operator, until the next hook.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from meshpost.home import Home
from node.agents.hooks import checkout
from node.agents.hooks.dialects import Json

FOLDER = "missed-hooks"  # In the home.
MAX_NOTES = 1_000
MAX_NOTE = 65_536


class Note(NamedTuple):
    opening: Json  # The arguments of `hook.open`.
    pid: int  # The client's.
    started: float
    has_ended: bool


def leave(home: str | None, opening: Json, has_ended: bool) -> None:
    (folder := Home.find(home).path / FOLDER).mkdir(mode=0o700, exist_ok=True)
    path = folder / opening["session"].encode().hex()[-200:]
    is_there = path.exists()
    if is_there and not (has_ended or opening["source"] == "resume"):
        return
    from scheduler.attached import processes  # Slow to import, so once for a session.

    client = processes.above_shells(os.getppid())
    if client and (is_there or len(list(folder.iterdir())) < MAX_NOTES):
        path.write_text(json.dumps(Note(opening, *processes.ProcessId.of(client), has_ended)))


def take(home: Home) -> Iterator[Note]:
    """The oldest first. One that is damaged is passed over."""
    with suppress(OSError):
        for path in sorted((home.path / FOLDER).iterdir(), key=os.path.getmtime):
            text = checkout.read(str(path), MAX_NOTE)
            path.unlink()
            with suppress(ValueError):
                match json.loads(text):
                    case [dict(opening), int(pid), float(started), bool(has_ended)]:
                        yield Note(opening, pid, started, has_ended)
