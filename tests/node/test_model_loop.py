"""The loop and the providers' real SDKs against the scripted model, with no node."""

import asyncio
import json
import threading

import pytest
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.tools import ToolDefinition

from meshpost.errors import MeshpostError
from node.agents.model_runner.conversation import CUT_OFF, Conversation
from node.agents.model_runner.loop import MAX_CALLS, ModelLoop, Result
from node.agents.model_runner.provider import Provider
from scheduler.config.model_spec import ModelSpec
from tests.model_server import INPUT_TOKENS, OUTPUT_TOKENS, Call, Failure, ModelServer

KEY = "sk-test-4f9a1c7e2b"
APIS = {
    "/v1/messages": {"provider": "anthropic"},
    "/v1/chat/completions": {"provider": "openai"},
    "/v1/responses": {"provider": "openai", "api": "responses"},
}


class Agent:
    """Its tools answer with their `text`, and its store is a list."""

    def __init__(self, model, path):
        self.model, self.path = model, path
        self.steps, self.called, self.told = [], [], []
        schema = {"type": "object", "properties": {"text": {"type": "string"}}}
        self.definitions = [
            ToolDefinition(name=name, parameters_json_schema=schema, strict=False)
            for name in ("echo", "mail", "end_turn")
        ]

    async def call(self, name, arguments):
        self.called.append(name)
        return Result(arguments.get("text", "ok"), name == "mail", name == "end_turn")

    async def store(self, step):
        self.steps.append(step)

    def turn(self, prompt, *script, memory=None, **settings):
        self.model.will(*script)
        spec = ModelSpec(name="small", retry_delay_ms=1, **APIS[self.path], **settings)
        provider = Provider(spec, KEY, f"{self.model.url}/v1", self.told.append)
        memory = memory or (self.steps[-1].memory if self.steps else None)
        return asyncio.run(ModelLoop(spec, provider, self, self.store).run(memory, prompt))


@pytest.fixture(params=APIS)
def agent(request):
    with ModelServer() as model:
        yield Agent(model, request.param)
        for each in model.requests:
            assert each.path == request.param
            assert_acceptable(each)


def assert_acceptable(request):
    """What providers insist on: each call has one result, before anything else is said."""
    waiting = []
    for message in request.messages:
        content = message.get("content")
        for part in content if isinstance(content, list) else [message]:
            result = part.get("tool_use_id") or part.get("tool_call_id")
            if result or part.get("type") == "function_call_output":
                waiting.remove(result or part["call_id"])
            elif part.get("type") in ("tool_use", "function_call"):
                waiting.append(part.get("call_id") or part["id"])
            else:
                assert not waiting
                assert part.get("text") or part.get("content") or part.get("tool_calls")
            waiting += [each["id"] for each in part.get("tool_calls", ())]
    assert not waiting


def test_a_turn_runs_calls_until_the_model_stops_and_counts_its_tokens(agent):
    assert agent.turn("Hello.", ["Looking.", Call("echo", text="pong")], "Finished.") == "Finished."
    assert "pong" in agent.model.requests[1].text
    assert KEY in json.dumps(agent.model.requests[0].headers)
    assert sum(each.cost.input for each in agent.steps) == 2 * INPUT_TOKENS
    assert sum(each.cost.output for each in agent.steps) == 2 * OUTPUT_TOKENS


def test_a_turn_that_is_cut_off_at_any_step_can_be_resumed(agent):
    calls = [Call("echo", text="one"), Call("echo", text="two")]
    agent.turn("First.", calls, ["Bye.", Call("end_turn")])
    cut_off = []
    for step in list(agent.steps):
        agent.turn("Second.", memory=step.memory)
        [request] = agent.model.requests
        assert_acceptable(request)
        assert request.text.index("First.") < request.text.index("Second.")
        cut_off.append(request.text.count(CUT_OFF))
    assert cut_off == [0, 2, 1, 0, 1, 0]


def test_a_conversation_that_cannot_be_read_fails_with_the_way_out(agent):
    with pytest.raises(MeshpostError, match="meshpost agents forget"):
        agent.turn("Hello.", memory=b'[{"kind": "of a later release"}]')


def test_end_turn_runs_last_and_the_text_before_it_is_the_answer(agent):
    assert agent.turn("Go.", ["Bye.", Call("end_turn"), Call("echo"), Call("end_turn")]) == "Bye."
    assert agent.called == ["echo", "end_turn"]
    assert len(agent.model.requests) == 1


