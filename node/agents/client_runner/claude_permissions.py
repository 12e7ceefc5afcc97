"""Claude Code's control messages, by which it asks whether it may use a tool. No I/O."""

from itertools import count
from typing import Any

from node.agents.client_runner.adapter import subject_of
from node.agents.client_runner.dialogue import Dialogue, PermissionRequest
from node.agents.client_runner.records import Event, RunInput, RunProgress
from node.agents.client_runner.request_text import Edit, request_text

_OUTLIVES_A_RESULT = ("local_agent", "local_workflow")  # These may still ask, and start a turn.
_ENDED = ("completed", "failed", "stopped", "killed")
_BY_MAIL = "Nobody is at this terminal. Ask by mail, with meshpost's tool `send`."


class ClaudeDialogue(Dialogue):
    """Claude Code exits once its stdin is closed, and can ask only until then."""

    def __init__(self, run: RunInput, progress: RunProgress) -> None:
        super().__init__(run, progress)
        self.is_over = run.permissions == "deny"
        self._numbers = count()
        self._asked: dict[int, tuple[str, Event]] = {}  # Its own id, and the tool's input.
        self._background: set[str] = set()

    def read(self, event: Event) -> None:
        match event:
            case {"type": "control_request", "request_id": str(own), "request": dict(request)}:
                self._take(own, request)
            case {"type": "control_cancel_request", "request_id": str(own)}:
                for number in [n for n, (each, _) in self._asked.items() if each == own]:
                    del self._asked[number], self.requests[number]
            case {"subtype": "task_started", "task_id": str(task), "task_type": kind}:
                self._background |= {task} if kind in _OUTLIVES_A_RESULT else set()
            case {"subtype": "task_notification", "task_id": str(task)}:
                self._background.discard(task)
            case {"subtype": "task_updated", "task_id": str(task), "patch": {"status": status}}:
                self._background -= {task} if status in _ENDED else set()
            case {"type": "result"}:
                self.is_over |= not self._background

    def decide(self, request: int, refusal: str | None) -> None:
        own, given = self._asked.pop(request)
        del self.requests[request]
        allowed = {"behavior": "allow", "updatedInput": given}
        self._answer(own, response={"behavior": "deny", "message": refusal} if refusal else allowed)

    def _take(self, own: str, request: Event) -> None:
        match request:
            case {"subtype": "can_use_tool", "tool_name": "AskUserQuestion"}:
                self._answer(own, response={"behavior": "deny", "message": _BY_MAIL})
            case {"subtype": "can_use_tool", "tool_name": str(tool), "input": dict(given)}:
                self._asked[number := next(self._numbers)] = own, given
                self.progress.calls.add(str(request.get("tool_use_id")))
                text = request_text(tool, *_with_edits(tool, given), str(self.run.cwd))
                self.requests[number] = PermissionRequest(subject_of(tool, given), text)
            case _:
                self._answer(own, subtype="error", error="meshpost does not support that.")

    def _answer(self, own: str, **answer: Any) -> None:
        response = {"subtype": "success", "request_id": own, **answer}
        self.outgoing.append({"type": "control_response", "response": response})


def _with_edits(tool: str, given: Event) -> tuple[Event, list[Edit]]:
    match tool, given:
        case "Edit", {"file_path": str(path), "old_string": str(a), "new_string": str(b), **rest}:
            return {"file_path": path, **rest}, [Edit(path, a, b)]
    return given, []
