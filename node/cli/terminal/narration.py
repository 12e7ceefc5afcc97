"""The demo's steps on a terminal, and their transcript for `--json`."""

import re
import shlex
import shutil
import sys
import time
from collections.abc import Sequence
from typing import Any

from meshpost.text import shortened
from node.cli.terminal.output import colour_of, escape, is_terminal, paint, write

PAUSE = 0.35  # Seconds between commands, for a person to follow them.
_LONGEST_WORD = 40  # A ticket would fill two lines.
_PROMPTS = {"alpha": "cyan", "beta": "magenta"}
_NEXT = """\
To do this between two machines:
  first$   meshpost up -d && meshpost invite --accept
  second$  meshpost up -d && meshpost join TICKET
"""


class Narration:
    def __init__(self, visible: bool) -> None:
        self.transcript: list[dict[str, Any]] = []
        self._visible = visible
        self._on_terminal = visible and is_terminal(sys.stdout)

    def scene(self, number: str, title: str) -> None:
        gap = "\n" if self.transcript else ""
        self.transcript.append({"scene": title, "steps": []})
        self._show(f"{gap}{paint(number, dim=True)} {paint(title, bold=True)}\n")

    def command(self, node: str, words: Sequence[str], suffix: str = "") -> None:
        self._record(node=node, command=shlex.join(words))
        if self._on_terminal:
            time.sleep(PAUSE)
        prompt = paint(f"{node}$".ljust(6), fg=_PROMPTS.get(node, "blue"), bold=True)
        typed = " ".join(shortened(shlex.quote(word), _LONGEST_WORD) for word in words)
        self._show(f"  {prompt} {escape(typed)}{suffix}\n")

    def output(self, node: str, text: str) -> None:
        self._record(node=node, output=text)
        indent = " " * 9
        room = (
            shutil.get_terminal_size().columns - len(indent) if self._on_terminal else sys.maxsize
        )
        for line in filter(None, text.splitlines()):
            line = re.sub(r"\S+", lambda word: _brief(word[0]), line)
            fitted = shortened(line, room)
            words = (
                paint(w, fg=colour_of(w)) if colour_of(w) else escape(w) for w in _words(fitted)
            )
            self._show(f"{indent}{''.join(words)}\n")

    def fact(self, sentence: str) -> None:
        """Something that the scene has just checked."""
        self._record(fact=sentence)
        self._show(f"  {paint('✓', fg='green')} {escape(sentence)}\n")

    def close(self, sentence: str) -> None:
        self._show(f"\n{escape(sentence)}\n\n{_NEXT}")

    def _record(self, **step: str) -> None:
        self.transcript[-1]["steps"].append(step)

    def _show(self, text: str) -> None:
        if self._visible:
            write(text)


def _brief(word: str) -> str:
    """A path keeps its end, which says the most."""
    if word.startswith("/") and len(word) > _LONGEST_WORD:
        return "…" + word[1 - _LONGEST_WORD :]
    return shortened(word, _LONGEST_WORD)


def _words(line: str) -> list[str]:
    return re.split(r"( +)", line)
