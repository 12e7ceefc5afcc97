"""What each client calls the moments of a turn, and how it wants to be answered. No I/O."""

from typing import Any

Json = dict[str, Any]

START, PROMPT, TOOL, STOP, HALT, END = "start", "prompt", "tool", "stop", "halt", "end"
# Bytes. Claude Code cuts at 10,000 characters, and Codex at 2,500 tokens of 4 bytes each.
ROOM = 9_500


class Dialect:
    def __init__(self, title: str, moments: dict[str, str], go_on: str, as_user: bool) -> None:
        self.title, self.moments, self.go_on = title, moments, go_on
        self.stop_becomes_prompt = as_user

    def question(self, event: Json) -> Json | None:
        """The arguments of the operation `hook`, or None if the event needs no answer."""
        moment = self.moments.get(event["hook_event_name"])
        # What a hook adds after a subagent's tool call never reaches the agent itself.
        if moment is None or event.get("agent_id"):
            return None
        if moment == START and event.get("source") == "compact":
            return None
        session = event.get("session_id")
        return {
            "moment": moment,
            "session": session if isinstance(session, str) else None,
            "room": 0 if moment == STOP and self.stop_becomes_prompt else ROOM,
            "again": event.get("stop_hook_active") is True,
        }

    def answer(self, name: str, text: str) -> Json:
        if self.moments[name] == STOP:
            return {"decision": self.go_on, "reason": text}
        return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}


_SESSION = {"SessionStart": START, "SessionEnd": END}
_TURN = {"UserPromptSubmit": PROMPT, "PostToolUse": TOOL, "Stop": STOP}
_FAILURES = {"PostToolUseFailure": TOOL, "StopFailure": HALT}
_GEMINI_TURN = {"BeforeAgent": PROMPT, "AfterTool": TOOL, "AfterAgent": STOP}

DIALECTS = {
    "claude": Dialect("Claude Code", _SESSION | _TURN | _FAILURES, "block", as_user=False),
    "codex": Dialect("Codex", _SESSION | _TURN, "block", as_user=True),
    "gemini": Dialect("Gemini CLI", _SESSION | _GEMINI_TURN, "deny", as_user=True),
}
