"""A user's regular expression, kept from stalling the node."""

import math
import re
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import regex
import trio

from meshpost.errors import BadInput
from meshpost.text import quoted
from scheduler.sentinels.probe import ProbeFailed

MAX_PATTERN = 2_000  # Characters.
MAX_UNROLLED = 100_000  # Compiling writes out each counted repeat, and cannot be interrupted.
BUDGET = 2.0  # Seconds of CPU for one batch of text.
GLANCE = 0.05  # Seconds for searching all of a batch as one text.

T = TypeVar("T")
Match = regex.Match[str]

_THREADS = trio.CapacityLimiter(4)  # Their own, so that the node's other threads never queue.
_REPEAT = re.compile(r"(\]|\\[a-zA-Z]|[\w.])?(?:\{([\d\s]*\d[\d\s]*)[,}#]|\+)")
_VARYING = re.compile(r"\[|\\[dwSDWp]|\.[*+{]")
# All that could match in a line alone, and not in the same line among others.
_SEES_NEIGHBOURS = re.compile(r"\\[AZzGRX]|\(\*|\(\?(?!:|P?<\w|i[:)])|[*+?}]\+")
_FIXED = re.compile(r"\\[^a-zA-Z]|^\^?\.\*|\.\*\$?$")


class Pattern:
    def __init__(self, typed: str) -> None:
        self.typed, self._can_glance = typed, not _SEES_NEIGHBOURS.search(typed)
        if len(typed) > MAX_PATTERN or _unrolled(typed) > MAX_UNROLLED:
            raise BadInput(
                f"The pattern {quoted(typed)} is too big. Use at most {MAX_PATTERN:,} "
                "characters, and smaller counts in its repeats."
            )
        try:
            self._compiled = regex.compile(typed, regex.MULTILINE, cache_pattern=False)
        except Exception as error:  # Besides its own error, it lets several built-in ones out.
            raise BadInput(
                f"{quoted(typed)} is not a regular expression: {error}. "
                "Put a backslash before a character that is meant as itself."
            ) from None

    @property
    def varies(self) -> bool:
        return bool(_VARYING.search(_FIXED.sub("", self.typed)))

    async def search(self, texts: Sequence[str]) -> list[tuple[int, Match]]:
        """The first match in each text that has one, with the text's index."""
        return await aside(lambda: self.search_here(texts))

    def search_here(self, texts: Sequence[str], budget: float = 0) -> list[tuple[int, Match]]:
        """Blocks, but lets other threads run."""
        if self._can_glance and len(texts) > 1:  # Several times faster, and most have no match.
            try:
                if not self._compiled.search("\n".join(texts), concurrent=True, timeout=GLANCE):
                    return []
            except (TimeoutError, MemoryError):
                self._can_glance = False
        left = budget or BUDGET
        found, end = [], time.thread_time() + left
        try:
            for index, text in enumerate(texts):
                if match := self._compiled.search(text, concurrent=True, timeout=left):
                    found.append((index, match))
                if (left := end - time.thread_time()) <= 0:
                    raise TimeoutError
        except (TimeoutError, MemoryError):
            raise ProbeFailed(
                f"the pattern {quoted(self.typed)} is too costly. "
                "Simplify it: avoid a repeat inside a repeat, and a leading `.*`."
            ) from None
        return found


async def aside(work: Callable[[], T]) -> T:
    """Run work on text in a thread. It must change nothing, because it may be abandoned."""
    return await trio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=_THREADS)


def _unrolled(typed: str) -> int:
    """An upper bound: repeats of one character add up, and those of groups may be nested."""
    repeats = [(single, int("".join(n.split()) or 1)) for single, n in _REPEAT.findall(typed)]
    flat = len(typed) + sum(count for single, count in repeats if single)
    return flat * math.prod(count + 1 for single, count in repeats if not single)
