"""What an ACP agent says and does in its turn, and what it asks to be allowed. No I/O."""

import json
import os
import re
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from meshpost.errors import MeshpostError
from meshpost.text import flattened, shortened
from meshpost.units import MIB
from node.agents.client_runner.adapter import MAX_SUBJECT, subject_of
from node.agents.client_runner.dialogue import PermissionRequest
from node.agents.client_runner.records import Event, RunInput, RunProgress
from node.agents.client_runner.request_text import COMMANDS, Edit, request_text
from node.agents.connect.settings import SERVER

MAX_ANSWER = 32 * MIB  # Characters of one message.
MAX_OPEN_CALLS = 200  # Past it, the oldest is forgotten.
# The protocol does not say whose a tool is, so this goes by how agents name an MCP server's.
_OURS = re.compile(
    rf"(mcp(__?|\.))?{SERVER}(/|__|\.)\w+|\w+ \({SERVER} MCP Server\)"
    rf"|(mcp_)?{SERVER}_(?!\w*__)\w+"  # But not `meshpost_prod__drop`, which is another server's.
)

Call = dict[str, Any]


class _Asked(NamedTuple):
    own: object  # The id of its JSON-RPC request.
    call: str
    is_announced: bool
    options: dict[str, str]  # Their ids, by kind.


class Turn:
    def __init__(self, run: RunInput, progress: RunProgress) -> None:
        self._run, self._progress = run, progress
        self.requests: dict[int, PermissionRequest] = {}
        self._numbers, self._asked = count(), dict[int, _Asked]()
        self._calls: dict[str, Call] = {}  # Those that have not ended.
        self._pieces: list[str] = []
        self._size, self._message = 0, None
        # It asks under an id that is no call's, and gives up on an answer without saying so.
        self.leaves_requests = False

    def update(self, update: Event) -> list[object]:
        """Returns the ids of the requests that it has stopped waiting on."""
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(text)}}:
                if update.get("messageId") not in (None, self._message):
                    self._note_text()
                    self._message = update["messageId"]
                self._pieces.append(text)
                self._size += len(text) + 1
                if self._size > MAX_ANSWER:
                    raise MeshpostError("The ACP agent's answer has no end. Ask it for less.")
            case {"sessionUpdate": "tool_call" | "tool_call_update", "toolCallId": str(name)}:
                return self._follow(name, update)
        return []

    def end(self) -> None:
        self._progress.answer = "".join(self._pieces).strip()
        self._note_text()

    def ask(self, own: object, asked: Event) -> int | None:
        """Returns its number if it needs nobody's leave."""
        given, listed = asked.get("toolCall"), asked.get("options")
        if not (isinstance(given, dict) and isinstance(listed, list)):
            raise MeshpostError(
                "The ACP agent asked for a permission, but not for what. Update it."
            )
        name, number = str(given.get("toolCallId")), next(self._numbers)
        call = self._calls.get(name, {}) | _given(given)
        options = {
            str(each.get("kind")): str(each.get("optionId"))
            for each in reversed(listed)
            if isinstance(each, dict)
        }
        self._asked[number] = _Asked(own, name, name in self._calls, options)
        if _is_ours(call) or self._reads_its_own(call):
            return number
        self.requests[number] = PermissionRequest(_summary(call), _text(call, self._run.cwd))
        return None

    def choose(self, number: int, is_allowed: bool) -> tuple[object, str | None]:
        """The request's id, and the option. An answer is for this once, never for always."""
        self.requests.pop(number, None)
        own, _, _, options = self._asked.pop(number)
        if is_allowed and "allow_once" not in options:
            self._progress.notes.append("It offered no way to allow that once, so it was not let.")
        return own, options.get("allow_once" if is_allowed else "reject_once")

    def give_up(self, own: object) -> list[object]:
        return self._drop([number for number, each in self._asked.items() if each.own == own])

    def give_up_all(self) -> list[object]:
        return self._drop(list(self._asked))

    def _drop(self, numbers: list[int]) -> list[object]:
        return [self.choose(number, is_allowed=False)[0] for number in numbers]

    def _follow(self, name: str, update: Event) -> list[object]:
        if update["sessionUpdate"] == "tool_call":
            self._note_text()
        elif name not in self._calls and all(each.call != name for each in self._asked.values()):
            return []
        call = self._calls[name] = self._calls.get(name, {}) | _given(update)
        has_ended = call.get("status") in ("completed", "failed")
        # Its arguments may follow the first news of it.
        if "noted" not in call and (has_ended or call.get("rawInput") or call.get("locations")):
            call["noted"] = summary = _summary(call)
            self._progress.notes.append(f"Called {summary}")
        if len(self._calls) > MAX_OPEN_CALLS:
            del self._calls[next(iter(self._calls))]
        if not has_ended:
            return []
        del self._calls[name]
        # An agent may give up on an answer without saying so, and go on.
        has_left = self.leaves_requests and not self._calls
        asked = self._asked.items()
        return self._drop(
            [n for n, e in asked if e.call == name or (has_left and not e.is_announced)]
        )

    def _note_text(self) -> None:
        self._progress.notes += filter(None, ["".join(self._pieces).strip()])
        self._pieces, self._size = [], 0

    def _reads_its_own(self, call: Call) -> bool:
        """The files of its mail, and the folders of its tasks."""
        folders = [os.path.realpath(each) for each in (self._run.files, self._run.tasks) if each]
        paths = [str(each.get("path")) for each in _listed(call, "locations")]
        return (
            call.get("kind") == "read"
            and not _has_command(call)  # It may do more than its kind says.
            and bool(paths)
            and all(
                path.isprintable()
                and any(map(Path(os.path.realpath(path)).is_relative_to, folders))
                for path in paths
            )
        )


