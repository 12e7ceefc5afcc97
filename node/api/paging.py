"""Long lists come a page at a time, so that no answer outgrows a frame or stalls the node."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from meshpost.protocol.codec import count_items, encode
from node.api.call import Call, Json
from scheduler.records import BATCH_BYTES

PAGE = 500
T = TypeVar("T")


def page(rows: Iterable[T], show: Callable[[T], Json], cursor: Callable[[T], Any]) -> Json:
    items: list[Json] = []
    size = 0
    for row in rows:
        items.append(show(row))
        size += _weight(encode(items[-1]))
        if len(items) >= PAGE or size >= BATCH_BYTES:
            return {"items": items, "next": cursor(row)}
    return {"items": items, "next": None}


def _weight(packed: bytes) -> int:
    """A frame has a limit on its values too, and each may be a single byte."""
    return len(packed) + 10 * count_items(packed)


def after(call: Call) -> int:
    """The cursor of a list that is in order of number."""
    return call.args.get("after", int) or 0
