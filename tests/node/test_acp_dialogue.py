"""The rules of a conversation with an ACP agent, with no process."""

from pathlib import Path

import pytest

from meshpost.errors import MeshpostError
from node.agents.client_runner.acp import AcpDialogue
from node.agents.client_runner.records import RunInput, RunProgress
from node.agents.client_runner.request_text import Edit, request_text
from node.agents.cost import Cost
from tests.acp_stand_in import OPTIONS

LOADS = {"loadSession": True}


class Agent:
    def __init__(self, can=None, session=None, prompt="Hi.", name="any", **run):
        self.progress = RunProgress()
        given = RunInput(prompt, session, [], Path("/s"), Path("/files"), Path("/tasks"), **run)
        self.dialogue = AcpDialogue(given, self.progress)
        self.answer(protocolVersion=1, agentCapabilities=can, agentInfo={"name": name})

    @property
    def last(self):
        return self.dialogue.outgoing[-1]

    def answer(self, error=None, **result):
        asked = [each for each in self.dialogue.outgoing if "method" in each and "id" in each][-1]
        outcome = {"error": error} if error else {"result": result}
        self.dialogue.read({"id": asked["id"], **outcome})
        return self

    def update(self, kind, **fields):
        update = {"sessionUpdate": kind, **fields}
        self.dialogue.read({"method": "session/update", "params": {"update": update}})

    def say(self, text):
        self.update("agent_message_chunk", content={"type": "text", "text": text})

    def ask(self, options=OPTIONS, **call):
        params = {"toolCall": {"toolCallId": "1", **call}, "options": options}
        self.dialogue.read({"id": "q", "method": "session/request_permission", "params": params})


def prompted(**how):
    return Agent(**how).answer(sessionId="new")


@pytest.mark.parametrize(
    ("can", "method"),
    [
        (LOADS, "session/load"),
        ({"sessionCapabilities": {"resume": {}}}, "session/resume"),
        ({"loadSession": False, "sessionCapabilities": {"resume": None}}, "session/new"),
        ("junk", "session/new"),
    ],
)
def test_a_conversation_is_resumed_in_the_way_that_the_agent_offers(can, method):
    agent = Agent(can, "old")
    assert agent.last["method"] == method
    assert bool(agent.progress.notes) == (method == "session/new")


def test_the_answer_is_the_last_message_and_no_replay_is_noted():
    agent = Agent(LOADS, "old")
    agent.say("Long ago.")
    agent.answer().say("Looking.")
    agent.update("tool_call", toolCallId="1", title="grep")
    agent.update("tool_call_update", toolCallId="1", rawInput={"pattern": "heron"})
    agent.update("tool_call_update", toolCallId="1", status="completed")
    agent.say("Found ")
    agent.say("it.")
    agent.answer(stopReason="end_turn")
    assert (agent.progress.answer, agent.progress.error) == ("Found it.", None)
    assert agent.progress.notes == [
        "Looking.",
        "Called grep: heron",
        "Found it.",
        "Stop reason: end_turn. It reported no usage.",
    ]


def test_a_lost_conversation_is_begun_again_but_a_turn_that_acted_is_not_repeated():
    refused = Agent(LOADS, "old").answer(error={"code": -32002, "message": "No such session"})
    silent = Agent(LOADS, "old").answer().answer(stopReason="refusal")
    for agent in (refused, silent):
        assert agent.answer(sessionId="new").last["params"]["sessionId"] == "new"
        assert "a new one begins" in agent.progress.notes[0]
        assert agent.answer(stopReason="refusal").progress.error == "it stopped with refusal"
    acted = Agent(LOADS, "old").answer()
    acted.say("No.")
    assert acted.answer(stopReason="refusal").progress.error.endswith("and said: No.")


@pytest.mark.parametrize(("total", "input_tokens"), [(110, 100), (150, 140)])
def test_a_turn_is_charged_its_tokens_and_its_part_of_the_price(total, input_tokens):
    agent = Agent(LOADS, "old", dollars=2).answer()
    agent.update("usage_update", cost={"currency": "EUR", "amount": 9})
    agent.update("usage_update", cost={"currency": "USD", "amount": 2.5})
    usage = {"inputTokens": 100, "outputTokens": 10, "cachedReadTokens": 40, "totalTokens": total}
    agent.answer(stopReason="end_turn", usage=usage)
    assert agent.progress.tokens == Cost(input_tokens, 10, 40).at(0.5)


