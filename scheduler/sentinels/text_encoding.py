"""How a log's bytes are text: where its lines end, and whether it is what it was said to be."""

import codecs
import re
from typing import NamedTuple

from meshpost.errors import BadInput
from meshpost.text import quoted

SAMPLE = 4 * 1024  # Bytes from which an encoding or a byte order is guessed.

# NUL too: a writer that does not append leaves a run of them at the start of a truncated log.
_ENDS = "\n\r\0"
_WIDE = re.compile(r"utf-(16|32)(?:-([lb]e))?")
_ALIASES = {"ucs2": "utf-16", "unicode": "utf-16", "utf8bom": "utf-8", "utf8sig": "utf-8"}
_NOT_FOR_FILES = ("idna", "punycode", "raw-unicode-escape", "undefined", "unicode-escape", "utf-7")
_EVERY_OTHER_NUL = re.compile(rb"(?:[\t-~]\0){6}")
_EVERY_FOURTH = re.compile(rb"(?:[\t-~]\0\0\0){4}")


class Encoding(NamedTuple):
    name: str = "utf-8"

    @classmethod
    def named(cls, typed: str | None) -> "Encoding":
        bare = re.sub(r"[-_ ]", "", (typed or "utf-8").lower())
        wide = re.fullmatch(r"utf(16|32)([lb]e)", bare)
        try:
            spelt = f"utf-{wide[1]}-{wide[2]}" if wide else _ALIASES.get(bare, typed or "utf-8")
            if (name := codecs.lookup(spelt.strip()).name) not in _NOT_FOR_FILES:
                _ENDS.encode(name)  # Refuses base64 and its like.
                return cls(name)
        except (LookupError, ValueError):
            pass
        raise BadInput(
            f"{quoted(typed or '')} is not an encoding of text files. "
            "Name one such as utf-16, latin-1, cp1252 or shift_jis."
        )

    def of_file(self, start: bytes) -> "Encoding":
        """With the byte order that the start of a file shows."""
        if (wide := _WIDE.fullmatch(self.name)) is None or wide[2]:
            return self
        # With no mark: most characters have a zero for their high byte.
        width = self.width
        is_big = start[::width].count(0) > start[width - 1 :: width].count(0)
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            is_big = start.startswith(codecs.BOM_UTF16_BE)
        return Encoding(f"{self.name}-{'be' if is_big else 'le'}")

    @property
    def width(self) -> int:
        return int(wide[1]) // 8 if (wide := _WIDE.fullmatch(self.name)) else 1

    def finished(self, chunk: bytes) -> int:
        """How many of its bytes are in lines that have ended."""
        width, size = self.width, 0
        for end in (each.encode(self.name) for each in _ENDS):
            at = chunk.rfind(end, size)
            while at > 0 and at % width:  # Halves of two characters.
                at = chunk.rfind(end, size, at + width - 1)
            size = at + width if at >= 0 else size
        return size

    def decode(self, chunk: bytes) -> str:
        return chunk.decode(self.name, "replace")

    def misfit(self, chunk: bytes, is_whole: bool = True) -> str | None:
        """If this text is in another encoding: a guess at it, or "" for no guess."""
        if self.width == 1 and b"\0" in (sample := chunk[:SAMPLE]):
            if _EVERY_FOURTH.search(sample):
                return "utf-32"
            if _EVERY_OTHER_NUL.search(sample) or sample[:2] in (b"\xff\xfe", b"\xfe\xff"):
                return "utf-16"
        if self.width > 1 and chunk.count(b"\n") > 1 and b"\0" not in chunk:
            return "utf-8"
        try:
            chunk.decode(self.name)
        except UnicodeError:
            return "" if is_whole else None
        return None

    def complaint(self, shown: str, guess: str) -> str:
        advice = f"It looks like {guess.upper()}: use --encoding {guess}."
        return f"Text in {shown} is not {self.name.upper()}, so a line may not match. " + (
            advice if guess else "Name its encoding with --encoding, such as cp1252."
        )
