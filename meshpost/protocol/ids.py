"""Ids are ULIDs. They name things; order always comes from a local sequence."""

import os
import re
from collections.abc import Callable, Iterable
from itertools import islice

from meshpost.errors import BadInput, NotFound
from meshpost.hints import TypeVar
from meshpost.text import quoted

LENGTH, _RANDOM = 26, 16
_LETTERS = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ" * 8  # One for each value of a byte.
_WHOLE = re.compile(r"[0-7][0-9A-HJKMNP-TV-Z]{25}")
_PART = re.compile(r"[0-9A-HJKMNP-TV-Z]{1,26}")

T = TypeVar("T")


def new_id() -> str:
    import ulid  # Slow to import, and a client makes no ids.

    return ulid.new().str


def new_ids(count: int) -> list[str]:
    """In order, which an index takes best. They share a time, and each has its own random part."""
    time, random = new_id()[:-_RANDOM], os.urandom(count * _RANDOM).translate(_LETTERS).decode()
    return sorted(time + random[at : at + _RANDOM] for at in range(0, len(random), _RANDOM))


def is_id(text: str) -> bool:
    return _WHOLE.fullmatch(text) is not None


def id_fragment(typed: str) -> str:
    """An id, or its start or end, as a person typed it."""
    fragment = typed.strip().upper()
    if not _PART.fullmatch(fragment):
        raise BadInput(f"{quoted(typed)} is not an id. Give an id, or its first or last letters.")
    return fragment


def only_match(typed: str, what: str, lister: str, matching: Callable[[str], Iterable[T]]) -> T:
    """The one thing whose id starts or ends as typed. `lister` is the command that lists them."""
    fragment = id_fragment(typed)
    found = list(islice(matching(fragment), 2))
    if not found:
        raise NotFound(f"No {what} has the id {fragment}. `meshpost {lister}` lists them.")
    if len(found) > 1:
        raise BadInput(f"Several {what}s match {fragment}. Give more of the id.")
    return found[0]
