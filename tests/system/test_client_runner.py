"""`client:` agents: Gemini CLI's adapter against a stand-in, and what can go wrong for any."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from node.agents.client_runner.activation import ADAPTERS, SavedSession
from node.agents.client_runner.records import RunProgress
from node.agents.cost import Cost
from tests.real_clients import Gate, Hired
from tests.system.harness import TIMEOUT, eventually

STAND_IN = Path(__file__).parents[1] / "gemini_stand_in.py"


@pytest.fixture(scope="module")
def alpha(make_shared_node):
    return make_shared_node("alpha")


@pytest.fixture
def own(tmp_path):
    """The user's own folder of Gemini CLI."""
    (tmp_path / ".gemini").mkdir()
    (tmp_path / ".gemini/oauth_creds.json").write_text("{}")
    return tmp_path / ".gemini"


@pytest.fixture
def hire(alpha, own, tmp_path):
    program = tmp_path / "gemini"
    program.write_text(f"#!{sys.executable}\n{STAND_IN.read_text()}")
    program.chmod(0o755)
    env = {"HOME": str(tmp_path), "GEMINI_CLI_HOME": "", "PATH": f"{tmp_path}:/usr/bin:/bin"}
    return lambda client="gemini": Hired(alpha, {"client": client, "env": env, "reply": "stdout"})


def shown(agent, body):
    return json.loads(agent.node.client().ask(agent.name, body, wait=TIMEOUT).body)


def test_gemini_gets_the_tools_beside_its_users_settings_which_do_not_change(hire, own):
    written = '\ufeff{"ui": {"theme": "dusk"},\r\n "mcpServers": {"db": {"command": "db"}}}\r\n'
    (own / "settings.json").write_bytes(written.encode())
    agent = hire({"name": " Gemini", "args": "--model 'big one'"})

    seen = shown(agent, "tools")
    assert {"send", "end_turn"} <= set(seen["tools"])
    assert seen["model"] == "big one"
    assert seen["settings"]["ui"] == {"theme": "dusk"}
    folder, tasks = seen["settings"]["context"]["includeDirectories"]
    assert folder.endswith(f"attachments/default/{agent.name}")
    assert tasks.endswith(f"tasks/default/{agent.name}")
    assert list(seen["settings"]["mcpServers"]) == ["db", "meshpost"]
    assert seen["settings"]["mcpServers"]["meshpost"]["env"]["MESHPOST_TOKEN"] == "$MESHPOST_TOKEN"
    assert (own / "settings.json").read_bytes() == written.encode()
    assert (agent.ended()["inputTokens"], agent.ended()["outputTokens"]) == (50, 7)


def test_gemini_gets_a_p1_after_its_tool_call(alpha, hire, new_agent, tmp_path):
    agent, gate, asker = hire(), Gate(tmp_path), alpha.client(new_agent(alpha))
    asker.send(agent.name, f"run: {gate.command}")
    eventually(gate.is_reached)
    agent.mail("Use the blue branch.", "P1")
    gate.open()

    (answer,) = asker.receive(wait=TIMEOUT)
    (context,) = json.loads(answer.body)["context"]
    assert "Use the blue branch." in context


def test_a_client_with_no_cwd_works_in_a_folder_without_the_nodes_key(alpha, hire):
    agent = hire()
    shown(agent, "run: touch made")
    assert list(alpha.home.rglob("made")) == [
        alpha.home / "workspaces/default" / agent.name / "made"
    ]


def test_gemini_takes_no_address_for_a_file_and_no_mail_for_a_command(alpha, hire, tmp_path):
    (tmp_path / "alphabet.txt").write_text("Private.")
    entry = {"client": {"name": "gemini", "path": str(tmp_path / "gemini")}, "reply": "stdout"}
    entry |= {"cwd": str(tmp_path), "env": {"HOME": str(tmp_path), "GEMINI_CLI_HOME": ""}}
    prompt = shown(Hired(alpha, entry), "Read @alphabet.")["prompt"]
    assert "from user\\@alpha (" in prompt
    assert "Private." not in prompt
    assert shown(Hired(alpha, entry | {"input": "body"}), "/init")["prompt"].endswith("\n/init")


