"""The real Claude Code and Codex at their limits: of permission, and of a model's output."""

import json
import re
from contextlib import closing

import pytest

from node.agents.cost import Cost, priced
from tests.model_server import CUT, INPUT_TOKENS, OUTPUT_TOKENS, REFUSED, Call, Failure, Stopped
from tests.real_clients import TIMEOUT, Gate, Hired, RealClient
from tests.system.harness import eventually
from tests.system.real_client_fixtures import alpha, client, no_network

__all__ = ["alpha", "client", "no_network"]

LOCKED = {"claude": ["--disallowedTools", "Bash"], "codex": ["--sandbox", "read-only"]}


@pytest.fixture
def claude(tmp_path):
    with closing(RealClient("claude", tmp_path / "client")) as client:
        yield client


def test_watch_reaches_no_further_than_the_client(alpha, client, tmp_path):
    ran, agent = tmp_path / "ran", Hired(alpha, client.agent(*LOCKED[client.name]))
    client.model.will(
        [
            Call("watch", kind="cmd", args=["touch", str(ran)]),
            Call("watch", kind="log", args=[str(tmp_path / "private.log"), "."]),
            Call("watch", kind="log", args=["build.log", "FAILED"]),
        ]
    )
    agent.mail("Go.")

    agent.ended()
    told = client.model.requests[-1].text
    assert "may not use sentinels.cmd" in told
    assert "only its own folders" in told
    [armed] = [e for e in alpha.call("watch.list", all=True)["items"] if agent.name in e["owner"]]
    assert str(client.cwd / "build.log") in armed["waitingFor"]
    assert not ran.exists()


def test_a_kind_that_the_operator_names_is_armed(alpha, claude, tmp_path):
    ran, agent = tmp_path / "ran", Hired(alpha, claude.agent(tools=["*", "sentinels.cmd"]))
    claude.model.will(Call("watch", kind="cmd", args=["touch", str(ran)], to="user"))
    agent.mail("Go.")
    agent.ended()
    eventually(ran.exists)


@pytest.mark.parametrize("why", [CUT, REFUSED])
def test_an_answer_that_stays_cut_or_refused_is_a_failure_that_the_asker_hears(alpha, client, why):
    agent = Hired(alpha, client.agent(reply="stdout"))
    client.model.otherwise = Stopped(why, "The first step is")
    sent = agent.mail("What are the steps?")
    assert "Ask for less, or in other words" in agent.ended(1, "failed")["error"]
    assert "Ask for less" in str(alpha.call("trace", id=sent.id))


def test_an_answer_that_claude_code_had_continued_is_sent_whole(alpha, claude):
    agent = Hired(alpha, claude.agent(reply="stdout"))
    looking = Stopped(CUT, "Let me"), [" look.", Call("agents")]
    claude.model.will(*looking, Stopped(CUT, "One, tw"), Stopped(CUT, "o,"), " three.")
    assert alpha.client().ask(agent.name, "Count.", wait=TIMEOUT).body == "One, two, three."


def test_claude_codes_tokens_include_its_subagents_and_each_is_counted_once(alpha, claude):
    agent, prices = Hired(alpha, claude.agent()), []
    for number in (1, 2):
        claude.model.will(Call("Agent", description="Look", prompt="Be the subagent."))
        agent.mail("Delegate.")
        used, requests = agent.ended(number), claude.model.requests
        assert any("Delegate." not in each.text for each in requests)
        assert used["inputTokens"] == len(requests) * INPUT_TOKENS
        assert used["outputTokens"] == len(requests) * OUTPUT_TOKENS
        prices.append(used["usd"] / len(requests))
    assert prices[0] == pytest.approx(prices[1]) and prices[0] > 0


def test_a_model_that_nobody_knows_has_no_price_and_history_has_the_command(alpha, client):
    agent = Hired(alpha, client.agent("--model", "scripted", *client.shell_allowed))
    client.model.will(client.shell("echo heron"))
    agent.mail("Go.")
    used = agent.ended()
    assert (used["usd"], used["unpricedTokens"]) == (None, 2 * (INPUT_TOKENS + OUTPUT_TOKENS))
    said = [each["content"] for each in alpha.client().pages("history", agent=agent.name)]
    [call] = [each for each in said if each.startswith("Called ")]
    assert "echo heron" in call


def test_codex_is_priced_by_the_list_with_its_subagents(alpha, tmp_path):
    def answer(request):
        if "Delegate." not in request.text:
            return "Looked."
        if spawned := re.search(r'"agent_id": ?"([\w-]+)"', request.text):
            return (
                "Done." if "Looked." in request.text else Call("wait_agent", targets=[spawned[1]])
            )
        return codex.subagent("Be the subagent.")

    with closing(RealClient("codex", tmp_path / "codex")) as codex:
        agent, codex.model.otherwise = Hired(alpha, codex.agent("--model", "gpt-4.1")), answer
        each = priced(Cost(INPUT_TOKENS, OUTPUT_TOKENS), "gpt-4.1").usd
        for number in (1, 2):
            codex.model.will()
            agent.mail("Delegate.")
            used, requests = agent.ended(number), codex.model.requests
            assert any("Delegate." not in each.text for each in requests) == (number == 1)
            assert used["inputTokens"] == len(requests) * INPUT_TOKENS
            assert used["usd"] == pytest.approx(len(requests) * each)


def test_what_an_interrupted_turn_used_is_counted_at_once_and_only_once(alpha, client, tmp_path):
    gate, agent = Gate(tmp_path), Hired(alpha, client.agent(*client.shell_allowed))
    client.model.will(client.shell("true"), client.shell(gate.command))
    agent.mail("Run the build.")
    eventually(gate.is_reached, TIMEOUT)
    agent.mail("Stop.", "P0")
    both = agent.ended(1, "cancelled"), agent.ended(2)
    assert both[0]["inputTokens"] >= INPUT_TOKENS
    assert sum(each["inputTokens"] for each in both) == len(client.model.requests) * INPUT_TOKENS


def test_mail_is_unread_if_a_hook_of_the_clients_blocks_the_prompt(alpha, client):
    folder = client.cwd / f".{client.name}"
    folder.mkdir()
    guard = {"type": "command", "command": "grep -q secret || exit 0; echo No. >&2; exit 2"}
    settings = json.dumps({"hooks": {"UserPromptSubmit": [{"hooks": [guard]}]}})
    (folder / ("settings.json" if client.name == "claude" else "hooks.json")).write_text(settings)
    client.skip_first_run()
    agent = Hired(alpha, client.agent())
    agent.mail("Hello.")
    agent.ended()  # So that the next is a conversation that goes on.
    sent = agent.mail("Here is a secret.")
    assert "its model was never asked" in agent.ended(2, "failed")["error"]
    assert alpha.call("trace", id=sent.id)["state"] == "delivered"


def test_what_the_tool_fetched_comes_again_if_the_model_then_fails(alpha, client):
    agent, sent = Hired(alpha, client.agent()), []

    def fetch(body):
        return lambda _: sent.append(agent.mail(body)) or Call("receive")

    client.model.will(fetch("Tea is at four."), fetch("Lunch is at noon."), Failure(529))
    agent.mail("Go.")
    agent.ended(1, "failed")
    agent.ended(2)
    listed = alpha.call("signals", agent=agent.name)["items"]
    repeated = {e["payload"]["body"] for e in listed if e["redelivered"]}
    assert repeated == {"Go.", "Lunch is at noon."}
    assert [alpha.call("trace", id=each.id)["state"] for each in sent] == ["read"] * 2
