"""Mail as the text of a tool result, in parts when it is too long for one. No I/O."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from meshpost.records import Json
from scheduler.waking import prompt

# Bytes in a result. Codex drops the middle of one that is over 10,000, for a model that it does
# not know; Claude Code allows more.
PAGE = 8_000
FRAME = 600  # Bytes of a page that are kept for the sentences around its messages.
HEADING = 600  # And for one message's heading and fence, at most.


class Part(NamedTuple):
    """The characters of a message's text from `start` up to `end`."""

    message: Json
    text: str
    start: int
    end: int

    @property
    def id(self) -> str:
        return str(self.message["id"])

    @property
    def rest(self) -> "Part | None":
        return self._replace(start=self.end, end=len(self.text)) if self.goes_on else None

    @property
    def goes_on(self) -> bool:
        return self.end < len(self.text)

    def within(self, room: int) -> "Part":
        """As much of it as fits, and never nothing."""
        ends = range(self.start + 1, min(self.end, self.start + room) + 1)
        fitting = bisect_right(ends, room, key=lambda end: size(self.text[self.start : end]))
        return self._replace(end=min(self.start + max(fitting, 1), self.end))


def whole(message: Json) -> Part:
    text = prompt.text_of(_as_signal(message))
    return Part(message, text, 0, len(text))


def size(text: str) -> int:
    """As JSON, since some clients give the model a result in that form, and measure it so."""
    return len(json.dumps(text, ensure_ascii=False).encode(errors="replace"))


def shown(node: str, parts: Sequence[Part]) -> str:
    """Only the first part can be the middle of a text, and only the last can go on."""
    first, last = parts[0], parts[-1]
    lines = [prompt.fenced(node, [_excerpt(each) for each in parts])]
    if first.start:
        lines.insert(0, f"{first.id} goes on here, from character {first.start + 1:,}.")
    if last.goes_on:
        left = len(last.text) - last.end
        lines.append(f"{last.id} has {left:,} more characters. Call `receive` for the next part.")
    return "\n\n".join(lines)


def conversation(node: str, messages: Sequence[Json], room: int) -> str:
    """The latest that fit, oldest first. Of a long one, only its start."""
    parts: list[Part] = []
    share = room // min(len(messages) + 1, 3)
    for message in reversed(messages):
        part = whole(message).within(share)
        if parts and size(shown(node, [part, *parts])) + FRAME > room:
            break
        parts.insert(0, part)
    lines = [prompt.fenced(node, [_excerpt(each) for each in parts])]
    if earlier := len(messages) - len(parts):
        lines.insert(0, f"Left out: the first {earlier:,} of {len(messages):,}.")
    if cut := [each.id for each in parts if each.goes_on]:
        lines.append(f"Only the start is shown of {', '.join(cut)}.")
    if earlier or cut:
        lines.append(f"`meshpost thread {parts[-1].id}` prints all of it.")
    return "\n\n".join(lines)


def _excerpt(part: Part) -> Json:
    text = part.text[part.start : part.end]
    return _as_signal(part.message | {"body": text, "data": None, "attachments": []})


def _as_signal(message: Json) -> Json:
    shared = {name: message[name] for name in ("priority", "redelivered")}
    return {"kind": "message.created", "payload": message, **shared}
