"""Tells an instruction's echo from the signal that it asks for. No I/O.

The signal may stand in the instruction word for word, so the match alone cannot decide.
An echo is a match whose surroundings are the instruction's as well.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from scheduler.plain_text import SHOWN
from scheduler.sentinels.lines import squeeze

LONG = 16  # Characters shared beside the match that no chance explains.
SHORT = 8  # Those that are enough at the instruction's start, or on a neighbouring line.
EACH_SIDE = 3
MAX_PLACES = 100  # Where the match stands in one instruction.

_DIGIT = re.compile(r"\d")


class Occurrence(NamedTuple):
    """A match and what stands around it, all squeezed, as the instruction must be too."""

    above: str
    left: str
    match: str
    right: str
    below: str


def occurrences(
    above: Sequence[str], left: str, match: str, right: str, below: Sequence[str]
) -> set[Occurrence]:
    """As it stands, and with `left` taken for a margin that each line has: a prompt or a time."""
    shape = _DIGIT.sub("0", left)

    def joined(lines: Sequence[str], margin: int) -> str:
        return "".join(
            line[margin:] if _DIGIT.sub("0", line[:margin]) == shape else line for line in lines
        )

    readings = (
        (joined(above, margin)[-SHOWN:], left, match, right, joined(below, margin)[:SHOWN])
        for margin in {0, len(left)}
    )
    return {Occurrence(*map(squeeze, reading)) for reading in readings}


def is_echo(seen: Occurrence, instruction: str) -> bool:
    at = -1
    for _ in range(MAX_PLACES if seen.match else 0):
        if (at := instruction.find(seen.match, at + 1)) < 0:
            break
        end = at + len(seen.match)
        if _fits(seen, instruction[max(at - 2 * LONG, 0) : at], instruction[end : end + 2 * LONG]):
            return True
    return False


def _fits(seen: Occurrence, before: str, after: str) -> bool:
    left = _shared(seen.left[::-1], before[::-1])
    right = _shared(seen.right, after)
    if left + right >= LONG or min(left, right) >= EACH_SIDE:
        return True
    if left == len(before) and (left + right >= SHORT or right == len(after)):
        return True
    # Wrapped. Each line may have a prefix, such as a time, that shares a letter by chance.
    ends_above = (before[: len(before) - shared][-SHORT:] for shared in range(left + 1))
    if any(end and seen.above.endswith(end) for end in ends_above):
        return True
    goes_on = after[right : right + SHORT]
    return left == len(before) and bool(goes_on) and goes_on in seen.below


def _shared(one: str, other: str) -> int:
    """The length of their common start."""
    shorter = min(len(one), len(other))
    return next((at for at in range(shorter) if one[at] != other[at]), shorter)
