"""A model that refuses, is cut off or runs out of context, through the providers' real SDKs."""

import pytest

from meshpost.errors import MeshpostError
from tests.model_dialects import DIALECTS
from tests.model_server import CUT, OUTPUT_TOKENS, REFUSED, Call, Failure, ModelServer, Raw, Stopped
from tests.node.test_model_loop import APIS, Agent, assert_acceptable

pytestmark = pytest.mark.slow
CHAT = "/v1/chat/completions"


@pytest.fixture(params=APIS)
def agent(request):
    with ModelServer() as model:
        yield Agent(model, request.param)
        for each in model.requests:
            assert_acceptable(each)


only_chat = pytest.mark.parametrize("agent", [CHAT], indirect=True)


def chat_answer(finish_reason, usage=(100, 10), **message):
    body, _ = DIALECTS[CHAT]("1", "small", [])
    body["choices"][0] |= {"finish_reason": finish_reason}
    body["choices"][0]["message"] |= message
    counts = ("prompt_tokens", "completion_tokens", "total_tokens")
    return Raw(200, body | {"usage": dict(zip(counts, (*usage, sum(usage)), strict=True))})


def llama_cpp(context, says_its_size=True):
    """It counts four characters to a token."""

    def answer(request):
        if (size := len(request.text) // 4) <= context:
            return "Notes. " * 3_000 if "Write the notes" in request.text else "Fits."
        error = {"code": 400, "type": "exceed_context_size_error", "message": "Try increasing it"}
        sizes = {"n_prompt_tokens": size, "n_ctx": context} if says_its_size else {}
        return Raw(400, {"error": error | sizes})

    return answer


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        (Stopped(CUT, "The three steps are: first"), "was cut off.*maxOutputTokens"),
        (Stopped(CUT), "wrote no answer.*reasoning.*maxOutputTokens"),
        (Stopped(REFUSED), "refused to answer"),
        (Stopped(REFUSED, "First", Call("echo")), "refused to answer"),
    ],
)
def test_a_cut_or_refused_answer_fails_and_leaves_the_conversation_as_it_was(agent, answer, why):
    agent.turn("Old mail.", "Noted.")
    with pytest.raises(MeshpostError, match=why):
        agent.turn("Hard mail.", answer)
    assert agent.called == []
    assert sum(each.cost.output for each in agent.steps) == 2 * OUTPUT_TOKENS

    assert agent.turn("Easy mail.", "Here.") == "Here."
    assert "Old mail." in agent.model.requests[0].text
    assert "Hard mail." not in agent.model.requests[0].text


def test_earlier_text_is_no_answer_either_and_what_was_done_is_remembered(agent):
    with pytest.raises(MeshpostError, match="cut off"):
        agent.turn("Go.", ["Let me look.", Call("echo", text="deployed")], Stopped(CUT, "It i"))
    assert agent.steps[-1].note.startswith("It i\n[Cut short")
    agent.turn("Go.")
    assert "deployed" in agent.model.requests[0].text
    assert "It i" not in agent.model.requests[0].text


@only_chat
def test_a_cut_call_is_not_run_and_its_text_is_not_the_answer(agent):
    assert agent.turn("Go.", Stopped(CUT, Call("echo"), "And th"), Call("end_turn")) == ""
    assert agent.called == ["end_turn"]


@only_chat
def test_a_refusal_is_passed_on_in_the_models_words(agent):
    with pytest.raises(MeshpostError, match=r"refused to answer: I will not\. Ask"):
        agent.turn("Go.", chat_answer("stop", refusal="I will not."))


@only_chat
@pytest.mark.parametrize("message", [{"reasoning_content": "Hm"}, {"content": "<think>Hm"}])
def test_reasoning_that_takes_the_whole_limit_is_a_failure(agent, message):
    with pytest.raises(MeshpostError, match="cut off"):
        agent.turn("Go.", chat_answer("length", **message))


@only_chat
def test_an_answer_that_the_full_context_cut_is_asked_for_again_after_compacting(agent):
    agent.turn("Old mail. " * 1_500, "Noted.")
    cut = chat_answer("length", usage=(4_000, 96), content="The ans")
    assert agent.turn("New mail.", cut, "My notes.", "The answer.") == "The answer."
    assert "Old mail." not in agent.model.requests[-1].text
    with pytest.raises(MeshpostError, match="maxOutputTokens"):
        agent.turn("More mail.", cut, max_output_tokens=96)


@pytest.mark.parametrize("says_its_size", [True, False])
def test_a_server_with_a_far_smaller_context_than_the_settings_say_goes_on(agent, says_its_size):
    agent.turn("Old mail. " * 10_000, "Noted.")
    agent.model.otherwise = llama_cpp(2_048, says_its_size)
    assert agent.turn("New mail.") == "Fits."
    assert "New mail." in agent.model.requests[-1].text
    assert ("Notes." in agent.model.requests[-1].text) == says_its_size


@only_chat
def test_mail_that_the_server_cannot_take_fails_alone_and_costs_no_memory(agent):
    agent.model.otherwise = llama_cpp(2_048)
    agent.turn("Old mail.")
    with pytest.raises(MeshpostError, match=r"exceed_context_size_error.*contextTokens"):
        agent.turn("Long mail. " * 1_000)
    assert agent.turn("New mail.") == "Fits."
    [request] = agent.model.requests
    assert "Old mail." in request.text


@only_chat
def test_unread_results_stay_whole_however_often_the_notes_are_cut(agent):
    agent.turn("Old mail. " * 1_000, "Noted.")
    full, mail = Failure(413), Call("mail", text="Stop the deploy.")
    assert agent.turn("New mail.", mail, full, "Notes. " * 900, full, "Seen.") == "Seen."
    assert agent.model.requests[-1].text.count("Stop the deploy.") == 1


@only_chat
@pytest.mark.parametrize(
    ("status", "words"),
    [
        (400, "request (9000 tokens) exceeds the available context size (8192 tokens)"),
        (500, "Context size has been exceeded."),
        (400, "tokens to keep from the initial prompt is greater than the context length"),
        (400, "prompt too long; exceeded max context length by 12 tokens"),
        (400, "The input (9000 tokens) is longer than the model's context length (8192 tokens)."),
        (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192."),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 8192"),
        (400, "The input token count (9000) exceeds the maximum number of tokens allowed"),
        (400, "input length and `max_tokens` exceed context limit: 8000 + 4096 > 8192"),
        (400, "This model's maximum prompt length is 8192"),
        (400, "Your request exceeded model token limit: 8192"),
    ],
)
def test_each_servers_words_for_a_full_context_lead_to_compacting(agent, status, words):
    agent.turn("Old mail.", "Noted.")
    assert agent.turn("New mail.", Failure(status, words), "My notes.", "Fits.") == "Fits."
    assert agent.told == []


@only_chat
def test_a_limit_on_the_rate_is_waited_out_whatever_its_words(agent):
    agent.turn("Old mail.", "Noted.")
    limited = Failure(429, "The input token count per minute exceeds your quota.")
    assert agent.turn("New mail.", limited, "Here.") == "Here."
