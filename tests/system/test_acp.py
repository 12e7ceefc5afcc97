"""`client: acp` when the agent goes wrong, and permission requests, with a stand-in."""

import json
import sys
from contextlib import closing
from pathlib import Path

import pytest

from meshpost.errors import MeshpostError, Refused
from node.agents.client_runner import program
from node.agents.client_runner.acp import AcpDialogue
from node.agents.client_runner.records import CommandLine, RunInput, RunProgress
from tests.browser import http_client
from tests.real_clients import Hired
from tests.system.harness import TIMEOUT, eventually

STAND_IN = str(Path(__file__).parents[1] / "acp_stand_in.py")
COMMAND = "rm -rf build\necho \x1b[2J<b>done</b>"
RUN = {"toolCallId": "1", "title": "Run", "kind": "execute", "rawInput": {"command": COMMAND}}
ASK = [{"ask": RUN}, "tell the answer"]
ALLOWED, DENIED = (f'"optionId": "{each}_once"' for each in ("allow", "reject"))


@pytest.fixture(scope="module")
def alpha(make_shared_node):
    return make_shared_node("alpha")


@pytest.fixture
def user(alpha, new_agent):
    return alpha.client(new_agent(alpha))


@pytest.fixture
def start(alpha, user, tmp_path):
    def hire_and_mail(steps, mode="plain", timeout="1h", grace="5s", **client):
        client |= {"name": "ACP", "path": sys.executable, "args": ["-S", STAND_IN, mode]}
        entry = {"client": client, "cwd": str(tmp_path), "input": "body", "reply": "stdout"}
        agent = Hired(alpha, entry | {"timeoutMs": timeout, "graceMs": grace})
        agent.sent = user.send(agent.name, json.dumps(steps))
        return agent

    return hire_and_mail


def answer(user):
    [only] = user.receive(wait=TIMEOUT)
    return only.body


def request(alpha):
    [only] = eventually(lambda: alpha.call("held")["items"])
    return only


def history(agent):
    return "\n".join(e["content"] for e in agent.node.call("history", agent=agent.name)["items"])


def heard(folder):
    return list(map(json.loads, (folder / "heard.jsonl").read_text().splitlines()))


@pytest.mark.parametrize(
    ("steps", "how", "advice"),
    [
        ([{"print": "Welcome!"}], {}, "printed 'Welcome!', which is no message of the protocol"),
        ([{"say": "Half"}, "die"], {}, "failed with status 7: Out of luck. Check"),
        ([], {"mode": "log-in"}, "it offers api-key): Authentication required. Log in to it"),
        (["hang"], {"timeout": "1s", "grace": "0.2s"}, "timeoutMs"),
    ],
)
def test_an_agent_that_goes_wrong_fails_with_the_next_step_and_the_mail_stays(
    alpha, start, steps, how, advice
):
    agent = start(steps, **how)
    assert advice in agent.ended(1, "failed")["error"]
    assert alpha.call("trace", id=agent.sent.id)["state"] == "delivered"
    assert eventually(lambda: alpha.at_work() == [])


