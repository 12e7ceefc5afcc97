"""A caller's message as mail: its text and data become the body, and its files attachments."""

import hashlib
import json
import mimetypes
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from a2a.types import a2a_pb2 as wire
from google.protobuf.json_format import MessageToDict

from envelope.files import check_names
from envelope.message import utf8_size
from meshpost.errors import BadInput, CannotStore
from meshpost.text import flattened
from meshpost.units import show_size
from node.files import attachments
from node.files.copying import Copier
from node.mail.tasks.contract import MAX_CALLERS_ID
from scheduler.sentinels.paths import WatchedPath

MAX_PARTS = 100


class Contents(NamedTuple):
    body: str
    files: Mapping[str, bytes]


def contents_of(message: wire.Message, body_limit: int) -> Contents:
    if message.role != wire.ROLE_USER:
        raise BadInput("A caller's message has the role ROLE_USER.")
    if max(len(message.message_id), len(message.context_id)) > MAX_CALLERS_ID:
        raise BadInput(f"A messageId or contextId has at most {MAX_CALLERS_ID} characters.")
    if len(message.parts) > MAX_PARTS:
        raise BadInput(f"A message has at most {MAX_PARTS} parts. Send an archive.")
    texts, files = [], dict[str, bytes]()
    for place, part in enumerate(message.parts, 1):
        if part.WhichOneof("content") == "raw":
            name = (
                part.filename or f"part-{place}{mimetypes.guess_extension(part.media_type) or ''}"
            )
            files[f"part-{place}/{name}" if name in files else name] = part.raw
        else:
            texts.append(_as_text(part))
    check_names(list(files))
    body = "\n\n".join(texts)
    if not (body.strip() or files):
        raise BadInput("The message is empty. Give it some text, data or a file.")
    if utf8_size(body) > body_limit:
        raise BadInput(f"A message has at most {show_size(body_limit)} of text. Send it as a file.")
    return Contents(body, files)


def digest_of(message: wire.Message, caller: str, agent: str) -> str:
    sent = message.SerializeToString(deterministic=True)
    return hashlib.sha256(f"{caller} {agent} ".encode() + sent).hexdigest()


@asynccontextmanager
async def stored(copier: Copier, files: Mapping[str, bytes]) -> AsyncIterator[str | None]:
    """Gives their manifest. Store the message inside the block."""
    if not files:
        yield None
        return
    try:
        with copier.blobs.scratch_folder() as folder:
            named = await copier.offload(partial(_write, folder, files))
            async with copier.attach(named) as attached:
                yield attached.manifest
    except OSError as error:
        raise CannotStore(f"Cannot store a caller's files: {error.strerror}.") from None
    finally:
        copier.store.touch(attachments.RELEASED)


def _write(folder: Path, files: Mapping[str, bytes]) -> list[tuple[str, WatchedPath]]:
    """No name that a caller has chosen is a path here."""
    named = [(name, WatchedPath(name, folder / str(at))) for at, name in enumerate(files)]
    for name, place in named:
        place.path.write_bytes(files[name])
    return named


def _as_text(part: wire.Part) -> str:
    match part.WhichOneof("content"):
        case "text":
            return str(part.text)
        case "url":
            name = f" to {flattened(part.filename)}" if part.filename else ""
            return f"A link{name}, which has not been fetched: {flattened(part.url)}"
        case "data":
            try:
                return json.dumps(_whole(MessageToDict(part.data)), ensure_ascii=False)
            except ValueError:
                raise BadInput("A data part has a number that JSON cannot hold.") from None
    raise BadInput("Each part needs one of text, raw, url and data.")


def _whole(value: object) -> object:
    """Protocol buffers make every number a float, and an agent should read 7 as 7."""
    if isinstance(value, dict):
        return {key: _whole(value[key]) for key in sorted(value)}
    if isinstance(value, list):
        return [_whole(each) for each in value]
    is_whole = isinstance(value, float) and value.is_integer() and abs(value) <= 2**53
    return int(value) if is_whole and isinstance(value, float) else value
