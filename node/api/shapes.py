"""Checking another node's answer against the type that its operation declares. No I/O."""

import math
import re
from datetime import datetime
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints, is_typeddict

from meshpost.errors import MeshpostError

MAX_NUMBER = 2**63
YEARS = range(1970, 10_000)
WORDS = ("kind", "state", "priority")  # Fields that a page makes a style's name of.

_WORD = re.compile(r"\S{0,200}")


def checked(node: str, hint: Any, answer: object) -> Any:
    """Without the fields that are not declared. A field whose name ends in `At` is a time."""
    try:
        return _checked(hint, answer, "answer")
    except ValueError as fault:
        raise MeshpostError(
            f"{node}'s answer makes no sense: its `{fault}` is wrong. Compare the versions of "
            "meshpost on the two nodes."
        ) from None


def _checked(hint: Any, value: Any, name: str) -> Any:
    origin, inner = get_origin(hint), get_args(hint)
    if hint is Any:
        return value
    if origin in (Union, UnionType):  # Always `X | None`.
        return None if value is None else _checked(inner[0], value, name)
    if (fields := fields_of(hint)) is not None and isinstance(value, dict):
        return {
            field: _checked(kind, value.get(field), field)
            for field, (kind, is_required) in fields.items()
            if field in value or is_required
        }
    if origin is list and isinstance(value, list):
        return [_checked(inner[0], each, name) for each in value]
    if type(value) is not (origin or hint) and (type(value), hint) != (int, float):
        raise ValueError(name)
    if hint in (int, float) and not (math.isfinite(value) and abs(value) < MAX_NUMBER):
        raise ValueError(name)
    if hint is str and name.endswith("At") and not _is_time(value):
        raise ValueError(name)
    if hint is str and name in WORDS and not _WORD.fullmatch(value):
        raise ValueError(name)
    return value


@cache
def fields_of(hint: Any) -> dict[str, tuple[Any, bool]] | None:
    """A record's fields, each with its type and whether it is always there; else None."""
    record: Any = get_origin(hint) or hint
    if not is_typeddict(record):
        return None
    return {
        name: (
            kind[get_args(hint)] if _is_generic(kind) else kind,
            name in record.__required_keys__,
        )
        for name, kind in get_type_hints(record).items()
    }


def _is_generic(hint: Any) -> bool:
    return any(isinstance(each, TypeVar) for each in get_args(hint))


def _is_time(text: str) -> bool:
    try:
        return text.endswith("Z") and datetime.fromisoformat(text).year in YEARS
    except ValueError:
        return False
