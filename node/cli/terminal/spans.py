"""Lines of styled text that fit a window. Whatever they hold is escaped on its way out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size

from node.cli.terminal.output import escape, paint


class Span(NamedTuple):
    text: str
    style: str | None = None  # bold, dim, reverse or a colour.


Line = Sequence[Span]


def width_of(line: Line) -> int:
    return sum(cell_len(escape(span.text)) for span in line)


def fitted(line: Line, width: int) -> str:
    is_cut = width_of(line) > width
    room, parts = width - is_cut, []
    for span in line:
        text = escape(span.text)
        if cell_len(text) > room:
            text = set_cell_size(text, room)
        room -= cell_len(text)
        if text:
            parts.append(_painted(text, span.style))
    return "".join(parts) + "…" * is_cut


def wrapped(text: str, width: int) -> Iterator[str]:
    """Escaped text, broken at spaces where it can be. Nothing is dropped, and time is linear."""
    at = 0
    while True:
        piece = text[at : at + max(width, 1)]
        while len(piece) > 1 and (over := cell_len(piece) - width) > 0:
            piece = piece[: -((over + 1) // 2)] or piece[0]
        if at + len(piece) >= len(text):
            yield piece
            return
        if (space := piece.rfind(" ")) > len(piece) // 2:
            piece = piece[: space + 1]
        yield piece
        at += len(piece)


def _painted(text: str, style: str | None) -> str:
    if style is None:
        return text
    if style in ("bold", "dim", "reverse"):
        return paint(text, None, None, **{style: True})
    return paint(text, fg=style)