def test_a_turn_does_not_end_on_mail_that_the_model_has_not_read(agent):
    agent.turn("Go.", [Call("mail", text="Stop the deploy."), Call("end_turn")], "Seen.")
    assert agent.called == ["mail"]
    assert "Stop the deploy." in agent.model.requests[1].text


def test_an_empty_answer_ends_the_turn_and_is_not_sent_back(agent):
    assert agent.turn("Go.", Call("echo"), " ") == ""
    assert agent.turn("Again.", "Here.") == "Here."


def test_steps_and_calls_are_capped(agent):
    with pytest.raises(MeshpostError, match=r"2 steps.*maxSteps"):
        agent.turn("Go.", [Call("echo")] * (MAX_CALLS + 1), Call("echo"), max_steps=2)
    assert len(agent.called) == MAX_CALLS + 1
    assert len(agent.model.requests) == 2


def test_errors_that_may_pass_are_tried_again(agent):
    busy = Failure(429, headers={"Retry-After": "1"})
    assert agent.turn("Go.", Failure(500), Failure(0), busy, Failure(529), "Up.") == "Up."
    assert len(agent.told) == 4
    assert "Retry 3 of 6 in 1.0 s" in agent.told[2]


def test_retries_are_capped_and_a_silent_provider_counts_as_failing(agent):
    released = threading.Event()
    agent.model.otherwise = lambda request: released.wait() and "Late."
    with pytest.raises(MeshpostError, match="agents retry"):
        agent.turn("Go.", retries=1, request_timeout_ms=100)
    released.set()
    assert len(agent.told) == 1


def test_a_refusal_is_not_tried_again_and_no_text_keeps_the_key(agent):
    script = Failure(500, f"Bad {KEY}"), [KEY, Call("echo", text=KEY)], Failure(401, f"No {KEY}")
    with pytest.raises(MeshpostError, match=r"No \[key\].*_API_KEY") as failure:
        agent.turn(f"Is it {KEY}?", *script)
    assert len(agent.model.requests) == 3
    assert KEY not in repr([failure.value, agent.told, agent.steps])


def test_a_full_conversation_becomes_notes_with_the_prompt_and_unread_results_kept(agent):
    agent.turn("Old mail. " * 300, "Noted.", context_tokens=2_000)
    news = Call("echo", text="fresh " * 200)
    agent.turn("New mail.", news, "My notes.", "Done.", context_tokens=2_000)
    _, summarising, after = agent.model.requests
    assert "Old mail." in summarising.text
    assert summarising.tools == []
    assert "Old mail." not in after.text
    assert all(each in after.text for each in ("My notes.", "New mail.", "fresh " * 200))
    assert sum(each.cost.input for each in agent.steps) == 4 * INPUT_TOKENS


def test_a_provider_that_finds_it_too_long_gets_it_shorter_even_with_no_summary(agent):
    refusal = Failure(400, "This model's maximum context length is 8000 tokens.")
    if agent.path == "/v1/messages":
        refusal = Failure(413)
    agent.turn("Old mail. " * 5_000, "Noted.")
    assert agent.turn("New mail.", refusal, refusal, "Fits.") == "Fits."
    first, _, last = agent.model.requests
    assert len(last.text) < len(first.text) / 2
    assert "New mail." in last.text


def test_mail_that_cannot_fit_is_refused_and_not_remembered(agent):
    with pytest.raises(MeshpostError, match="contextTokens is 2,000"):
        agent.turn("x" * 9_000, context_tokens=2_000)
    assert agent.steps == agent.model.requests == []


def test_broken_arguments_and_repeated_ids_are_stored_in_a_form_that_can_be_sent_back():
    broken = [ToolCallPart("echo", '{"text": ', "same"), ToolCallPart("echo", "[1]", "same")]
    calls = Conversation.resume(None, "Go.").add_answer(ModelResponse(broken))
    assert [each.args for each in calls] == [{"INVALID_JSON": '{"text": '}, {"INVALID_JSON": "[1]"}]
    assert calls[0].tool_call_id != calls[1].tool_call_id


@pytest.mark.parametrize(("key", "advice"), [(None, "is not set"), ("sk-a\nb", "Copy it again")])
def test_a_missing_or_garbled_key_is_named_before_any_request(key, advice):
    spec = ModelSpec(provider="openai", name="small", key_env="MY_KEY")
    with pytest.raises(MeshpostError, match=f"MY_KEY.*{advice}"):
        Provider(spec, key, "http://127.0.0.1:1/v1", print)
