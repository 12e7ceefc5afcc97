"""What agents' clients say: their events, the ACP dialogue, hook input, and their own records."""

import json
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

from meshpost.errors import MeshpostError
from meshpost.protocol.codec import decode, encode
from node.agents.client_runner import activation
from node.agents.client_runner.activation import ClientActivation, SavedSession
from node.agents.client_runner.program import ProcessExit, Program
from node.agents.hooks.dialects import DIALECTS, refusal
from scheduler.attached import transcripts
from tests.acp_stand_in import OPTIONS
from tests.fuzz.choices import Choices
from tests.fuzz.parsers import ID
from tests.fuzz.rules import check_error

AT = "2100-01-01T00:00:00Z"
TOKENS = {"input_tokens": 9, "output_tokens": 2}
EDIT = {"file_path": "/a", "old_string": "1\n", "new_string": "2\n", "command": ["ls", "-l"]}
TEXT, USE = {"type": "text", "text": "Hi."}, {"type": "tool_use", "name": "Edit", "input": EDIT}
CLAUDE = [
    {"type": "system", "subtype": "init", "session_id": "s"}
    | {"mcp_servers": [{"name": "meshpost", "status": "connected"}]},
    {"type": "system", "prompt_submit_outcome": {"reason": "No."}},
    {"type": "assistant"}
    | {"message": {"id": "m", "model": "gpt-4o", "usage": TOKENS, "content": [TEXT, USE]}},
    {"type": "user", "isSynthetic": True}
    | {"message": {"content": [{"text": "Output token limit hit."}]}},
    {"type": "control_request", "request_id": "r"}
    | {"request": {"subtype": "can_use_tool", "tool_name": "Edit", "input": EDIT}},
    {"type": "control_cancel_request", "request_id": "r"},
    {"subtype": "task_started", "task_id": "t", "task_type": "local_agent"},
    {"subtype": "task_updated", "task_id": "t", "patch": {"status": "killed"}},
    {"type": "result", "is_error": True, "errors": ["No."], "subtype": "error"}
    | {"permission_denials": [{"tool_use_id": "u", "tool_name": "Bash"}]},
    {"type": "result", "result": "Hi.", "stop_reason": "end_turn", "usage": TOKENS}
    | {"modelUsage": {"gpt-4o": {"inputTokens": 9, "cacheReadInputTokens": 1, "costUSD": 0.5}}},
]
CODEX = [
    {"type": "thread.started", "thread_id": "s"},
    {
        "type": "item.started",
        "item": {"id": "1", "type": "file_change", "changes": [{"path": "a"}]},
    },
    {
        "type": "item.completed",
        "item": {"type": "mcp_tool_call", "tool": "send", "arguments": EDIT},
    },
    {"type": "item.completed", "item": {"type": "agent_message", "text": "Hi."}},
    {"type": "error", "message": "No."},
    {"type": "turn.failed", "error": {"message": "No."}},
    {"type": "turn.completed", "usage": TOKENS | {"cached_input_tokens": 1}},
]
GEMINI = [
    {"type": "init", "session_id": "s", "model": "gemini-2.5-pro"},
    {"type": "message", "role": "assistant", "content": "Hi.", "delta": True},
    {"type": "tool_use", "tool_name": "edit", "parameters": EDIT},
    {"type": "tool_result", "error": {"type": "policy_violation", "message": "No."}},
    {"type": "error", "severity": "error", "message": "No."},
    {"type": "result", "status": "error", "error": {"message": "No."}, "stats": TOKENS},
    {"type": "result", "status": "success", "stats": {"models": {"m": TOKENS | {"cached": 1}}}},
]
EVENTS = {"claude": CLAUDE, "codex": CODEX, "gemini": GEMINI}

CALL = {"toolCallId": "1", "title": "Edit", "kind": "read", "locations": [{"path": "/a"}]}
CALL["content"] = [
    {"type": "diff", "path": "/a", "oldText": "1", "newText": "2"},
    {"content": TEXT},
]
UPDATES = [
    {"sessionUpdate": "agent_message_chunk", "messageId": "m", "content": TEXT},
    {"sessionUpdate": "tool_call", "rawInput": EDIT, **CALL},
    {"sessionUpdate": "tool_call_update", "toolCallId": "1", "status": "completed"},
    {"sessionUpdate": "usage_update", "cost": {"currency": "USD", "amount": 0.5}},
]
RESULTS = {
    "initialize": {"protocolVersion": 1, "authMethods": [{"id": "key"}], "agentInfo": {"name": "a"}}
    | {"agentCapabilities": {"loadSession": True, "sessionCapabilities": {"resume": {}}}},
    "session/new": {"sessionId": "s"},
    "session/prompt": {"stopReason": "end_turn", "usage": {"inputTokens": 9, "totalTokens": 9}},
}

