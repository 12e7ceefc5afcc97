"""A meshpost message as an A2A one."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from a2a import types
from google.protobuf.json_format import MessageToDict, ParseDict

from meshpost.records import Json
from meshpost.text import quoted_path
from meshpost.units import MIB, show_size
from node.agents.a2a_runner.errors import Declined
from node.web.media_types import media_type

MAX_FILES, MAX_BYTES = 1_000, 32 * MIB  # They travel inside one request.


class Request(NamedTuple):
    sender: str
    texts: Sequence[str]
    files: Sequence[Json] = ()  # As the local API lists a message's attachments.
    data: Any = None

    def as_message(self, message_id: str, context: str, task: str) -> types.Message:
        if len(self.files) > MAX_FILES or sum(each["size"] for each in self.files) > MAX_BYTES:
            raise Declined(
                f"An a2a agent takes up to {MAX_FILES:,} files, of {show_size(MAX_BYTES)} in all. "
                "Send less, or a link."
            )
        parts = [types.Part(text=each) for each in self.texts if each.strip()]
        if self.data is not None:
            parts.append(_data_part(self.data))
        parts += map(_file_part, self.files)
        if not parts:
            raise Declined("It is empty, and A2A has no empty message. Write something.")
        return types.Message(
            message_id=message_id,
            context_id=context,
            task_id=task,
            role=types.Role.ROLE_USER,
            parts=parts,
            metadata={"meshpostFrom": self.sender},
        )


def _data_part(data: Any) -> types.Part:
    """As text if it has a number that a float, which is all that A2A has, would round."""
    part = ParseDict({"data": data, "mediaType": "application/json"}, types.Part())
    if MessageToDict(part)["data"] != data:
        part.text = json.dumps(data, ensure_ascii=False)
    return part


def _file_part(file: Json) -> types.Part:
    try:
        content = Path(file["path"] or "").read_bytes()
    except OSError:
        lost = quoted_path(file["name"])
        raise Declined(f"Its file {lost} is lost on this node. Send it again.") from None
    return types.Part(raw=content, filename=file["name"], media_type=media_type(file["name"]))
