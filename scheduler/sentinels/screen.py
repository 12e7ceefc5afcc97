"""Which matching lines of a terminal are new. No I/O.

A screen has no offsets: lines are wrapped anew, trimmed from the history, and drawn again. So a
line is known by its squeezed text and by what stands above it.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from scheduler.sentinels.lines import squeeze

CONTEXT = 120  # Characters kept from before a match, and from its start on.
MAX_MATCHES = 200  # The last ones in a pane, which are all that is looked at.
MAX_KNOWN = 3 * MAX_MATCHES


class Screen(NamedTuple):
    lines: list[str]  # History and screen, with wrapped lines joined and no empty ones.
    top: int  # The index of the first that is on the screen.
    unfinished: int | None  # The index of the one that is being written.

    @classmethod
    def of(cls, joined: str, rows: Sequence[str], cursor_row: int | None) -> "Screen":
        """`rows` is the screen alone, as it is wrapped."""
        lines = list(filter(None, map(str.rstrip, joined.split("\n"))))

        def line_at(row: int) -> int:
            left, index = _ink("".join(rows[row:])), len(lines)
            while left > 0 and index:
                index -= 1
                left -= _ink(lines[index])
            return index

        if cursor_row is None or not _ink(rows[cursor_row]):
            return cls(lines, line_at(0), None)
        return cls(lines, line_at(0), line_at(cursor_row))

    def before(self, index: int, column: int, first: int = 0) -> str:
        text = squeeze(self.lines[index][:column])
        for above in range(index - 1, max(first, index - CONTEXT) - 1, -1):
            if len(text) >= CONTEXT:
                break
            text = squeeze(self.lines[above]) + text
        return text[-CONTEXT:]


def sift(
    screen: Screen, starts: dict[int, int], memory: dict[str, Any]
) -> tuple[set[int], dict[str, Any]]:
    """From the column of the match in each line, to the new lines and the next memory."""
    known = dict.fromkeys((before, rest) for before, rest in memory.get("known", ()))
    earlier, counted = list(known), memory.get("counts", {})
    last = list(starts)[-MAX_MATCHES:]
    texts = {index: squeeze(screen.lines[index])[-2 * CONTEXT :] for index in last}
    counts = Counter(texts.values())
    oldest = "".join(screen.lines[: min(screen.top, 5)])[:CONTEXT]
    # Otherwise no line has left the pane, so a new copy of an old line must add to its count.
    has_lost = len(starts) > MAX_MATCHES or not oldest.startswith(memory.get("oldest", ""))
    new = set()
    for index in last:
        column, text = starts[index], texts[index]
        rest = squeeze(screen.lines[index][column:])[:CONTEXT]
        before, is_shown = screen.before(index, column), index >= screen.top
        on_screen = screen.before(index, column, screen.top) if is_shown else before
        same = (old for old, its in earlier if its.startswith(rest) or rest.startswith(its))
        # Clearing the screen for a redraw pushes a copy of it into the history.
        is_known = any(
            old.endswith(on_screen) or (not is_shown and old and before.endswith(old))
            for old in same
        )
        if not is_known and (has_lost or counts[text] > counted.get(text, 0)):
            new.add(index)
        known.pop((before, rest), None)
        known[before, rest] = None
    return new, {"known": list(known)[-MAX_KNOWN:], "counts": dict(counts), "oldest": oldest}


def _ink(text: str) -> int:
    return len("".join(text.split()))