# What Codex and Claude Code keep of a session.
RECORDS = [
    {"type": "session_meta", "payload": {"session_id": "s", "id": "s"}},
    {"type": "turn_context", "payload": {"model": "gpt-4o"}},
    {"type": "token_usage_record", "timestamp": AT, "payload": {"thread_id": "s", "usage": TOKENS}},
    {"timestamp": AT, "payload": {"call_id": "1", "output": "a: Read-only file system"}},
    {"timestamp": AT, "payload": {"type": "turn_aborted"}},
    {"type": "user", "message": f"## Message {ID} from pm@beta"},
    {"type": "assistant", "message": {"id": "m"}, "isSidechain": False},
    {"isApiErrorMessage": True, "timestamp": AT},
]
HOOK = {"session_id": "s", "transcript_path": "/t", "source": "startup", "agent_id": ""}
HOOK |= {"tool_name": "mcp__meshpost__receive", "tool_response": {"error": "No."}}


def line_of(value):
    """With the halves of characters that only JSON can carry."""
    return json.dumps(value, default=repr).replace(r"\\ud800", r"\ud800").encode() + b"\n"


class _Node:
    """It takes what can travel on the local API."""

    def __init__(self, spec, memory):
        self._answers = {
            "self": {"activation": ID, "agent": "pm", "inContainer": True}
            | {"settings": {"client": spec}},
            "memory.get": {"content": memory},
        }

    def call(self, op, /, **args):
        decode(encode(args))
        return self._answers.get(op)


def activate(spec, lines, folder, memory=None):
    """The answer of an activation whose client prints `lines(dialogue)`, with no process."""

    class Printing(Program):
        def run(self, start, take, after_each):
            for line in lines(self._dialogue):
                self._take_line(line, take)
                after_each()
                json.dumps(self._dialogue.outgoing)
            return ProcessExit(0, "")

    homes = dict.fromkeys(("CODEX_HOME", "GEMINI_CLI_HOME"), str(folder))
    with (
        patch.dict(os.environ, homes),
        patch.multiple(activation, Program=Printing, load_prices_meanwhile=lambda: None),
    ):
        return ClientActivation(_Node(spec, memory)).answer("Hello.")


def _events(choose, name):
    yield choose.vary(EVENTS[name][0]) if choose.one_in(4) else EVENTS[name][0]
    for _ in range(choose.below(5)):
        yield choose.vary(choose.pick(EVENTS[name][1:]))
    yield choose.vary(EVENTS[name][-1])


def _acp_messages(choose, dialogue):
    while choose and not dialogue.is_over:
        asked = [each for each in dialogue.outgoing if "method" in each and "id" in each][-1]
        answer = {"id": asked["id"], "result": choose.vary(RESULTS.get(asked["method"], {}))}
        request = {"toolCall": choose.vary(CALL), "options": OPTIONS}
        update = {"update": choose.vary(choose.pick(UPDATES))}
        others = [
            *[{"method": "session/update", "params": update}] * 4,
            *[{"id": "q", "method": "session/request_permission", "params": request}] * 2,
            {"method": "$/cancel_request", "params": {"requestId": "q"}},
            {"id": 9, "method": "fs/read_text_file"},
            {"id": asked["id"], "error": {"code": choose.pick([-32000, 1]), "message": "No."}},
        ]
        message = choose.pick(
            [answer] * (1 if asked["method"] == "session/prompt" else 30) + others
        )
        yield choose.vary(message) if choose.one_in(4) else message
        if choose.one_in(32):
            dialogue.cancel()


def clients(data):
    choose = Choices(data)
    name = choose.pick([*EVENTS, "acp"])
    record = b"".join(line_of(choose.vary(e) if choose.one_in(4) else e) for e in RECORDS)
    evidence = transcripts.judge(record + choose.take(choose.below(8)))
    assert evidence.answered <= evidence.present
    _hook(choose)

    def lines(dialogue):
        said = _acp_messages(choose, dialogue) if name == "acp" else _events(choose, name)
        return (line_of(each) for each in said)

    spec = {"name": name, "path": "client"}
    if name in ("claude", "acp"):
        spec["permissions"] = choose.pick(["allow", "deny"])
    memory = SavedSession(client=name, session=choose.pick([None, "s"])).as_memory()
    with tempfile.TemporaryDirectory() as folder:
        (day := Path(folder, "sessions/2100/01/01")).mkdir(parents=True)
        (day / "rollout-0-s.jsonl").write_bytes(record)
        try:
            assert isinstance(activate(spec, lines, folder, memory), str)
            activation.ADAPTERS["codex"].recorded("s", 0, 1e10)
        except MeshpostError as error:
            check_error(str(error))


def _hook(choose):
    """A hook ends quietly on any error, so one that has its event's name must meet none."""
    dialect = choose.pick(list(DIALECTS.values()))
    name = choose.pick([*dialect.moments, "Other"])
    event = json.loads(line_of(choose.vary(HOOK) | {"hook_event_name": name}))
    json.dumps(refusal(event))
    if question := dialect.question(event):
        assert decode(encode(question)).raw == question
        json.dumps(dialect.answer(name, "Mail."))
