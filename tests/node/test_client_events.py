"""An event of a shape that no known client prints fails the activation with its cause."""

import pytest

from meshpost.errors import MeshpostError
from tests.fuzz.clients import EVENTS, activate, line_of


def answer(name, folder, *events):
    return activate({"name": name}, lambda _: map(line_of, events), folder)


@pytest.mark.parametrize(
    ("name", "event", "cause"),
    [
        ("claude", {"type": "result", "result": 7}, "'result' must be text"),
        ("claude", {"type": "result", "modelUsage": {"m": "much"}}, "Expected a map"),
        ("claude", {"type": "assistant", "message": {"content": [{"text": 1}]}}, "'text'"),
        ("claude", {"type": "result", "is_error": True, "errors": [None]}, "'errors'"),
        ("codex", {"type": "turn.completed", "usage": {"input_tokens": "9"}}, "'input_tokens'"),
        ("codex", {"type": "thread.started", "thread_id": "\ud800"}, "session's id"),
        ("codex", {"type": "thread.started", "thread_id": "a\0"}, "session's id"),
        ("gemini", {"type": "result", "stats": 3}, "'stats' must be a map"),
        ("gemini", {"type": "result", "error": {"message": True}}, "'message'"),
    ],
)
def test_a_field_of_the_wrong_type_is_named(name, event, cause, tmp_path):
    with pytest.raises(MeshpostError, match=f"cannot read.*{cause}.*agents retry pm"):
        answer(name, tmp_path, EVENTS[name][0], event)


def test_a_negative_count_is_none(tmp_path):
    said = {"type": "message", "role": "assistant", "content": "Hi."}
    end = {"type": "result", "status": "success", "stats": {"input_tokens": -1}}
    assert answer("gemini", tmp_path, EVENTS["gemini"][0], said, end) == "Hi."


def test_a_sessions_id_is_no_pattern(tmp_path):
    said = {"type": "item.completed", "item": {"type": "agent_message", "text": "Hi."}}
    begun = {"type": "thread.started", "thread_id": "**"}
    assert answer("codex", tmp_path, begun, said, {"type": "turn.completed"}) == "Hi."
