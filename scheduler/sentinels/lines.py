"""From a program's output to the lines that a person would read in it. No I/O."""

import re
from typing import NamedTuple

from scheduler.plain_text import CUT, split
from scheduler.sentinels.text_encoding import Encoding

CHUNK = 64 * 1024  # Bytes read at once. A longer line is matched in pieces.
OVERLAP = 4 * 1024  # What two pieces of a line share.

_NOT_WORDS = re.compile(r"\\[nrt]|[\W_]")


class Taken(NamedTuple):
    lines: list[str]
    size: int  # Bytes that are done with. 0 while the first line is unfinished.
    cut: bool  # Whether the next chunk starts in the middle of a line.


def take(chunk: bytes, cut: bool, encoding: Encoding) -> Taken:
    start = CUT if cut else ""  # So that `^` and `$` do not match where a piece was cut.
    if size := encoding.finished(chunk):
        return Taken(split(start + encoding.decode(chunk[:size])), size, False)
    if len(chunk) < CHUNK:
        return Taken([], 0, cut)
    return Taken(split(start + encoding.decode(chunk) + CUT), CHUNK - OVERLAP, True)


def unfinished(chunk: bytes, cut: bool, encoding: Encoding) -> str:
    """What `take` has left."""
    return "".join(split(CUT * cut + encoding.decode(chunk))) if chunk else ""


def all_in(text: bytes, cut: bool, encoding: Encoding) -> list[str]:
    """The unfinished one too."""
    found, at = [], 0
    while (taken := take(text[at : at + CHUNK], cut, encoding)).size:
        found += taken.lines
        at, cut = at + taken.size, taken.cut
    return found + list(filter(None, [unfinished(text[at:], cut, encoding)]))


def squeeze(text: str) -> str:
    """Its letters and digits: what is left the same by wrapping, boxes, quoting and Markdown."""
    return _NOT_WORDS.sub("", text)
