"""A message's files as the pages show them. They are read from the store, so no view is made."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from envelope.files import Attachment, attachments
from meshpost.units import KIB
from node.console import excerpts, file_kinds, markup
from node.console.excerpts import Excerpt
from node.console.visit import Visit
from node.files.blobs import Blobs
from node.mail import listings

BESIDE_A_MESSAGE = 10  # Files that are listed there.
PREVIEWS = 4  # Of those, the ones that are shown too.
PREVIEW, PREVIEW_LINES = 2 * KIB, 24


class ShownFile(NamedTuple):
    url: str
    name: str
    size: int
    sha256: str
    executable: bool
    kind: str
    is_changed: bool  # Something has written to it on this disk.
    is_open: bool = False
    text: Excerpt | None = None
    coloured: Markup | None = None


class FileList(NamedTuple):
    url: str
    rows: list[ShownFile]
    total: int
    size: int


async def beside(
    visit: Visit, number: int, shown_apart: ShownFile | None = None
) -> FileList | None:
    if not (files := attachments(listings.manifest(visit.db, number))):
        return None
    listed, blobs = some(visit, number, files, 0, BESIDE_A_MESSAGE), visit.parts.mail.blobs
    rows, unshown = listed.rows, (file_kinds.OTHER, file_kinds.MISSING)
    others = (pair for pair in enumerate(rows) if not shown_apart or pair[1].url != shown_apart.url)
    for at in [at for at, row in others if row.size and row.kind not in unshown][:PREVIEWS]:
        lines = (read(blobs, files[at], 0, PREVIEW) or b"").splitlines(keepends=True)
        rows[at] = await opened(blobs, files[at], rows[at], sum(map(len, lines[:PREVIEW_LINES])))
    return listed


def some(visit: Visit, number: int, files: Sequence[Attachment], start: int, most: int) -> FileList:
    url, blobs = f"/mail/{number}/files", visit.parts.mail.blobs
    chosen = enumerate(files[start : start + most], start)
    rows = [_row(blobs, f"{url}/{at}", each) for at, each in chosen]
    return FileList(url, rows, len(files), sum(each.size for each in files))


async def opened(
    blobs: Blobs, file: Attachment, row: ShownFile, most: int, start: int = 0
) -> ShownFile:
    if row.kind not in (file_kinds.TEXT, file_kinds.DIFF):
        return row._replace(is_open=row.kind == file_kinds.IMAGE)
    start = min(start, file.size)
    if (data := read(blobs, file, start, most + excerpts.LONGEST_CHARACTER)) is None:
        return row._replace(kind=file_kinds.MISSING)
    if start + most < file.size:  # A line that is cut in two would lose its colour.
        most = data.rfind(b"\n", most // 2, most) + 1 or most
    text = excerpts.cut(data, most, start, file.size)
    coloured = await markup.of_each(markup.diff, [text.text] if row.kind == file_kinds.DIFF else [])
    return row._replace(is_open=True, text=text, coloured=coloured.get(text.text))


def read(blobs: Blobs, file: Attachment, start: int, most: int) -> bytes | None:
    try:
        return blobs.read(file.blob, start, min(most, file.size - start))
    except OSError:
        return None


def _row(blobs: Blobs, url: str, file: Attachment) -> ShownFile:
    if (head := read(blobs, file, 0, file_kinds.HEAD)) is None:
        return ShownFile(url, *file, file_kinds.MISSING, False)
    kind = file_kinds.kind_of(file.name, file.size, head)
    return ShownFile(url, *file, kind, not blobs.has(file.blob, file.size))
