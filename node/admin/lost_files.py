"""Which mail is hurt by blobs that are missing or damaged, for `backup`, `restore` and `doctor`."""

from collections.abc import Collection, Sequence
from sqlite3 import Connection
from typing import NamedTuple

from envelope.files import attachments
from meshpost.text import counted, quoted_path
from node.files.attachments import using
from node.mail import listings

MAX_NAMED = 5  # Messages, in a sentence.


class Loss(NamedTuple):
    """Of one message."""

    id: str
    state: str
    name: str  # The first of its files that is lost.
    files: int

    def __str__(self) -> str:
        more = f" and {self.files - 1:,} more" if self.files > 1 else ""
        return f"{quoted_path(self.name)}{more} of {self.id} ({self.state})"


def losses(
    db: Connection, blobs: Collection[str], among: Collection[int] | None = None
) -> list[Loss]:
    """The newest first."""
    numbers = [number for number in using(db, blobs) if among is None or number in among]
    found = []
    for message in listings.summaries(db, numbers):
        files = attachments(listings.manifest(db, message.number))
        if names := [each.name for each in files if each.blob in blobs]:
            found.append(Loss(message.id, message.state, names[0], len(names)))
    return found


def describe(some: Sequence[Loss]) -> str:
    more = len(some) - MAX_NAMED
    rest = f", and files of {counted(more, 'more message')}" if more > 0 else ""
    return ", ".join(map(str, some[:MAX_NAMED])) + rest
