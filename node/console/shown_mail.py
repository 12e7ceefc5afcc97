"""Mail as the pages show it: a summary, and the start of the body."""

from collections.abc import Sequence
from functools import partial
from sqlite3 import Connection
from typing import Literal, NamedTuple

from markupsafe import Markup

from envelope.message import TASK
from mesh.delivery import outbox
from meshpost.errors import NotFound
from meshpost.protocol.lifecycle import UNACKED, State
from node.api.progress import entry_of, progress_of
from node.api.records import FileProgress
from node.api.task_records import recorded_task
from node.console import excerpts, markup
from node.console.excerpts import Excerpt
from node.mail import listings


class ShownMessage(NamedTuple):
    """`listings.Summary`, with the start of its body, and how far its files have got."""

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
    has_files: bool
    state: str
    reason: str | None
    body: Excerpt
    progress: FileProgress | None
    is_record: bool = False  # Of a task that had to wait. It has that task's address and state.
    markdown: Markup | None = None

    @property
    def is_held(self) -> bool:
        return self.is_incoming and self.state == State.HELD


def load(db: Connection, numbers: Sequence[int], most: int = excerpts.LINE) -> list[ShownMessage]:
    """In the order given, each with the first `most` bytes of its body."""
    return [
        _as_task(
            db, ShownMessage(*each, excerpt(db, each.number, "body", most), _progress(db, each))
        )
        for each in listings.summaries(db, numbers)
    ]


def one(db: Connection, number: int) -> ShownMessage:
    for message in load(db, [number], excerpts.SCREEN):
        return message
    raise NotFound("There is no such message. It may have been pruned.")


async def with_markdown(some: Sequence[ShownMessage]) -> list[ShownMessage]:
    """Held mail stays as its source, so that the operator judges what an agent would read."""
    html = await markup.of_each(markup.markdown, (m.body.text for m in some if not m.is_held))
    return [m if m.is_held else m._replace(markdown=html[m.body.text]) for m in some]


def data_of(db: Connection, message: ShownMessage) -> Excerpt | None:
    return excerpt(db, message.number, "data", excerpts.SCREEN) if message.has_data else None


def excerpt(
    db: Connection, number: int, part: Literal["body", "data"], most: int, start: int = 0
) -> Excerpt:
    return excerpts.read(partial(listings.read_part, db, number, part), most, start)


def _as_task(db: Connection, message: ShownMessage) -> ShownMessage:
    task = recorded_task(db, message.number) if message.kind == TASK else None
    if task is None:
        return message
    return message._replace(
        destination=task.address,
        state=task.state,
        reason=task.reason,
        progress=None,
        is_record=True,
    )


def _progress(db: Connection, message: listings.Summary) -> FileProgress | None:
    if not (message.has_files and message.state in UNACKED):
        return None
    return progress_of(db, entry_of(db, message.number), outbox.files_size(db, message.number))
