"""Asking the operator about one message, so that only a key meant for it can decide it."""

from collections.abc import Callable

from node.cli.terminal.review_page import ReviewPage, menu
from node.cli.terminal.screen import FullScreen
from node.cli.terminal.spans import Line, Span, wrapped

SETTLE = 0.4  # Seconds without input, once a message is on the screen, before any key counts.
ALONE = 0.1  # Seconds without input after a key. A paste, or a key held down, has no such gap.
MAX_REASON = 500  # Characters: the most that the node takes.

_IGNORED = "Keys typed ahead or pasted were ignored. Press one key."


class ReviewPrompts:
    def __init__(self, screen: FullScreen, page: ReviewPage, remark: str) -> None:
        self._screen, self._page, self.remark = screen, page, remark
        self._is_settled = False

    def choose(self, choices: dict[str, str]) -> str:
        """One of these keys, pressed alone while the message could be read."""

        def footer(columns: int) -> list[Line]:
            offered = menu(choices, columns)
            shown = offered if self._is_settled else [[] for _ in offered]
            return [*shown, *([Span(part, "yellow")] for part in wrapped(self.remark, columns))]

        while True:
            self._draw(footer)
            if self._page.is_legible and not self._is_settled:
                if self._screen.await_quiet(SETTLE):
                    self.remark = _IGNORED
                self._is_settled = True
                continue
            keys = [key.name for key in self._screen.presses()]
            if all(self._page.scroll(key) for key in keys):
                continue
            if self._screen.await_quiet(ALONE) or len(keys) > 1 or keys == ["paste"]:
                self.remark, self._is_settled = _IGNORED, False
            elif not self._page.is_legible:
                if keys == ["q"]:
                    return "q"
            elif keys[0] in choices:
                return keys[0]
            elif keys == ["escape"] and "n" in choices:
                return "n"

    def confirm(self, question: str) -> bool:
        self.remark = question
        answer = self.choose({"y": "yes", "n": "no"})
        self.remark = ""
        return answer == "y"

    def reason(self) -> str | None:
        """None if the operator goes back with Escape."""
        typed = ""

        def footer(columns: int) -> list[Line]:
            *_, before, last = "", *wrapped(f"Reason: {typed}█", columns)
            keys = menu({"enter": "deny, and tell the sender this", "esc": "back"}, columns)
            return [*([Span(part)] for part in (before, last) if part), *keys]

        while True:
            self._draw(footer)
            keys = self._screen.presses()
            for number, key in enumerate(keys, 1):
                if key.name == "escape":
                    return None
                if key.name == "enter" and number == len(keys):
                    self._draw(lambda _: [[Span("Denying…", "dim")]])
                    return typed.strip()
                if key.name in ("backspace", "clear"):
                    typed = typed[:-1] if key.name == "backspace" else ""
                typed = (typed + (" " if key.name == "enter" else key.text))[:MAX_REASON]

    def _draw(self, footer: Callable[[int], list[Line]]) -> None:
        columns, rows = self._screen.size
        self._screen.draw(self._page.lines(columns, rows, footer(columns)))
        self._is_settled &= self._page.is_legible