def _given(update: Event) -> Call:
    return {name: value for name, value in update.items() if value is not None and name != "noted"}


def _listed(call: Call, name: str) -> list[Call]:
    found = call.get(name)
    return [each for each in found if isinstance(each, dict)] if isinstance(found, list) else []


def _has_command(call: Call) -> bool:
    given = call.get("rawInput")
    return isinstance(given, dict) and any(each in given for each in COMMANDS)


def _title(call: Call) -> str:
    return flattened(str(call.get("title") or call.get("name") or call.get("kind") or "a tool"))


def _is_ours(call: Call) -> bool:
    """A title that the model wrote itself, such as a command or a path, proves nothing."""
    name = str(call.get("name") or call.get("title"))
    parts = [call.get(each) for each in ("rawInput", "locations", "content")]
    is_named = "name" in call or "rawInput" in call or call.get("kind") in (None, "other")
    return bool(_OURS.fullmatch(name)) and is_named and name not in json.dumps(parts)


def _summary(call: Call) -> str:
    title, paths = _title(call), [each.get("path") for each in _listed(call, "locations")]
    summary = subject_of(title, call.get("rawInput") or {"path": paths})
    return shortened(title if summary[len(title) + 2 :] in title else summary, MAX_SUBJECT)


def _text(call: Call, folder: Path) -> str:
    edits, texts = [], []
    for each in _listed(call, "content"):
        match each:
            case {"type": "diff", "path": str(path), "newText": str(new)}:
                edits.append(Edit(path, str(each.get("oldText") or ""), new))
            case {"content": {"text": str(text)}}:
                texts.append(text)
    paths = [each.get("path") for each in _listed(call, "locations")]
    said = {"says": "\n".join(texts), "paths": paths}
    arguments = call.get("rawInput") or {name: each for name, each in said.items() if each}
    is_all_in_the_diff = edits and call.get("kind") == "edit"
    return request_text(_title(call), None if is_all_in_the_diff else arguments, edits, str(folder))
