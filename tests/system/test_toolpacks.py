"""Toolpacks in real processes, under a real node."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import yaml

from meshpost.errors import BadInput, MeshpostError, NotFound, Refused, TimedOut
from tests.system.harness import MESHPOST, eventually, has_ended

EXAMPLE = Path(__file__).parents[2] / "docs/examples/toolpacks/project.yaml"
HEAD = "import os, re, subprocess, time\nfrom scheduler.toolpacks import *\n"
KIT = """
@tool
def echo(text: str) -> str:
    '''Say it back.'''
    return text
@tool
def pid(): return os.getpid()
@tool
def note(call: Call, to: str | None = None):
    call.signal("noted", useful=True, data=call.agent)
    call.signal("passed", to=to)
@tool
def boom(): return 1 / 0
@tool
def leave(): raise SystemExit(3)
@tool(timeout=0.2)
def hang(): time.sleep(600)
@tool
def flood(): print("noise\\n" * 500_000)
@tool(timeout="5m")
def jam(call: Call):
    subprocess.Popen(["sleep", "600"])
    (call.folder / "jammed").touch()
    re.match("(a+)+$", "a" * 99 + "b")
"""


def write(folder, name, text):
    (folder / name).write_text(HEAD + text)
    return str(folder / name)


def add(node, folder, name, packs, agents=None):
    file = folder / f"{name}.yaml"
    file.write_text(
        yaml.safe_dump({"name": name, "toolpacks": packs, "agents": agents or {"a": {}}})
    )
    return node.call("project.add", file=str(file))


def use(node, name, agent=None, project=None, **arguments):
    with node.client(agent) as client:
        return client.call("tool.call", name=name, arguments=arguments, project=project)["result"]


def signals(node, kind):
    return [each for each in node.call("signals")["items"] if each["kind"] == kind]


@pytest.fixture(scope="module")
def node(make_shared_node, tmp_path_factory):
    agents = {
        "narrow": {"tools": ["kit.echo"]},
        "worker": {"command": [*MESHPOST, "tool", "kit.note"]},
    }
    kit = write(tmp_path_factory.mktemp("packs"), "kit.py", KIT)
    return make_shared_node("alpha", {"toolpacks": [kit], "agents": agents})


def test_the_command_lists_tools_and_calls_one(node):
    assert "text: string" in node.run("tool").stdout
    assert node.run("tool", "kit.echo", json.dumps({"text": "é\x1b"})).stdout == "é\\x1b\n"
    assert node.json("tool", "kit.echo", "-", stdin='\ufeff{"text": "a"}\r\n') == {"result": "a"}
    assert "not a JSON object" in node.run("tool", "kit.echo", "[]", code=2).stderr


def test_a_wrong_name_or_argument_is_explained(node):
    with pytest.raises(NotFound, match=r"Did you mean 'kit\.echo'"):
        use(node, "kit.ecko")
    with pytest.raises(BadInput, match="text: Field required"):
        use(node, "kit.echo")
    with pytest.raises(BadInput, match="not plain JSON"):
        use(node, "kit.echo", text=b"bytes")


def test_an_agent_sees_and_calls_only_what_its_list_and_its_project_allow(node, tmp_path):
    (listed,) = node.client("narrow").call("tools")
    assert (listed["name"], listed["description"]) == ("kit.echo", "Say it back.")
    assert listed["inputSchema"]["required"] == ["text"]
    assert use(node, "kit.echo", "narrow", text="hi") == "hi"
    with pytest.raises(Refused, match=r"may not use kit\.pid"):
        use(node, "KIT.pid", "narrow")
    add(node, tmp_path, "apart", [])
    with pytest.raises(NotFound):
        use(node, "kit.pid", "apart/a")
    with pytest.raises(Refused, match="only the toolpacks of its project"):
        use(node, "kit.pid", "apart/a", project="default")


def test_a_tools_signals_are_its_activations_effects(node):
    node.client().send("worker", "Go.")
    (noted,) = eventually(lambda: [s for s in signals(node, "noted") if s["payload"] == "worker"])
    (activation,) = node.call("activations", agent="worker")["items"]
    assert (noted["sourceActivation"], noted["usefulEffect"]) == (activation["id"], True)


def test_if_one_signal_is_refused_none_is_recorded(node):
    with pytest.raises(MeshpostError, match="ran, but its signals were refused"):
        use(node, "kit.note", to="nobody")
    assert "user" not in [each["payload"] for each in signals(node, "noted")]


def test_a_tool_that_raises_or_floods_is_logged_and_its_pack_goes_on(node):
    before = use(node, "kit.pid")
    with pytest.raises(MeshpostError, match=r"ZeroDivisionError.*kit\.py, line \d+"):
        use(node, "kit.boom")
    use(node, "kit.flood")
    assert use(node, "kit.pid") == before
    assert "ZeroDivisionError" in node.log
    assert node.log.count("printed: noise") == 200


@pytest.mark.parametrize(("name", "why"), [("leave", "status 3"), ("hang", "timed out")])
def test_a_pack_that_exits_or_hangs_is_started_again(node, name, why):
    before = psutil.Process(use(node, "kit.pid"))
    with pytest.raises(MeshpostError, match=why):
        use(node, f"kit.{name}")
    assert use(node, "kit.pid") != before.pid
    assert has_ended(before)
    assert why in node.log


def test_a_bad_file_is_told_when_it_is_added_and_an_edit_is_picked_up(node, tmp_path):
    packs = [write(tmp_path, "queue.py", "def ("), "gone.py"]
    gone, broken = add(node, tmp_path, "edits", packs)["toolpackErrors"]
    assert "gone.py is not a file" in gone
    assert "SyntaxError" in broken
    assert "line 3" in broken
    assert broken in node.run("tool").stderr

    source = HEAD + "import queue\n@tool\ndef size(): return queue.Queue({}).maxsize\n"
    (tmp_path / "queue.py").write_text(source.format(1), "utf-8-sig", newline="\r\n")
    assert add(node, tmp_path, "edits", packs[:1])["toolpackErrors"] == []
    assert use(node, "queue.size", project="edits") == 1
    (tmp_path / "queue.py").write_text(source.format(2))
    node.call("reload")
    assert use(node, "queue.size", project="edits") == 2


def test_removing_a_project_ends_its_packs(node, tmp_path):
    add(node, tmp_path, "brief", [write(tmp_path, "kit.py", KIT)])
    process = psutil.Process(use(node, "kit.pid", project="brief"))
    node.call("project.remove", name="brief")
    eventually(lambda: has_ended(process))


def test_a_hook_sees_each_change_once_beside_one_that_fails(node, tmp_path):
    hooks = """