def test_a_conversation_goes_on_until_it_is_lost_or_the_operator_ends_it(alpha, hire, own):
    agent = hire()
    shown(agent, "The word is heron.")
    assert "heron" in shown(agent, "What was it?")["earlier"]

    shutil.rmtree(own / "tmp")
    assert shown(agent, "The word is stork.")["earlier"] == ""
    assert "stork" in shown(agent, "What was it?")["earlier"]
    history = alpha.call("history", agent=agent.name)["items"]
    assert sum("a new one begins" in each["content"] for each in history) == 1

    alpha.call("agents.forget", name=agent.name)
    assert shown(agent, "What was it?")["earlier"] == ""


@pytest.mark.parametrize(
    ("body", "advice"),
    [
        ("fail: The quota is used up.", "failed with status 1: The quota is used up. Check"),
        ("fail: Error resuming session", "failed with status 1"),
        ("quit", "did not finish its turn"),
        ("overflow", "too large for the context"),
        ("warning: Loop detected, stopping execution", "did not finish its turn: Loop detected"),
        ("error: Maximum session turns exceeded", "did not finish its turn: Maximum session"),
    ],
)
def test_a_turn_that_goes_wrong_fails_with_the_cause_and_is_not_run_twice(hire, own, body, advice):
    agent = hire()
    agent.mail(body)
    assert advice in agent.ended(1, "failed")["error"]
    assert len(list((own / "tmp").iterdir())) == 1


def test_a_client_that_is_not_set_up_fails_with_the_next_step(hire, own, tmp_path):
    def error(agent):
        agent.mail("Hello.")
        return agent.ended(1, "failed")["error"]

    assert "Install it" in error(hire({"name": "claude", "path": str(tmp_path / "absent")}))
    (own / "oauth_creds.json").unlink()
    assert "set GEMINI_API_KEY" in error(hire())
    for text, advice in [("{", "is not valid JSON"), ('{"hooks": 1}', "of the wrong shape")]:
        (own / "settings.json").write_text(text)
        assert advice in error(hire())


@pytest.mark.parametrize(
    ("client", "advice"),
    [
        ("cursor", "claude"),
        ("{name: claude, args: [--settings=mine.json]}", ".claude/settings.json"),
        ("{name: gemini, args: --resume latest}", "--resume clashes"),
        ('{name: codex, args: "-m \'big"}', "as a list"),
    ],
)
def test_a_bad_client_is_refused_with_its_line(alpha, tmp_path, client, advice):
    (tmp_path / "node.yaml").write_text(f"agents:\n  coder:\n    client: {client}\n")
    said = alpha.run("config", "check", tmp_path / "node.yaml", code=2).stderr
    assert advice in said
    assert "agents.coder.client" in said


def test_a_person_cannot_run_the_runner(alpha):
    assert "Only the node runs this" in alpha.run("run-client", code=1).stderr


@pytest.mark.parametrize("memory", [None, b"\xff\x00", b"[]", b'{"client":"codex","session":"1"}'])
def test_another_runners_memory_is_not_resumed(memory):
    assert SavedSession.from_memory("claude", memory).session is None


@pytest.mark.parametrize(
    ("saved", "totals", "used"),
    [
        ({}, 300, 300),
        ({"session": "1", "input_tokens": 500}, 800, 300),
        ({"session": "1", "input_tokens": 250}, 300, 300),  # The client began its count again.
        ({"session": "1"}, 9_000, 100),  # The last release kept no totals for Claude Code.
    ],
)
def test_a_run_is_charged_only_its_own_part_of_the_clients_totals(saved, totals, used):
    progress = RunProgress(tokens=Cost(100), totals=Cost(totals))
    assert progress.tokens_used(SavedSession(client="claude", **saved).totals).input == used


@pytest.mark.parametrize(
    ("client", "events", "note"),
    [
        (
            "gemini",
            [{"type": "tool_use", "tool_name": "read_file", "parameters": {"file_path": "a.py"}}],
            "Called read_file: a.py",
        ),
        (
            "codex",
            [
                {"type": when, "item": {"id": "1", "type": "file_change", "changes": changes}}
                for changes in [[{"path": "a.py"}, {"path": "b.py"}]]
                for when in ("item.started", "item.completed")
            ],
            "Called file_change: a.py b.py",
        ),
    ],
)
def test_the_history_names_the_files_of_a_call_once(client, events, note):
    progress = RunProgress()
    for event in events:
        ADAPTERS[client].read(event, progress)
    assert progress.notes == [note]
