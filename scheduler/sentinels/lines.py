"""From a program's output to the lines that a person would read in it. No I/O."""

import re
from typing import NamedTuple

from scheduler.sentinels.text_encoding import Encoding

CHUNK = 64 * 1024  # Bytes read at once. A longer line is matched in pieces.
OVERLAP = 4 * 1024  # What two pieces of a line share.
SHOWN = 500  # Characters of a line that a notice quotes.
_CUT = "…"  # Marks where a piece was cut, so that `^` and `$` do not match there.

_LINE = re.compile(r"[^\n\r\0]+")
_UNSEEN = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]"  # Colours and movements.
    r"|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # Titles and links.
    r"|\x1b[ -/]*[0-~]|[\x01-\x08\x0b\x0c\x0e-\x1f\x7f\ufeff]"
)
_PLAIN = bytes(range(0x20, 0x7F)) + b"\t\n"
_NOT_WORDS = re.compile(r"\\[nrt]|[\W_]")


class Taken(NamedTuple):
    lines: list[str]
    size: int  # Bytes that are done with. 0 while the first line is unfinished.
    cut: bool  # Whether the next chunk starts in the middle of a line.


def take(chunk: bytes, cut: bool, encoding: Encoding) -> Taken:
    start = _CUT if cut else ""
    if size := encoding.finished(chunk):
        return Taken(split(start + encoding.decode(chunk[:size])), size, False)
    if len(chunk) < CHUNK:
        return Taken([], 0, cut)
    return Taken(split(start + encoding.decode(chunk) + _CUT), CHUNK - OVERLAP, True)


def unfinished(chunk: bytes, cut: bool, encoding: Encoding) -> str:
    """What `take` has left."""
    return "".join(split(_CUT * cut + encoding.decode(chunk))) if chunk else ""


def split(text: str) -> list[str]:
    """Without colours, trailing blanks and empty lines."""
    is_plain = text.isascii() and not text.encode().translate(None, _PLAIN)  # Much faster.
    found = text.split("\n") if is_plain else _LINE.findall(_UNSEEN.sub("", text))
    return list(filter(None, map(str.rstrip, found)))


def squeeze(text: str) -> str:
    """Its letters and digits: what is left the same by wrapping, boxes, quoting and Markdown."""
    return _NOT_WORDS.sub("", text)


def excerpt(line: str, at: int = 0) -> str:
    start = max(min(at - SHOWN // 5, len(line) - SHOWN), 0)
    return _CUT * (start > 0) + line[start : start + SHOWN] + _CUT * (start + SHOWN < len(line))