@hook
def bad(tick): raise OSError("no luck")
@hook(timeout=30)
def look(tick):
    tick.signal("seen", data=[tick.agents["a"].status, tick.agents["a"].model_alive])
"""
    add(node, tmp_path, "seen", [write(tmp_path, "eye.py", hooks)], {"a": {"command": "sleep 600"}})
    states = [["quiet", False], ["running", True]]

    def seen():
        return [each["payload"] for each in signals(node, "seen")]

    node.call("project.start", name="seen")
    eventually(lambda: node.log.count("the hook bad failed: OSError: no luck") >= 2 and seen())
    assert seen() == states[:1]  # Its own signal, a second ago, did not call it again.
    node.client().send("seen/a", "Go.")
    eventually(lambda: seen() == states)
    assert signals(node, "seen")[0]["sourceAgent"] == "toolpack:eye"
    node.call("project.remove", name="seen")


def test_a_hook_that_hangs_stops_neither_its_neighbours_alarm_nor_the_tools(node, tmp_path):
    hooks = """
@hook(timeout=0.2)
def stuck(tick): time.sleep(600)
@hook(timeout=30)
def beat(tick):
    tick.signal("beat")
    tick.again_in(0)
"""
    packs = [write(tmp_path, "beats.py", hooks), write(tmp_path, "kit.py", KIT)]
    add(node, tmp_path, "stuck", packs)
    node.call("project.start", name="stuck")
    eventually(lambda: "beats.stuck timed out" in node.log and len(signals(node, "beat")) >= 3)
    assert use(node, "kit.echo", project="stuck", text="here") == "here"
    node.call("project.remove", name="stuck")


def test_a_call_outlives_a_caller_that_stops_waiting(node, tmp_path):
    slow = """
@tool(timeout=60)
def slow(call: Call):
    call.signal("late")
    open("begun", "w").close()
    while not os.path.exists("go"): time.sleep(0.01)
"""
    add(node, tmp_path, "late", [write(tmp_path, "slow.py", slow)])

    def give_up():
        with pytest.raises(TimedOut):
            node.call("tool.call", name="slow.slow", project="late", wait=0.1)
        return (tmp_path / "begun").exists()

    eventually(give_up)
    (tmp_path / "go").touch()
    assert len(eventually(lambda: signals(node, "late"))) == 1


def test_a_killed_node_leaves_no_process_even_of_a_pack_stuck_in_c(make_node, tmp_path):
    node = make_node("beta", {"toolpacks": [write(tmp_path, "kit.py", KIT)]})
    with ThreadPoolExecutor() as pool:
        call = pool.submit(use, node, "kit.jam")
        try:
            eventually((node.home / "toolpacks/default/kit/jammed").exists)
            family = node.daemon.children(recursive=True)
        finally:
            node.kill()
        assert isinstance(call.exception(), MeshpostError)
    assert len(family) == 3  # The pack, its watcher and its child.
    eventually(lambda: all(map(has_ended, family)))


def test_the_example_passes_a_claim_on_when_its_holder_is_stopped(node):
    assert node.call("project.add", file=str(EXAMPLE))["toolpackErrors"] == []
    node.call("project.start", name="checkout")
    first, second = "checkout/editor-1", "checkout/editor-2"
    assert use(node, "claims.take", first, path="app.py") == "app.py is yours."
    assert use(node, "claims.take", second, path="./app.py").startswith("editor-1 has app.py.")
    node.call("agents.stop", name=first)
    (granted,) = node.client(second).receive(wait=30)
    assert granted.body == "app.py is yours now."
    assert use(node, "claims.show", "checkout/reviewer") == {"app.py": ["editor-2"]}
    assert use(node, "claims.release", second, path="app.py") == "Released app.py."
    with pytest.raises(Refused, match="no claim"):
        use(node, "claims.release", second, path="app.py")
