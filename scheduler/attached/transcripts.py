"""What a client's own record of a session shows, where its hooks are silent.

No client promises this format. So it only ever settles sooner what a later hook, or the lapse of
`busy`, would settle anyway, and a line that is not understood is passed over.
"""

import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from meshpost.units import KIB, MIB

FAILED, INTERRUPTED = "failed", "interrupted"
LAST_LINES = 64 * KIB  # Enough to see how a turn ended.
RECENT = 2 * MIB  # As far back as mail is looked for.

_HEADING = re.compile(rb"## \w+ ([0-9A-Z]{26}) from ")


class Evidence(NamedTuple):
    present: frozenset[str] | None = None  # The ids of the mail in it. None if there is no record.
    answered: frozenset[str] = frozenset()  # Those that a request to the model held, with success.
    ending: str | None = None  # If the last turn ended, and ran no hook for it.
    ended_at: float = 0


def read(path: str) -> Evidence:
    text = _end_of(Path(path), RECENT)
    return Evidence() if text is None else judge(text)


def ending_since(since: float, path: str, pid: int) -> str | None:
    """How the turn that ran at that time has ended, if it has."""
    last = judge(_end_of(Path(path), LAST_LINES) or b"")
    if last.ending and last.ended_at >= since:
        return last.ending
    # An early Esc leaves nothing in Claude Code's transcript, but it keeps a status nearby.
    with suppress(IndexError, ValueError, RecursionError):
        status = _end_of(Path(path).parents[2] / "sessions" / f"{pid}.json", LAST_LINES)
        match json.loads(status or b""):
            case {"status": "idle" | "shell", "statusUpdatedAt": int(at)} if at / 1000 > since:
                return INTERRUPTED
    return None


def _end_of(path: Path, most: int) -> bytes | None:
    with suppress(OSError, ValueError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # It may be a pipe.
        try:
            if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                return os.pread(descriptor, most, max(status.st_size - most, 0))
        finally:
            os.close(descriptor)
    return None


def judge(text: bytes) -> Evidence:
    """One response may call several tools, so only a response that is new can have seen mail."""
    present, awaiting, answered = set[str](), set[str](), set[str]()
    responses = set[object]()
    ending, ended_at, counted = None, 0.0, 0
    for line, entry in _entries(text):
        response: object = None
        match entry:
            case {"isSidechain": True}:
                continue
            case {"isApiErrorMessage": True} | {"payload": {"type": "task_complete"}}:
                ending, ended_at = FAILED, _time(entry)
            case {"payload": {"type": "turn_aborted"}}:
                ending, ended_at = INTERRUPTED, _time(entry)
            case {"type": "user"} if b'"text":"[Request interrupted by user' in line:
                ending, ended_at = INTERRUPTED, _time(entry)
            case {"type": "system", "preventContinuation": True}:  # A hook blocked the prompt.
                ending, ended_at = FAILED, _time(entry)
            case {"type": "assistant", "message": {"model": "<synthetic>"}}:
                pass
            case {"type": "assistant", "message": {"id": str(response)}}:
                pass
            case {"payload": {"type": "token_count"}}:  # Codex writes one after each response.
                counted += 1
            case {"payload": {"type": "function_call" | "custom_tool_call"}}:
                response = counted
            case {"type": "response_item", "payload": {"role": "assistant"}}:
                response = counted
            case _:
                ids = {each.decode() for each in _HEADING.findall(line)}
                present |= ids
                awaiting |= ids
                ending = None if ids else ending
                answered -= ids  # A long message has its heading on each part.
        if response is not None and response not in responses:
            responses.add(response)
            answered |= awaiting
            ending = None
        elif ending:  # Claude Code leaves the mail of such a turn out of its later requests.
            awaiting.clear()
    return Evidence(frozenset(present), frozenset(answered), ending, ended_at)


def _entries(text: bytes) -> Iterator[tuple[bytes, Any]]:
    for line in text.splitlines():
        try:
            yield line, json.loads(line)
        except (ValueError, RecursionError):
            yield line, None  # Gemini CLI may write one document over many lines.


def _time(entry: Any) -> float:
    with suppress(LookupError, TypeError, ValueError):
        return datetime.fromisoformat(entry["timestamp"]).timestamp()
    return 0
