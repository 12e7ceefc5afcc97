"""A caller's task in the protocol's types: its status, its result and its history."""

from sqlite3 import Connection

from a2a.types import a2a_pb2 as wire
from google.protobuf.json_format import ParseDict

from envelope.files import attachments
from envelope.message import MESSAGE, Message
from meshpost.protocol.data import data_from_text
from meshpost.protocol.outside import OUTSIDE
from meshpost.units import MIB
from node.files.blobs import Blobs
from node.mail import messages
from node.mail.a2a import records, requests, states
from node.mail.a2a.records import OutsideTask
from node.mail.tasks import wording
from node.web.media_types import media_type
from scheduler.sentinels.notices import LEFT_OUT

INLINE = 4 * MIB  # Of one message's files. Those past it are links.
HISTORY = 4 * MIB  # Of text. Older turns are left out.

STATES = {
    states.SUBMITTED: wire.TASK_STATE_SUBMITTED,
    states.WORKING: wire.TASK_STATE_WORKING,
    states.INPUT_REQUIRED: wire.TASK_STATE_INPUT_REQUIRED,
    states.COMPLETED: wire.TASK_STATE_COMPLETED,
    states.CANCELED: wire.TASK_STATE_CANCELED,
    states.REJECTED: wire.TASK_STATE_REJECTED,
    states.FAILED: wire.TASK_STATE_FAILED,
}


class TaskView:
    def __init__(
        self, db: Connection, blobs: Blobs, url: str, task: OutsideTask, inline: int = INLINE
    ) -> None:
        self._db, self._blobs, self._url, self._task, self._inline = db, blobs, url, task, inline
        self._said = messages.load(db, [task.said]).get(task.said) if task.said else None
        self._result = self._said if task.state == states.COMPLETED else None

    def whole(self, history: int | None, with_artifacts: bool = True) -> wire.Task:
        return wire.Task(
            id=self._task.id,
            context_id=self._task.context,
            status=self.status(),
            artifacts=self.artifacts() if with_artifacts else None,
            history=self._history(history),
        )

    def status(self) -> wire.TaskStatus:
        task, said, note = self._task, self._said, self._task.note
        status = wire.TaskStatus(state=STATES[task.state])
        status.timestamp.FromMilliseconds(int(task.changed_at * 1000))
        if self._result:  # Which files, and why, is told in words that name the worker's folders.
            is_short = LEFT_OUT in wording.facts_of(self._result)
            said, note = None, "Some of its files could not be sent." if is_short else None
        parts = [wire.Part(text=note)] if note else []
        parts += self._parts(said, self._inline) if said else []
        if parts:
            own_id = said.id if said and not note else f"{task.id}-{int(task.changed_at * 1e6)}"
            status.message.CopyFrom(self._message(own_id, wire.ROLE_AGENT, parts))
        return status

    def artifacts(self) -> list[wire.Artifact]:
        parts = self._parts(self._result, self._inline) if self._result else []
        names = {"text": "report", "data": "data"}
        return [
            wire.Artifact(
                artifact_id=f"{self._task.id}-{place}",
                name=part.filename or names[part.WhichOneof("content") or ""],
                parts=[part],
            )
            for place, part in enumerate(parts, 1)
        ]

    def direct_answer(self) -> wire.Message | None:
        """If its worker has said that the result is a reply, and no work to be looked up."""
        if not (self._result and wording.facts_of(self._result).get("direct") is True):
            return None
        parts = self._parts(self._result, self._inline)
        return self._message(self._result.id, wire.ROLE_AGENT, parts) if parts else None

    def _history(self, most: int | None) -> list[wire.Message]:
        found, room = list[wire.Message](), HISTORY
        for turn in records.turns(self._db, self._task.message)[::-1][:most]:
            message = messages.load(self._db, [turn.message]).get(turn.message)
            if message is None or not (parts := self._parts(message, 0)):
                continue
            if found and (room := room - message.size) < 0:
                break
            own_id = wording.facts_of(message)[OUTSIDE]["messageId"] if _is_callers(message) else ""
            role = wire.ROLE_USER if own_id else wire.ROLE_AGENT
            found.append(self._message(own_id or message.id, role, parts))
        return found[::-1]

    def _message(self, own_id: str, role: wire.Role, parts: list[wire.Part]) -> wire.Message:
        task = self._task
        return wire.Message(
            message_id=own_id, task_id=task.id, context_id=task.context, role=role, parts=parts
        )

    def _parts(self, message: Message, room: int) -> list[wire.Part]:
        text, data = message.body, None
        if message.kind == MESSAGE and message.data and not message.automatic:
            data = data_from_text(message.data)
        elif message.kind != MESSAGE and not _is_callers(message):
            # Of a notice, only what the worker wrote. The rest is the nodes' words for a giver.
            facts = wording.facts_of(message)
            text, data = (
                wording.report_in(message) or str(facts.get("notes") or ""),
                facts.get("data"),
            )
        parts = [wire.Part(text=text)] if text.strip() else []
        if data is not None:
            parts.append(ParseDict({"data": data}, wire.Part(media_type="application/json")))
        for place, file in enumerate(attachments(message.files)):
            part = wire.Part(filename=file.name, media_type=media_type(file.name))
            if room and file.size <= room and self._blobs.has(file.blob, file.size):
                part.raw, room = self._blobs.read(file.blob, 0, file.size), room - file.size
            else:
                part.url = f"{self._url}/tasks/{self._task.id}/files/{message.id}/{place}"
            parts.append(part)
        return parts


def _is_callers(message: Message) -> bool:
    return message.kind == requests.KIND
