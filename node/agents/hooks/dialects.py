"""What each client calls the moments of a turn, and how it wants to be answered. No I/O."""

from typing import Any

Json = dict[str, Any]

START, PROMPT, TOOL, STOP, HALT, END = "start", "prompt", "tool", "stop", "halt", "end"
AUTO = "*"  # In place of an agent: each session is one of its own.
# Bytes. Claude Code cuts at 10,000 characters, and Codex at 2,500 tokens of 4 bytes each.
ROOM = 9_500
# Only Claude Code's hook knows that a call is a subagent's, so it is asked before these tools.
BEFORE_TOOL = "PreToolUse"
MAIN_AGENT_TOOLS = ("receive", "end_turn")
NOT_FOR_SUBAGENTS = "That tool is for the main agent alone, whose mail it is. Go on without it."


class Dialect:
    def __init__(self, title: str, moments: dict[str, str], go_on: str, as_user: bool) -> None:
        self.title, self.moments, self.go_on = title, moments, go_on
        self.stop_becomes_prompt = as_user

    def moment(self, event: Json) -> str | None:
        # What a hook adds after a subagent's tool call never reaches the agent itself.
        if event.get("agent_id") or event["hook_event_name"] == BEFORE_TOOL:
            return None
        return self.moments.get(event["hook_event_name"])

    def question(self, event: Json) -> Json | None:
        """The arguments of the operation `hook`, or None if the event needs no answer."""
        moment = self.moment(event)
        if moment is None or (moment == START and event.get("source") == "compact"):
            return None
        # Gemini CLI ends a turn as usual even if the prompt was too large to send.
        if moment == STOP and event.get("prompt_response") == "[no response text]":
            moment = HALT
        result = event.get("tool_response") if event["hook_event_name"] == "AfterTool" else None
        return {
            "moment": moment,
            "session": as_text(event.get("session_id")),
            "transcript": as_text(event.get("transcript_path")),
            # Gemini CLI gives its model only the error of a tool that failed.
            "takes": not (isinstance(result, dict) and result.get("error")),
            "room": 0 if moment == STOP and self.stop_becomes_prompt else ROOM,
            "again": event.get("stop_hook_active") is True,
        }

    def answer(self, name: str, text: str) -> Json:
        if self.moments[name] == STOP:
            return {"decision": self.go_on, "reason": text}
        return {"hookSpecificOutput": {"hookEventName": name, "additionalContext": text}}


def refusal(event: Json) -> Json | None:
    """The answer to a subagent that is about to take the agent's mail, or to end its turn."""
    if event["hook_event_name"] != BEFORE_TOOL or not event.get("agent_id"):
        return None
    if event.get("tool_name") not in [f"mcp__meshpost__{tool}" for tool in MAIN_AGENT_TOOLS]:
        return None
    decision = {"permissionDecision": "deny", "permissionDecisionReason": NOT_FOR_SUBAGENTS}
    return {"hookSpecificOutput": {"hookEventName": BEFORE_TOOL, **decision}}


def as_text(value: object) -> str | None:
    return value if isinstance(value, str) and value.isprintable() else None


_SESSION = {"SessionStart": START, "SessionEnd": END}
_TURN = {"UserPromptSubmit": PROMPT, "PostToolUse": TOOL, "Stop": STOP}
_CLAUDE_ONLY = {"PostToolUseFailure": TOOL, "StopFailure": HALT, BEFORE_TOOL: TOOL}
_GEMINI_TURN = {"BeforeAgent": PROMPT, "AfterTool": TOOL, "AfterAgent": STOP}

DIALECTS = {
    "claude": Dialect("Claude Code", _SESSION | _TURN | _CLAUDE_ONLY, "block", as_user=False),
    "codex": Dialect("Codex", _SESSION | _TURN, "block", as_user=True),
    "gemini": Dialect("Gemini CLI", _SESSION | _GEMINI_TURN, "deny", as_user=True),
}
