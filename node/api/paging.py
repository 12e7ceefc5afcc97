"""Long lists come a page at a time, so that no answer outgrows a frame or stalls the node."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypedDict, TypeVar

from meshpost.protocol.codec import count_items, encode
from node.api.arguments import Arguments
from scheduler.records import BATCH_BYTES

PAGE = 500
Row = TypeVar("Row")
Item = TypeVar("Item", bound=Mapping[str, Any])


class Paged(Arguments):
    """For a list that is in order of number."""

    after: int = 0


class PagedByName(Arguments):
    after: str = ""


class Page(TypedDict, Generic[Item]):
    items: list[Item]
    next: Any  # The `after` of the next page, or nil on the last.


def page(
    rows: Iterable[Row], show: Callable[[Row], Item], cursor: Callable[[Row], Any]
) -> Page[Item]:
    items: list[Item] = []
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
