"""Mail as the pages show it: a summary, and the start of the body."""

from collections.abc import Sequence
from functools import partial
from sqlite3 import Connection
from typing import Literal, NamedTuple

from meshpost.errors import NotFound
from node.console import excerpts
from node.console.excerpts import Excerpt
from node.mail import listings


class ShownMessage(NamedTuple):
    """`listings.Summary`, with `body`."""

    number: int
    origin: int
    id: str
    kind: str
    source: str
    destination: str
    priority: int
    created_at: float
    expires_at: float
    thread: str
    author: str | None
    is_incoming: bool
    has_data: bool
    state: str
    reason: str | None
    body: Excerpt


def load(db: Connection, numbers: Sequence[int], most: int = excerpts.LINE) -> list[ShownMessage]:
    """In the order given, each with the first `most` bytes of its body."""
    return [
        ShownMessage(*each, excerpt(db, each.number, "body", most))
        for each in listings.summaries(db, numbers)
    ]


def one(db: Connection, number: int) -> ShownMessage:
    for message in load(db, [number], excerpts.SCREEN):
        return message
    raise NotFound("There is no such message. It may have been pruned.")


def data_of(db: Connection, message: ShownMessage) -> Excerpt | None:
    return excerpt(db, message.number, "data", excerpts.SCREEN) if message.has_data else None


def excerpt(
    db: Connection, number: int, part: Literal["body", "data"], most: int, start: int = 0
) -> Excerpt:
    return excerpts.read(partial(listings.read_part, db, number, part), most, start)
