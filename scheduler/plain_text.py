"""A program's output as a person reads it. A shim imports this, so it imports only `re`."""

import re

SHOWN = 500  # Characters of a line that a notice quotes.
CUT = "…"

_LINE = re.compile(r"[^\n\r\0]+")
_UNSEEN = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # Colours and movements.
    r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # Titles and links.
    r"|\x1b[ -/]*[0-~]|[\x01-\x08\x0b\x0c\x0e-\x1f\x7f\ufeff]"
)
_PLAIN = bytes(range(0x20, 0x7F)) + b"\t\n"


def split(text: str) -> list[str]:
    """Without colours, trailing blanks and empty lines."""
    is_plain = text.isascii() and not text.encode().translate(None, _PLAIN)  # Much faster.
    found = text.split("\n") if is_plain else _LINE.findall(without_colours(text))
    return list(filter(None, map(str.rstrip, found)))


def without_colours(text: str) -> str:
    return _UNSEEN.sub("", text)


def excerpt(line: str, at: int = 0) -> str:
    start = max(min(at - SHOWN // 5, len(line) - SHOWN), 0)
    return CUT * (start > 0) + line[start : start + SHOWN] + CUT * (start + SHOWN < len(line))
