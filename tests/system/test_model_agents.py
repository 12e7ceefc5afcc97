"""`model` agents on a real node, on the host and in a container, against the scripted model."""

import re
import threading

import pytest

from node.agents.model_runner.conversation import CUT_OFF
from tests import images
from tests.model_server import CUT, INPUT_TOKENS, OUTPUT_TOKENS, Call, Failure, ModelServer, Stopped
from tests.system.harness import eventually, has_ended

KEY = "sk-test-7d1e0b93c5"
QUIET = {"noEffectNudge": {"enabled": False}}
PACK = '''
import time
from scheduler.toolpacks import tool

@tool
def linger() -> None:
    time.sleep(600)

@tool
def double(number: int) -> int:
    """Twice the number."""
    return 2 * number
'''


@pytest.fixture(scope="module")
def model():
    with ModelServer() as server:
        yield server


def on(model, provider, **settings):
    return {"name": f"{provider}:small", "baseUrl": f"{model.url}/v1", **settings}


@pytest.fixture(scope="module")
def node(make_shared_node, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    (folder / "sums.py").write_text(PACK)
    (folder / "pydantic_ai.py").write_text("raise ModuleNotFoundError(name='pydantic_ai')")
    agents = {
        "ada": {"model": "anthropic:small", "reply": "stdout", "graceMs": 30_000},
        "bob": {"model": on(model, "openai")},
        "cut": {"model": on(model, "openai", keyEnv="MY_KEY")},
        "locked": {"model": on(model, "openai", keyEnv="MY_KEY", retryDelayMs=1)},
        "terse": {"model": on(model, "openai"), "reply": "stdout"},
        "hand": {"model": on(model, "openai")},
        "boss": {"model": on(model, "openai")},
        "builder": {"model": on(model, "openai"), "tools": ["*", "jobs.run"]},
        "bare": {"model": on(model, "openai"), "env": {"PYTHONPATH": str(folder)}},
    }
    config = {"agents": agents, "scheduler": QUIET, "toolpacks": [str(folder / "sums.py")]}
    node = make_shared_node("alpha", config, up=False)
    node.env = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "MY_KEY"), f"{KEY}\r")
    node.env["ANTHROPIC_BASE_URL"] = model.url
    return node.up()


def ended(node, agent, *states):
    def reached():
        found = node.call("activations", agent=agent)["items"]
        assert tuple(each["state"] for each in found) == states, found
        return found

    return eventually(reached, 90)


def assert_key_is_nowhere_in(node):
    files = [each for each in node.home.rglob("*") if each.is_file()]
    assert {"node.db", "input.json", "output.log"} <= {each.name for each in files}
    assert [each for each in files if KEY.encode() in each.read_bytes()] == []


def test_a_model_agent_uses_its_tools_sees_a_p1_and_its_last_text_is_the_reply(node, model):
    def while_it_thinks(request):
        node.call("send", to="ada", body="The plan has changed.", priority="P1")
        return Call("sums_double", number=21)

    model.will(
        while_it_thinks,
        Call("send", to="user", body="Half way."),
        ["It is 42.", Call("end_turn")],
    )
    node.call("send", to="ada", body="What is twice 21?")
    [activation] = ended(node, "ada", "completed")
    first, second, _ = model.requests
    assert KEY in str(first.headers)
    assert "What is twice 21?" in first.text
    assert "\n42\n\n" in second.text
    assert "The plan has changed." in second.text
    assert {"Half way.", "It is 42."} == {each["body"] for each in node.json("recv")}
    used = activation["inputTokens"], activation["outputTokens"]
    assert used == (3 * INPUT_TOKENS, 3 * OUTPUT_TOKENS)
    assert "sums_double" in node.run("history", "ada").stdout
    assert_key_is_nowhere_in(node)


def test_the_asker_hears_that_the_answer_was_cut_and_gets_no_part_of_it(node, model):
    model.will(Stopped(CUT, "The first step is"))
    sent = node.call("send", to="terse", body="What are the steps?")
    ended(node, "terse", "failed")
    assert "was cut off" in node.run("trace", sent["id"]).stdout
    assert "The first step is" not in node.run("inbox").stdout


def test_a_model_gives_tasks_and_reads_their_results_in_one_turn(node, model, new_agent):
    worker = node.client(name := new_agent(node))

    def wait(request):
        ids = [task.id for task in worker.receive()]
        for number, each in enumerate(ids):
            worker.done(each, report=f"Report {number}.")
        return Call("task", do="wait", ids=ids)

    model.will(Call("task", to=name, bodies=["One.", "Two."]), wait, Call("end_turn"))
    node.call("send", to="boss", body="Go.")
    ended(node, "boss", "completed")
    assert all(part in model.requests[2].text for part in ("2 done", "Report 0.", "Report 1."))
    assert node.client("boss").inbox() == []


def test_a_model_that_may_run_a_job_is_woken_by_its_end(node, model, tmp_path):
    command = f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo built $((6 * 7))"
    model.will([Call("run", command=command), Call("end_turn")], Call("end_turn"))
    node.call("send", to="builder", body="Go.")
    ended(node, "builder", "completed")
    (tmp_path / "go").touch()
    ended(node, "builder", "completed", "completed")
    assert "built 42" in model.requests[1].text


