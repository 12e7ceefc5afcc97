"""The files of a task that its caller gets as links. Each needs that caller's token."""

import time
from collections.abc import AsyncIterator
from functools import partial
from sqlite3 import Connection
from typing import NamedTuple

from a2a.utils.errors import A2AError, TaskNotFoundError
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from envelope.files import Attachment, attachments
from meshpost.units import KIB
from node.a2a import errors
from node.a2a.access import Access
from node.mail import messages
from node.mail.a2a import records, requests
from node.mail.a2a.records import OutsideTask
from node.mail.context import MailContext
from node.store.writer import Writer
from node.web.media_types import media_type

FILE_PATH = "/tasks/{task}/files/{message}/{place}"
BLOCK = 256 * KIB


class Downloads(NamedTuple):
    store: Writer
    mail: MailContext
    agent: str

    async def answer(self, request: Request) -> Response:
        access, named, db = request.auth, request.path_params, self.store.db
        try:
            with errors.translated():
                cutoff = requests.cutoff(self.mail, time.time())
                task = access.task(db, self.agent, named["task"], cutoff)
                file = _file_of(db, task, named["message"], named["place"])
                if not (file and self.mail.blobs.has(file.blob, file.size)):
                    raise TaskNotFoundError("That task has no such file, or no longer has it.")
        except A2AError as error:
            return errors.response(error, request.scope["path"])
        headers = {"content-length": str(file.size), "content-disposition": "attachment"}
        return StreamingResponse(self._blocks(access, file), 200, headers, media_type(file.name))

    async def _blocks(self, access: Access, file: Attachment) -> AsyncIterator[bytes]:
        for start in range(0, file.size, BLOCK):
            try:
                access.caller(self.store.db, self.agent)
            except A2AError:
                return  # Its caller sees that the answer is shorter than was announced.
            size = min(BLOCK, file.size - start)
            yield await self.mail.copier.offload(
                partial(self.mail.blobs.read, file.blob, start, size)
            )


def _file_of(db: Connection, task: OutsideTask, message_id: str, place: str) -> Attachment | None:
    own = {task.said, *(each.message for each in records.turns(db, task.message))}
    for _, number in messages.with_ids(db, [message_id]):
        if number in own:
            files = attachments(messages.get(db, number).files)
            return next((each for at, each in enumerate(files) if str(at) == place), None)
    return None
