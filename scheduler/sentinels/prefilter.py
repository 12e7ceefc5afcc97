"""Rules out a piece of a log at once, so that it need not be split and searched line by line.

RE2 takes linear time, and is many times faster than `regex`, but its syntax and its idea of a
letter differ. So it gets a pattern that matches wherever the user's does, and perhaps elsewhere.
It never decides that a line matches. No I/O.
"""

import re
import time
from collections.abc import Callable

from scheduler.plain_text import split

MAX_PROGRAM = 2_000  # RE2's instructions. A search cannot be interrupted, and this bounds it.
MAX_MEMORY = 2 * 1024 * 1024  # For one pattern.
SLOW = 0.05  # Seconds of CPU for one piece. After that it is no shortcut, and is given up.

# What means the same to both, or can be widened. A pattern with anything else is not filtered.
_ESCAPE = r"\\(?:[ -/:-@\[-`{-~dswDSWt]|x[0-7][0-9a-fA-F])"
_TOKEN = re.compile(
    rf"""{_ESCAPE} | \\[bB] | \[ \^?+ (?:{_ESCAPE} | [^\\\[\]])+ \]
    | \{{ (?:0|[1-9][0-9]*) (?:,(?:0|[1-9][0-9]*)?)? \}}
    | \A\(\?i\) | \(\? (?:i?: | <?[=!] | P?<\w+>) | \((?![?*]) | [^\\\[{{(]""",
    re.VERBOSE,
)
_LOOKAROUNDS = ("(?=", "(?!", "(?<=", "(?<!")
_SHORTHAND = re.compile(r"\\[dswDSW]")
_NOT_ASCII = r"[^\x00-\x7f]"
_FOLD_TO_ASCII = r"(?-i:[\x{130}\x{131}\x{17f}\x{212a}])"  # Other forms of i, s and k.

_PRINTABLE = bytes(range(0x20, 0x7F)) + bytes(range(0x80, 0x100)) + b"\t\n"
_COLOUR = re.compile(rb"\x1b\[[0-9;]*+[mK]")
_BOM = "\ufeff".encode()

Search = Callable[[bytes], object]


class Prefilter:
    def __init__(self, typed: str) -> None:
        self._typed = typed
        self._searches: dict[bool, Search | None] = {}  # By whether the text is ASCII.

    def rules_out(self, piece: bytes) -> bool:
        """Whether these whole lines of valid UTF-8 have some text, and surely no match. Blocks."""
        is_ascii = piece.isascii()
        if is_ascii not in self._searches:
            self._searches[is_ascii] = _compiled(widened(self._typed, is_ascii))
        if (search := self._searches[is_ascii]) is None:
            return False
        text, start = _as_read(piece), time.thread_time()
        has_none = bool(text) and not text.isspace() and not search(text)
        if time.thread_time() - start > SLOW:
            self._searches[is_ascii] = None
        return has_none


def widened(typed: str, for_ascii: bool) -> str | None:
    """For RE2, and for many lines that still have their trailing blanks."""
    tokens: list[str] = _TOKEN.findall(typed)
    ignores_case = "(?i" in typed
    if "".join(tokens) != typed or (ignores_case and not typed.isascii()):
        return None
    parts, depth, keeps_boundaries = ["(?m)"], 0, for_ascii
    for token in tokens:
        if depth or token in _LOOKAROUNDS:  # Leaving out a condition only adds matches.
            depth += token.startswith("(") - (token == ")")
            parts.append("" if depth else "(?:)")
        elif token == r"\B" or (token == r"\b" and not keeps_boundaries):
            parts.append("(?:)")
        elif token == "$":
            parts.append(r"(?:[\t ]*$)" if for_ascii else r"(?:[^!-~]*$)")
            keeps_boundaries = False  # One that follows would be tested after the blanks.
        elif _SHORTHAND.search(token) and not for_ascii:
            parts.append(f"(?:{token}|{_NOT_ASCII})")
        else:
            parts.append("(?:" if token.startswith(("(?P<", "(?<")) else token)
    return "".join(parts) + (f"|{_FOLD_TO_ASCII}" if ignores_case and not for_ascii else "")


def _compiled(pattern: str | None) -> Search | None:
    if pattern is None:
        return None
    import re2  # Only a node that meets a long log pays for it.

    options = re2.Options()
    options.never_nl = options.never_capture = True
    options.log_errors, options.max_mem = False, MAX_MEMORY
    try:
        compiled = re2.compile(pattern.encode(), options)
    except (re2.error, UnicodeError):
        return None
    return compiled.search if compiled.programsize <= MAX_PROGRAM else None


def _as_read(piece: bytes) -> bytes:
    """The lines that `split` gives, but it may leave empty ones and trailing blanks."""
    text = b"".join(_COLOUR.split(piece)) if b"\x1b" in piece else piece
    text = text.replace(b"\r", b"\n")
    # One byte is found far faster than three.
    if text.translate(None, _PRINTABLE) or (_BOM[:1] in text and _BOM in text):
        return "\n".join(split(piece.decode())).encode()
    return text
