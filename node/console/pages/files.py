"""A message's files: their list, one of them, and its bytes, which are never a page."""

from collections.abc import Sequence

import trio
from starlette.responses import FileResponse, Response
from starlette.types import Receive, Scope, Send

from envelope.files import Attachment, attachments
from meshpost.errors import NotFound
from meshpost.text import quoted_path
from meshpost.units import KIB
from node.console import excerpts, file_kinds, shown_files, shown_mail
from node.console.visit import PAGE, Visit
from node.mail import listings

# Beside the guard's. Were a browser to open a file after all, it would have no origin or scripts.
_SANDBOX = {"content-security-policy": "sandbox; default-src 'none'"}


async def listing(visit: Visit) -> Response:
    message, files = shown_mail.one(visit.db, visit.number("message")), _files(visit)
    start = min(visit.number("start"), (len(files) - 1) // PAGE * PAGE)
    listed = shown_files.some(visit, message.number, files, start, PAGE)
    return visit.page("files", message=message, files=listed, start=start, step=PAGE)


async def one(visit: Visit) -> Response:
    message, (files, at) = shown_mail.one(visit.db, visit.number("message")), _named(visit)
    listed = shown_files.some(visit, message.number, files, at, 1)
    file = await shown_files.opened(
        visit.parts.mail.blobs, files[at], listed.rows[0], excerpts.SCREEN, visit.number("start")
    )
    return visit.page("file", message=message, files=listed, file=file, at=at)


async def download(visit: Visit) -> Response:
    return _bytes(visit, as_image=False)


async def image(visit: Visit) -> Response:
    return _bytes(visit, as_image=True)


def _bytes(visit: Visit, as_image: bool) -> Response:
    (files, at), blobs = _named(visit), visit.parts.mail.blobs
    file = files[at]
    if (head := shown_files.read(blobs, file, 0, file_kinds.HEAD)) is None:
        raise NotFound(
            f"{quoted_path(file.name)} is missing from this node's disk. Run `meshpost doctor`."
        )
    kind = file_kinds.image_type(head) if as_image else "application/octet-stream"
    if kind is None:
        raise NotFound("That file is not an image. Download it instead.")
    name = file_kinds.download_name(file.name)
    return _Download(blobs.path(file.blob), headers=_SANDBOX, media_type=kind, filename=name)


def _files(visit: Visit) -> Sequence[Attachment]:
    if files := attachments(listings.manifest(visit.db, visit.number("message"))):
        return files
    raise NotFound("That message has no files. They may have been pruned.")


def _named(visit: Visit) -> tuple[Sequence[Attachment], int]:
    files, at = _files(visit), visit.number("file")
    if at >= len(files):
        raise NotFound("That message has no such file.")
    return files, at


class _Download(FileResponse):
    """It stops reading when the browser leaves."""

    chunk_size = 256 * KIB

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def stop_when_gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

        async with trio.open_nursery() as tasks:
            tasks.start_soon(stop_when_gone)
            await super().__call__(scope, receive, send)
            tasks.cancel_scope.cancel()
