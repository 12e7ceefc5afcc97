"""How a body and a query become words, and the part of a body that shows a match. No I/O."""

import re
import unicodedata
from typing import NamedTuple

from meshpost.errors import BadInput

MAX_QUERY = 1_000  # Characters.
MAX_INDEXED = 2**20  # Characters of one body.
SHORTEST_PREFIX = 3  # A shorter one would read most of the index.
SNIPPET, LEAD = 160, 40  # Characters in all, and before the match.

# Scripts without spaces: each character is a word, and a run of them in a query is a phrase.
# A body leaves the index as the words that it entered with, so a change here needs a migration.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff]")
_TERM = re.compile(r'["“”]([^"“”]*)["“”]|([^\s"“”]+)')
_WORD = re.compile(r"[^\W_]+")
_ACCENT = re.compile("[\u0300-\u036f]")


class Term(NamedTuple):
    text: str
    is_prefix: bool


def words(body: str) -> str:
    """What the index is given."""
    text = body[:MAX_INDEXED].replace("\0", " ")
    return text if text.isascii() else _UNSPACED.sub(r" \g<0> ", text)


def parse(typed: str) -> list[Term]:
    """Any text is a query. Only a pair of quotes and a word's closing star mean anything."""
    if len(typed) > MAX_QUERY:
        raise BadInput(f"A search has at most {MAX_QUERY:,} characters. Use a few rare words.")
    terms = []
    for phrase, word in _TERM.findall(typed):
        if parts := _WORD.findall(phrase or word):
            is_prefix = word.endswith("*") and len(parts[-1]) >= SHORTEST_PREFIX
            terms.append(Term(phrase or word, is_prefix))
    return list(dict.fromkeys(terms))


def expression(terms: list[Term]) -> str:
    """For FTS5, to which all between quotes is text. No term holds a quote."""
    return " ".join(f'"{words(term.text)}"' + "*" * term.is_prefix for term in terms)


def snippet(body: str, terms: list[Term]) -> str:
    """Plain text on one line, from just before the first term."""
    parts = _WORD.findall(_plain(terms[0].text))
    pattern = r"[\W_]*".join(map(re.escape, parts))
    if not _UNSPACED.search(terms[0].text):
        pattern = rf"(?<![^\W_]){pattern}" + ("" if terms[0].is_prefix else r"(?![^\W_])")
    found = re.search(pattern, _plain(body[:MAX_INDEXED]), re.IGNORECASE)
    start = max(found.start() - LEAD, 0) if found else 0
    shown = " ".join(body[start : start + SNIPPET].split())
    return "…" * (start > 0) + shown + "…" * (start + SNIPPET < len(body))


def _plain(text: str) -> str:
    """Without accents, as the index compares words."""
    return unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFD", text)))
