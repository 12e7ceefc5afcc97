"""Writing to stdout and stderr. Whatever a person sees is escaped here, whoever wrote it."""

import errno
import os
import sys
from collections.abc import Iterable

from meshpost.hints import TYPE_CHECKING

if TYPE_CHECKING:
    from typing import TextIO

SHORT_ID = 8  # The last characters of an id are 40 random bits, and any command takes them.

_home: str | None = None
_on: tuple[str, tuple[str, ...]] | None = None  # A node, and the commands that are not for it.
# Not one that says where it is to be run, nor `peers` alone, which tells why a node is not reached.
_ADVICE = (
    r"(?<=`)meshpost(?= (?!peers`)([a-z]+)(?![^`]*(?:--on |--help|` (?:there|here|on)\b)))"
    r"|(?<=with: )meshpost(?= (trace))"
)

_COLOURS = {
    "green": "accept delivered read idle online completed matched done succeeded",
    "yellow": "hold held queued relayed busy running submitted armed P1",
    "cyan": "waiting",
    "red": "refuse refused expired failed killed blocked exhausted timeout lost P0",
    "magenta": "stalled",
}
_FOREGROUNDS = {"red": 31, "green": 32, "yellow": 33, "blue": 34, "magenta": 35, "cyan": 36}
_MARKS = {"bold": (1, 22), "dim": (2, 22), "reverse": (7, 27)}  # The codes for on and for off.


def escape(text: str) -> str:
    """`text` on one line, with nothing in it that a terminal would act on, or would not show."""
    if text.isascii() and text.isprintable():
        return text
    from meshpost.unseen import escaped

    return escaped(text)


def escape_lines(text: str) -> list[str]:
    """The lines of a body. Tabs stay, and a last line ending makes no line of its own."""
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    return ["\t".join(map(escape, line.split("\t"))) for line in lines]


def colour_of(word: str) -> str | None:
    return next((colour for colour, words in _COLOURS.items() if word in words.split()), None)


def is_terminal(stream: "TextIO | None") -> bool:
    return stream is not None and stream.isatty()


def paint(text: str, stream: "TextIO | None" = None, fg: str | None = None, **marks: bool) -> str:
    """`text` escaped, and styled if a person is looking."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    if plain or not is_terminal(stream or sys.stdout):
        return escape(text)
    codes = [_FOREGROUNDS[fg]] if fg else []
    codes += (on if marks[name] else off for name, (on, off) in _MARKS.items() if name in marks)
    return "".join(f"\x1b[{code}m" for code in codes) + f"{escape(text)}\x1b[0m"


def write(text: str, encoding: str | None = None) -> None:
    """Put text that is already safe on stdout. Once this returns, it has left the process."""
    if sys.stdout is None:
        raise OSError(errno.EBADF, "stdout is closed")
    sys.stdout.buffer.write(text.encode(encoding or sys.stdout.encoding, "backslashreplace"))
    sys.stdout.buffer.flush()


def write_error(text: str) -> None:
    """Put text that is already safe on stderr, and end the line."""
    if not text.isascii():
        import click  # It mends a stream that is set to ASCII.

        click.echo(text, err=True)
    elif sys.stderr is not None:
        sys.stderr.write(text + "\n")
        sys.stderr.flush()


def write_lines(text: str, margin: str = "") -> None:
    """Anyone's text, of any number of lines."""
    write("".join(f"{margin}{line}\n" for line in escape_lines(text)))


def say(sentence: str) -> None:
    write(escape(sentence) + "\n")


def name_home(home: str) -> None:
    """From now on, advice to start or stop the node names this home, and not the default one."""
    global _home
    _home = home


def name_node(node: str | None, but_for: tuple[str, ...]) -> None:
    """From now on advice has `--on`, without which it would act on this node."""
    global _on
    _on = (node, but_for) if node else None


def _advised(sentence: str) -> str:
    if _on:
        import re

        node, but_for = _on
        sentence = re.sub(
            _ADVICE, lambda it: it[0] if it[1] in but_for else f"meshpost --on {node}", sentence
        )
    if _home and "meshpost" in sentence:
        import re
        import shlex

        command = f"meshpost --home {shlex.quote(_home)}"
        sentence = re.sub(r"meshpost(?= (?:up|down)\b)", lambda _: command, sentence)
    return sentence


def note(sentence: str) -> None:
    """Advice or progress. It goes to stderr, so that it never mixes with the result."""
    lines = [escape(_advised(sentence))]
    if is_terminal(sys.stderr):
        import re
        import shutil
        import textwrap

        # A command in backticks stays on one line, to be copied. Escaped text has no NUL.
        joined = re.sub("`[^`]*`", lambda match: match[0].replace(" ", "\0"), lines[0])
        width = shutil.get_terminal_size().columns
        lines = textwrap.wrap(joined, width, break_long_words=False, break_on_hyphens=False)
    for line in lines:
        write_error(paint(line.replace("\0", " "), sys.stderr, dim=True))


def warn(sentence: str) -> None:
    write_error(f"{paint('warning:', sys.stderr, fg='yellow')} {escape(_advised(sentence))}")


def complain(sentence: str) -> None:
    write_error(f"{paint('meshpost:', sys.stderr, fg='red')} {escape(_advised(sentence))}")


def emit(document: object) -> None:
    if is_terminal(sys.stdout):
        import json

        write(json.dumps(document, indent=2) + "\n")
    else:
        write(json_line(document) + "\n")


def json_line(document: object) -> str:
    """`json.dumps`, by the encoder that it uses, without the time to import `json` and `re`."""
    from _json import encode_basestring_ascii, make_encoder

    def refuse(value: object) -> None:
        raise TypeError(f"Object of type {type(value).__name__} is not JSON serializable")

    encode = make_encoder({}, refuse, encode_basestring_ascii, None, ": ", ", ", False, False, True)
    return "".join(encode(document, 0))


def emit_array(items: Iterable[object]) -> None:
    """One array, written as its items come. After a failure, what was written is still JSON."""
    begun = False
    try:
        for item in items:
            write((",\n" if begun else "[") + json_line(item))
            begun = True
    finally:
        if begun:
            write("]\n")
    if not begun:
        write("[]\n")


def short(message_id: str) -> str:
    return message_id[-SHORT_ID:]