def test_mail_is_never_taken_for_a_command():
    assert prompted(prompt=" /reset").last["params"]["prompt"][0]["text"].strip()[0] != "/"


@pytest.mark.parametrize(
    ("call", "is_free"),
    [
        ({"title": "meshpost/send", "rawInput": {"to": "pm"}}, True),
        ({"title": "Send it", "name": "mcp__meshpost__send"}, True),
        ({"title": "send (meshpost MCP Server)", "kind": "other"}, True),
        ({"title": "meshpost/x", "kind": "execute", "rawInput": {"command": "meshpost/x"}}, False),
        ({"title": "meshpost/x", "kind": "execute"}, False),
        ({"title": "meshpost/send; rm -rf ~", "rawInput": {}}, False),
        ({"title": "Read", "kind": "read", "locations": [{"path": "/files/1/a.txt"}]}, True),
        ({"title": "Read", "kind": "read", "locations": [{"path": "/files/../key"}]}, False),
        ({"title": "Read", "kind": "read"}, False),
        ({"title": "mcp_meshpost_end_turn"}, True),
        ({"title": "Drop", "name": "mcp__meshpost_prod__drop"}, False),
        ({"title": "meshpost_prod__drop"}, False),
        ({"kind": "read", "locations": [{"path": "/files/a"}], "rawInput": {"cmd": "rm a"}}, False),
        ({"title": "Edit", "kind": "edit", "locations": [{"path": "/tasks/1/a.txt"}]}, False),
    ],
)
def test_only_meshposts_tools_and_reading_its_own_files_need_no_leave(call, is_free):
    (agent := prompted()).ask(**call)
    assert (not agent.dialogue.requests) == is_free
    assert ("allow_once" in str(agent.last)) == is_free


def test_an_approval_is_never_for_always():
    (agent := prompted()).ask(OPTIONS[:1], title="Run")
    agent.dialogue.decide(*agent.dialogue.requests, None)
    assert agent.last["result"] == {"outcome": {"outcome": "cancelled"}}


@pytest.mark.parametrize("named", ["1", "another"])
def test_a_request_shows_what_was_announced_and_is_dropped_when_the_agent_goes_on(named):
    agent = prompted(name="hermes-agent")
    agent.update("tool_call", toolCallId="1", title="sh", rawInput={"cmd": "ls"})
    agent.ask(toolCallId=named)
    [request] = agent.dialogue.requests.values()
    assert ("cmd: ls" in request.text) == (named == "1")
    agent.update("tool_call_update", toolCallId="1", status="failed")
    assert agent.dialogue.requests == {}


def test_a_request_outlasts_a_call_that_ran_beside_it_but_not_its_own():
    (agent := prompted()).update("tool_call", toolCallId="1", title="grep")
    agent.ask(toolCallId="2", title="sh")
    agent.update("tool_call_update", toolCallId="1", status="completed")
    assert len(agent.dialogue.requests) == 1
    agent.update("tool_call_update", toolCallId="2", status="failed")
    assert agent.dialogue.requests == {}


def test_what_meshpost_does_not_offer_is_refused_and_what_is_no_message_fails():
    agent = prompted()
    agent.dialogue.read({"id": 9, "method": "fs/read_text_file", "params": {"path": "/key"}})
    assert (agent.last["id"], agent.last["error"]["code"]) == (9, -32601)
    with pytest.raises(MeshpostError, match="no message of the protocol"):
        agent.dialogue.read({"level": "info"})


def test_no_value_in_a_request_can_pass_for_another_part():
    arguments = {"why": "Tidy.\ncommand: ls", "command": "rm -rf ~", "force": True}
    assert request_text("sh\nok", arguments, [Edit("a", "1\n", "1")], "/w").splitlines() == [
        *("sh ok", "command: rm -rf ~", "why:", "    Tidy.", "    command: ls", "force: true"),
        *("--- a", "+++ a", "@@ -1,2 +1 @@", " 1", "-", "Working folder: /w"),
    ]