def test_on_the_host_there_is_no_shell_and_bad_calls_are_answered(node, model):
    marker = node.home / "ran"
    model.will(
        [
            Call("shell", command=f"touch {marker}"),
            Call("watch", kind="CMD", args=["touch", str(marker)]),
            Call("run", command=f"touch {marker}"),
            Call("send", too="user", body=[1]),
            Call("send", INVALID_JSON="{"),
            Call("watch", kind="at", args=["1h"], body="Later."),
            Call("end_turn"),
        ],
        Call("end_turn"),
    )
    node.call("send", to="bob", body="Go.")
    ended(node, "bob", "completed")
    first, second = model.requests
    assert not {"shell", "read_file", "run", "jobs"} & set(first.tools)
    assert "cmd" not in str(first.body["tools"])
    assert KEY not in str(first.headers)  # Its baseUrl is not the provider's.
    results = [each["content"] for each in second.messages if each["role"] == "tool"]
    expected = ("no tool 'shell'", "whole machine", "may not use jobs.run", "'to'", "JSON object")
    expected += ("next mails", "Not run")
    for words, result in zip(expected, results, strict=True):
        assert words in result
    assert not marker.exists()


def test_the_conversation_outlasts_a_p0_and_a_crash_of_the_machine(node, model):
    released = threading.Event()

    def held(request):
        released.wait()
        return "Never heard."

    model.will(["I begin.", Call("agents"), Call("sums_linger")], held)
    try:
        node.call("send", to="cut", body="Do the long job.")
        eventually(lambda: "You are cut@alpha" in str(node.call("history", agent="cut")), 90)
        node.call("send", to="cut", body="Stop that.", priority="P0")
        eventually(lambda: "What was interrupted" in model.requests[-1].text, 90)
        family = node.daemon.children(recursive=True)
        node.kill()
        for each in family:
            if not has_ended(each) and each.name() == "meshpost-shim":
                each.kill()
        eventually(lambda: not any("run-model" in e.cmdline() for e in family if not has_ended(e)))
        model.will()
    finally:
        released.set()
    node.up()
    ended(node, "cut", "cancelled", "cancelled", "completed")
    [last] = model.requests
    assert [each["role"] for each in last.messages[:4]] == ["user", "assistant", "tool", "tool"]
    assert all(each in last.text for each in ("long job.", "I begin.", CUT_OFF, "Stop that."))


def test_a_providers_error_fails_the_agent_without_its_key(node, model):
    model.will(Failure(503, f"Busy for {KEY}"), Failure(401, f"Wrong key: {KEY}"))
    node.call("send", to="locked", body="Go.")
    [activation] = ended(node, "locked", "failed")
    assert "Wrong key: [key]" in activation["error"]
    assert "Check MY_KEY" in activation["error"]
    assert model.requests[0].headers["authorization"] == f"Bearer {KEY}"
    assert_key_is_nowhere_in(node)


def test_without_the_extra_the_agent_fails_and_says_how_to_install_it(node):
    node.call("send", to="bare", body="Go.")
    [activation] = ended(node, "bare", "failed")
    assert "pipx install --force '.[llm]'" in activation["error"]
    assert "Traceback" not in activation["error"]


@images.MAY_BUILD
@images.SAME_PYTHON
def test_in_a_container_it_has_files_and_a_shell_that_cannot_find_the_key(make_node, model):
    boxed = {
        "model": on(model, "anthropic", keyEnv="MY_KEY"),
        "docker": {"image": images.meshpost_image(), "network": "host"},  # For the loopback.
        "tools": ["shell.*", "files.write", "signals.*"],
    }
    node = make_node("beta", {"agents": {"boxed": boxed}, "scheduler": QUIET}, up=False)
    node.env = {"MY_KEY": KEY}
    node.up()
    ask_again = "from node import Client; print(Client().call('model.begin'))"

    def while_it_thinks(request):
        node.call("send", to="boxed", body="The plan has changed.", priority="P1")
        return Call("shell", command="tr a-z A-Z <note")

    model.will(
        [
            Call("write_file", path="note", content="made inside"),
            Call("read_file", path="note"),
            Call(
                "shell", command=f'(env; cat /proc/1/environ; python3 -c "{ask_again}") >seen 2>&1'
            ),
        ],
        while_it_thinks,
    )
    node.call("send", to="boxed", body="Go.")
    ended(node, "boxed", "completed")
    first, second, third = model.requests
    assert first.tools == ["shell", "write_file"]
    assert KEY in str(first.headers)
    assert "no tool 'read_file'" in second.text
    assert "MADE INSIDE" in third.text
    assert "The plan has changed." in third.text
    seen = (node.home / "workspaces/default/boxed/seen").read_text()
    assert "MESHPOST_AGENT=boxed" in seen
    assert "already begun" in seen
    assert_key_is_nowhere_in(node)
    node.down()


def test_a_stall_names_the_tool_that_it_lacked_and_it_then_finishes_as_it_is_told(node, model):
    def finish(request):
        tool, run = re.findall(r"call your tool `(\w+)` with `run` set to (\w+)", request.text)[-1]
        return Call(tool, run=run, report="A heron.")

    def story(state):
        found = node.call("tasks.show", id=task.id)
        return found["state"] == state and found

    model.will(Call("shell_run", command="ls"), "I could not.", finish, "Done.")
    task = node.client("lead").task("hand", "Name the bird.")
    assert "It has no such tool: shell_run" in eventually(lambda: story("stalled"), 90)["reason"]
    node.call("tasks.resume", id=task.id, body="Just guess.")
    ended(node, "hand", "completed", "completed")
    assert eventually(lambda: story("done"))["report"] == "A heron."
    assert not re.search(r"out/|task\.md|meshpost done", model.requests[-1].text)
