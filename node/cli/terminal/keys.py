"""What a terminal sends, as keys and pastes. No I/O."""

import codecs
import re
from typing import NamedTuple

from meshpost.text import flattened

MAX_PASTE = 4_096  # Characters kept of one paste.

_START, _END = "\x1b[200~", "\x1b[201~"
_KEY = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|\x1b[^\x1b]|.", re.DOTALL)
_UNFINISHED = re.compile(r"\x1b(\[[0-?]{0,16}|O)?")
_NAMES = {
    **dict.fromkeys(("\r", "\n"), "enter"),
    **dict.fromkeys(("\x7f", "\b"), "backspace"),
    **dict.fromkeys(("\x1b[A", "\x1bOA"), "up"),
    **dict.fromkeys(("\x1b[B", "\x1bOB"), "down"),
    **dict.fromkeys(("\x1b[H", "\x1bOH", "\x1b[1~"), "home"),
    **dict.fromkeys(("\x1b[F", "\x1bOF", "\x1b[4~"), "end"),
    "\x1b[5~": "page up",
    "\x1b[6~": "page down",
    "\x1b": "escape",
    "\x15": "clear",
}


class Key(NamedTuple):
    name: str  # One character, a word such as `enter`, or `paste`.
    text: str = ""  # What it would add to a line.


class Keyboard:
    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._rest = ""
        self._paste: str | None = None

    @property
    def may_be_escape(self) -> bool:
        """Only a pause tells the Escape key from the start of a sequence."""
        return self._paste is None and self._rest == "\x1b"

    def pause(self) -> list[Key]:
        if not self.may_be_escape:
            return []
        self._rest = ""
        return [Key("escape")]

    def feed(self, data: bytes) -> list[Key]:
        text, at, keys = self._rest + self._decoder.decode(data), 0, []
        while (match := _KEY.match(text, at)) and not _UNFINISHED.fullmatch(text, at):
            sent, at = match[0], match.end()
            if self._paste is None and sent == _START:
                self._paste = ""
            elif self._paste is None:
                keys.append(Key(_NAMES.get(sent, sent), sent if sent.isprintable() else ""))
            elif sent == _END:
                keys.append(Key("paste", flattened(self._paste)))
                self._paste = None
            elif len(self._paste) < MAX_PASTE and (sent.isprintable() or sent.isspace()):
                self._paste += sent
        self._rest = text[at:]
        return keys