def test_an_agent_that_never_answers_before_the_prompt_is_given_up_on(monkeypatch, tmp_path):
    monkeypatch.setattr(program, "SETUP_WAIT", 0.2)
    monkeypatch.setattr(program.signal, "signal", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    dialogue = AcpDialogue(RunInput("", None, [], tmp_path, None, None), RunProgress())
    with pytest.raises(MeshpostError, match=r"did not answer `initialize` within .* Run it by"):
        program.Program(sys.executable, dialogue).run(
            CommandLine([STAND_IN, "mute"], ""), dialogue.read, lambda: None
        )


def test_a_p0_cancels_the_turn_and_its_request(alpha, start, tmp_path):
    agent = start([{"ask": RUN}, "wait for a cancel"], "log-in", auth="api-key", permissions="ask")
    request(alpha)
    agent.mail("[]", "P0")
    agent.ended(1, "cancelled")
    agent.node.call("agents.stop", name=agent.name)
    assert "session/cancel" in [each.get("method") for each in heard(tmp_path)]
    assert "Stop reason: cancelled." in history(agent)
    assert eventually(lambda: alpha.call("held")["items"] == [])


@pytest.mark.parametrize(
    ("client", "said", "noted"),
    [
        ({}, DENIED, "unless the operator sets `permissions: ask`"),
        ({"permissions": "Allow"}, ALLOWED, "Allowed: Run: rm -rf build"),
        ({"permissions": "ask", "permissionTimeout": "0.2s"}, DENIED, "approved it in time"),
    ],
)
def test_a_request_that_nobody_answers(alpha, start, user, client, said, noted):
    agent = start(ASK, **client)
    assert said in answer(user)
    assert noted in history(agent)
    assert alpha.client(agent.name).inbox() == alpha.call("held")["items"] == []


def test_a_request_is_approved_by_its_id_alone_and_outlives_the_node(alpha, start, user):
    start(ASK, permissions="ask")
    asked = request(alpha)
    shown = alpha.run("held", asked["id"]).stdout
    assert "│     rm -rf build\n│     echo \\x1b[2J<b>done</b>\n" in shown
    assert "--all leaves out 1 request to use a tool" in alpha.run("approve", "--all").stdout
    with pytest.raises(Refused, match="Only the operator"):
        user.call("approve", ids=[asked["id"]])
    with pytest.raises(Refused, match="permissions: ask"):
        user.call("permission.ask", key="1", text="Let me.")

    alpha.restart()
    assert request(alpha)["id"] == asked["id"]
    alpha.run("approve", asked["id"])
    assert ALLOWED in answer(user)
    assert "permission" not in [each.kind for each in alpha.client().inbox()]


def test_the_console_shows_a_diff_and_decides_it(alpha, start, user):
    diff = {"type": "diff", "path": "a.py", "oldText": "x = 1\n", "newText": "x = '<b>'\n"}
    edit = {"toolCallId": "2", "title": "Edit a.py", "kind": "edit", "content": [diff]}
    agent = start([{"ask": edit}, "tell the answer", *ASK], permissions="ask")
    first = request(alpha)
    [need] = [n for n in alpha.call("attention")["nodes"][0]["needs"] if n["kind"] == "held"]
    with closing(http_client(alpha)) as console:
        assert "-x = 1\n+x = &#39;&lt;b&gt;&#39;" in console.get("/").text
        console.post("/do/approve", data={"through": need["message"]})
        assert request(alpha) == first
        console.post("/do/approve", data={"message": need["message"]})
    eventually(lambda: request(alpha) != first)
    alpha.call("deny", all=True, reason="Not today.")
    assert answer(user).count("_once") == 2
    assert "Allowed: Edit a.py" in history(agent)
    assert "operator denied it: Not today." in history(agent)


def test_a_request_ends_with_its_agent(alpha, start, tmp_path):
    agent = start([{"ask": RUN}, {"until": "go"}, "die"], permissions="ask")
    asked = request(alpha)
    (tmp_path / "go").touch()
    agent.ended(1, "failed")
    assert "No held message" in alpha.run("approve", asked["id"], code=1).stderr


@pytest.mark.parametrize(
    ("client", "advice"),
    [
        ("acp", "path: PROGRAM"),
        ("{name: acp, path: gemini --acp}", "the rest in `args`"),
        ("{name: codex, permissions: ask}", "cannot answer codex's requests"),
        ("{name: claude, permissions: yes}", "ask"),
        ("{name: claude, auth: key}", "Only an ACP agent"),
    ],
)
def test_a_bad_client_is_refused_with_its_line(alpha, tmp_path, client, advice):
    (tmp_path / "node.yaml").write_text(f"agents:\n  coder:\n    client: {client}\n")
    assert advice in alpha.run("config", "check", tmp_path / "node.yaml", code=2).stderr
