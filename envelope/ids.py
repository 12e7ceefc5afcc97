"""Ids are ULIDs. They name things; order always comes from a local sequence."""

import re

import ulid

from envelope.errors import BadInput, quoted

LENGTH = 26
_WHOLE = re.compile(r"[0-7][0-9A-HJKMNP-TV-Z]{25}")
_PART = re.compile(r"[0-9A-HJKMNP-TV-Z]{1,26}")


def new_id() -> str:
    return ulid.new().str


def is_id(text: str) -> bool:
    return _WHOLE.fullmatch(text) is not None


def id_fragment(typed: str) -> str:
    """An id, or its start or end, as a person typed it."""
    fragment = typed.strip().upper()
    if not _PART.fullmatch(fragment):
        raise BadInput(f"{quoted(typed)} is not an id. Give an id, or its first or last letters.")
    return fragment
