"""The scheduler's commands, as an operator and an agent use them."""

import json

import pytest

from tests.system.harness import eventually

CHATTY = r"""printf 'out \033[2J\n'; echo err >&2
meshpost signal step.done --useful --data '{"n": 1}'
while [ "$(meshpost boundary --json | tee "$0")" = "[]" ]; do :; done
meshpost wait"""


@pytest.fixture(scope="module")
def node(make_shared_node):
    return make_shared_node("alpha", {"agents": {"broken": {"command": ["sh", "-c", "exit 3"]}}})


def add_project(node, folder, name, text):
    (folder / f"{name}.yaml").write_text(f"name: {name}\n{text}")
    return node.run("project", "add", f"{name}.yaml", cwd=folder, code=None)


def test_an_operator_follows_a_turn_from_its_prompt_to_its_log(node, tmp_path):
    taken = tmp_path / "taken.json"
    agents = {"pm": {"command": ["sh", "-c", CHATTY, str(taken)]}}
    added = add_project(node, tmp_path, "story", f"task: Tell it.\nagents: {json.dumps(agents)}")
    assert "project start story" in added.stderr
    follower = node.start("events", "--follow", "--json")
    node.run("project", "start", "Story")
    [activation] = node.json("activations", "--agent", "story/pm")
    node.run("send", "story/pm", "urgent", "-p", "P1")

    log = node.run("logs", activation["id"][-8:], "--follow").stdout
    assert "out \\x1b[2J\n" in log
    assert "err\n" in log
    assert "\x1b[2J" in node.json("logs", activation["id"])["log"]
    assert [each["payload"]["body"] for each in json.loads(taken.read_text())] == ["urgent"]
    kinds = [each["kind"] for each in node.json("signals", "--agent", "story/pm")]
    assert sorted(set(kinds)) == ["coordination.wait_for_signal", "message.created", "step.done"]
    assert "completed" in node.run("activations", "--agent", "story/pm").stdout
    assert "step.done" in node.run("signals").stdout
    assert "│ Tell it." in node.run("history", "story/pm").stdout
    assert "activation.completed" in node.run("events").stdout
    seen = (json.loads(line) for line in follower.stdout)
    assert any(each["event"] == "activation.completed" for each in seen)


def test_a_failure_shows_in_the_list_and_under_the_log(node):
    node.run("send", "broken", "go")
    [failed] = eventually(
        lambda: [a for a in node.call("activations", agent="broken")["items"] if a["error"]]
    )
    assert "status 3" in node.run("activations", "--agent", "broken").stdout
    assert "status 3" in node.run("logs", failed["id"]).stderr


def test_a_mistake_in_a_project_file_names_its_place_and_changes_nothing(node, tmp_path):
    result = add_project(node, tmp_path, "typo", "agents:\n  pm:\n    comand: [true]\n")
    assert result.returncode == 2
    assert "typo.yaml, line 4, agents.pm.comand" in result.stderr
    assert "typo" not in [each["name"] for each in node.json("project", "list")]


def test_a_project_is_stopped_started_and_removed(node, tmp_path):
    add_project(node, tmp_path, "brief", "agents: {pm: {}}")
    states = [node.json("project", verb, "brief")["state"] for verb in ("start", "stop", "start")]
    assert states == ["running", "stopped", "running"]
    assert "submitted" in node.run("project", "approve", "brief", code=1).stderr
    node.run("send", "brief/pm", "unread")
    assert "1 message bounced" in node.run("project", "remove", "brief").stdout


@pytest.mark.parametrize(
    ("args", "code", "advice"),
    [
        (["boundary"], 1, "inside an activation"),
        (["wait"], 1, "inside an activation"),
        (["submit", "done"], 1, "inside an activation"),
        (["signal", "x", "--data", "{nope"], 2, "not JSON"),
        (["signal", "sentinel.matched"], 2, "cannot be a signal's kind"),
        (["signals", "--agent", "borken"], 1, "Did you mean 'broken'"),
        (["logs", "ZZZZZZZZZZ"], 1, "meshpost activations"),
        (["project", "start", "nope"], 1, "project add"),
        (["project", "add", "missing.yaml"], 2, "Cannot read"),
    ],
)
def test_a_mistake_gets_one_line_with_the_next_step(node, args, code, advice):
    [line] = node.run(*args, code=code).stderr.splitlines()
    assert advice in line
