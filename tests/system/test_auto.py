"""`connect --auto` against a real node, with a stand-in that runs the hooks that it wrote."""

import ast
import json
import os
import shlex
import subprocess
import sys

import pytest

from tests.programs import need
from tests.system.harness import MESHPOST, eventually
from tests.system.test_hook import context
from tests.system.test_hook_sessions import CLIENT
from tests.system.test_mcp import Bare


class Session:
    """A process that passes for Gemini CLI, whose settings are the user's."""

    def __init__(self, node, folder, name):
        self.node, self.name, self.folder, user = node, name, folder, node.home.parent
        self.hooks = json.loads((user / ".gemini/settings.json").read_text())["hooks"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.process = subprocess.Popen([sys.executable, user / "gemini"], cwd=folder, **pipes)

    def shell(self, command):
        print(command, file=self.process.stdin, flush=True)
        return ast.literal_eval(self.process.stdout.readline())

    def meshpost(self, *words):
        return self.shell(shlex.join([*MESHPOST, "--home", str(self.node.home), *words]))

    def hook(self, name, **fields):
        event = {"hook_event_name": name, "session_id": self.name, "cwd": str(self.folder)}
        (path := self.node.home.parent / "event").write_text(json.dumps(event | fields))
        command = self.hooks[name][0]["hooks"][0]["command"]
        said = self.shell(f"exec <{shlex.quote(str(path))}; {command}")
        return json.loads(said) if said else None

    def kill(self):
        with self.process:
            self.process.kill()


def make_repository(main, *branches):
    """Returns a worktree beside it for each branch."""
    git = [need("git"), "-C", main, "-c", "user.name=t", "-c", "user.email=t@example.org"]
    steps = [["init", "-b", "main"], ["commit", "--allow-empty", "-m", "First"]]
    steps = [] if (main / ".git").exists() else steps
    trees = [main.parent / f"tree{len(each)}" for each in branches]
    steps += [["worktree", "add", "-b", *each] for each in zip(branches, trees, strict=True)]
    main.mkdir(exist_ok=True)
    for words in steps:
        subprocess.run([*git, *words], check=True, capture_output=True)
    return trees


def listed(node):
    return [each["address"].removesuffix("@alpha") for each in node.call("agents")["items"]]


@pytest.fixture
def node(make_node, tmp_path):
    node = make_node(home=tmp_path / "user/node", config={"limits": {"sessions": 2}})
    node.env = {"HOME": str(node.home.parent)}
    (node.home.parent / "gemini").write_text(CLIENT)
    make_repository(tmp_path / "shop")
    node.run("connect", "gemini", "--auto", cwd=tmp_path / "shop")
    return node


@pytest.fixture
def session(node, tmp_path):
    made = []

    def make(name, folder=tmp_path / "shop"):
        made.append(Session(node, folder, name))
        return made[-1]

    yield make
    for each in made:
        each.kill()


def test_sessions_are_named_limited_ended_by_a_kill_and_disconnected(node, session, tmp_path):
    (tree,) = make_repository(tmp_path / "shop", "fix/é")
    (odd := tree / os.fsdecode(b"a\xff b")).mkdir()
    first, second, third = session("one"), session("two", odd), session("three")
    assert session("outside", tmp_path).hook("SessionStart") is None
    assert first.hook("SessionStart")["systemMessage"].endswith("is shop-main@alpha")
    assert "you are a-b-fix-e@alpha" in context(second.hook("BeforeAgent"))
    assert "limits.sessions" in context(third.hook("SessionStart"))
    assert "limits.sessions" in third.meshpost("held")

    second.meshpost("send", "shop-main", "news")
    assert "from a-b-fix-e@alpha" in context(first.hook("BeforeAgent"))
    first.kill()
    eventually(lambda: listed(node) == ["a-b-fix-e"])
    assert "session has ended" in node.run("send", "shop-main", "late").stderr
    said = node.run("doctor", cwd=tree).stdout
    assert "an agent for each session" in said and "1 session got no name" in said
    assert "1 ended session, first for shop-main" in said
    assert "you are shop-main-2@alpha" in context(third.hook("AfterTool"))

    assert "all its worktrees" in node.run("disconnect", "gemini", cwd=tree).stdout
    assert listed(node) == [] and not (node.home.parent / ".gemini/settings.json").exists()


def test_a_node_that_starts_knows_what_its_sessions_did_meanwhile(node, session):
    stays, ends, begins = session("one"), session("two"), session("three")
    stays.hook("SessionStart")
    ends.hook("SessionStart")
    node.kill()
    assert ends.hook("SessionEnd") is begins.hook("SessionStart") is None
    node.up()
    assert listed(node) == ["shop-main", "shop-main-3"]
    assert "so it acts as shop-main-3" in begins.meshpost("held")
    assert "you are shop-main-3@alpha" in context(begins.hook("AfterTool"))
    assert stays.hook("AfterTool") is None


def test_compaction_a_subagent_a_session_s_own_child_and_a_chosen_name(node, session):
    outer = session("one")
    outer.hook("SessionStart")
    assert "you are shop-main@" in context(outer.hook("SessionStart", source="compact"))
    assert outer.hook("SessionStart", session_id="sub", agent_id="explorer") is None
    start = shlex.quote(json.dumps({"hook_event_name": "SessionStart", "session_id": "two"}))
    hook = shlex.quote(f"echo {start} | {outer.hooks['SessionStart'][0]['hooks'][0]['command']}")
    child = f"{sys.executable} {node.home.parent}/gemini"
    assert "you are shop-main-2@" in outer.shell(f"echo {hook} | {child}")
    outer.shell(f"echo {hook} | MESHPOST_AGENT=pm {child}")
    eventually(lambda: listed(node) == ["pm", "shop-main"])

    # An MCP server that no session started is not the operator.
    server = Bare(node, None, "2025-06-18")
    assert "This session has no name" in server.call(1, "send", to="user", body="Hello.")
    assert node.client().receive() == []
