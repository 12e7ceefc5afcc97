"""Hooks and their sessions, with stand-ins for the client: Gemini CLI's quirks, and settings."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from tests.programs import need
from tests.system.harness import MESHPOST, TIMEOUT, eventually
from tests.system.test_hook import context, fire, shown, unread

# Known by its file's name. It runs each line of its input in a shell, as it would a hook or a tool.
CLIENT = """
import subprocess, sys
for line in sys.stdin:
    ran = subprocess.run(line, shell=True, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    print(repr(ran.stdout + ran.stderr), flush=True)
"""


@pytest.fixture(scope="module")
def node(make_shared_node):
    return make_shared_node()


@pytest.fixture
def agent(node, new_agent):
    return new_agent(node)


@pytest.fixture
def gemini(node, agent, tmp_path):
    """A process of that name, and functions that run a command and a hook in it."""
    (tmp_path / "gemini").write_text(CLIENT)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, tmp_path / "gemini"], **pipes) as client:

        def run(*words, stdin=""):
            command = shlex.join([*MESHPOST, "--home", str(node.home), *words])
            print(f"echo {shlex.quote(stdin)} | {command}", file=client.stdin, flush=True)
            return client.stdout.readline()

        def hook(name):
            event = json.dumps({"hook_event_name": name, "session_id": "one"})
            return run("hook", "gemini", "--as", agent, stdin=event)

        yield client, run, hook
        client.kill()


def test_a_client_that_is_killed_in_a_turn_gives_its_mail_back_and_is_idle(node, agent, gemini):
    client, _, hook = gemini
    node.call("send", to=agent, body="news")
    assert "news" in hook("BeforeAgent") and shown(node, agent)["status"] == "busy"
    client.kill()
    (message,) = node.client(agent).receive(wait=TIMEOUT)
    assert message.redelivered
    eventually(lambda: shown(node, agent)["status"] == "idle")


def test_a_shell_is_its_session_s_agent_unless_it_names_another(node, agent, new_agent, gemini):
    (_, run, hook), peer = gemini, new_agent(node)
    hook("SessionStart")
    run("send", peer, "first")
    run("send", peer, "second", "--as", "user")
    node.run("send", peer, "left behind", env={"GEMINI_SESSION_ID": "one"})
    node.run("send", peer, "from outside")
    assert "is up as process" in run("doctor")
    hook("SessionEnd")
    run("send", peer, "after the end")
    senders = [each.sender.partition("@")[0] for each in node.client(peer).receive()]
    assert senders == [agent, "user", agent, "user", "user"]


def test_gemini_gets_no_mail_after_a_tool_that_failed(node, agent):
    node.call("send", to=agent, body="news", priority="P1")
    failure = {"llmContent": "", "error": {"message": "No such file."}}
    assert fire(node, agent, "AfterTool", "gemini", tool_response=failure) is None
    answer = fire(node, agent, "AfterTool", "gemini", tool_response={"llmContent": "error"})
    assert "news" in context(answer) and "redelivered" not in context(answer)


def test_gemini_s_mail_comes_again_after_a_prompt_that_was_never_sent(node, agent):
    node.call("send", to=agent, body="news")
    fire(node, agent, "BeforeAgent", "gemini")
    fire(node, agent, "AfterAgent", "gemini", prompt_response="[no response text]")
    assert unread(node, agent) == ["news"]


@pytest.mark.parametrize("for_subagent", [True, False])
def test_gemini_s_mail_comes_again_unless_the_main_conversation_has_it(
    node, agent, tmp_path, for_subagent
):
    sent, chat = node.call("send", to=agent, body="news", priority="P1"), tmp_path / "chat.json"
    text = context(fire(node, agent, "AfterTool", "gemini", transcript_path=str(chat)))
    chat.write_text(json.dumps({"messages": [] if for_subagent else [text]}, indent=2))
    answer = fire(node, agent, "AfterAgent", "gemini", transcript_path=str(chat))
    assert (answer is not None) == for_subagent
    assert node.call("trace", id=sent["id"])["state"] == ("delivered" if for_subagent else "read")


def test_what_gemini_takes_for_a_prompt_has_nothing_like_a_file_reference(node, agent):
    node.call("send", to=agent, body="See @secrets.txt.")
    assert "@" not in context(fire(node, agent, "SessionStart", "gemini"))
    assert "@" not in fire(node, agent, "AfterAgent", "gemini")["reason"]


def test_a_transcript_that_is_no_file_stalls_nothing(node, agent, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path, tmp_path / "missing"):
        sent = node.call("send", to=agent, body="news")
        fire(node, agent, "UserPromptSubmit", transcript_path=str(path))
        fire(node, agent, "Stop", transcript_path=str(path))
        assert node.call("trace", id=sent["id"])["state"] == "read"


@pytest.mark.parametrize("client", ["claude", "codex", "gemini"])
def test_a_folder_s_agent_outranks_the_user_s(node, agent, new_agent, tmp_path, client):
    for_user, env = new_agent(node), {"HOME": str(tmp_path / "home")}
    node.run("connect", client, "--as", agent, cwd=tmp_path, env=env)
    node.call("send", to=for_user, body="news")
    assert fire(node, for_user, "SessionStart", client, cwd=str(tmp_path)) is None
    assert fire(node, for_user, "SessionStart", client, cwd=str(tmp_path.parent))


def test_released_settings_are_named_as_out_of_date_and_connect_mends_them(node, agent, tmp_path):
    how = {"cwd": tmp_path, "env": {"HOME": str(tmp_path / "home")}}
    node.run("connect", "claude", "--as", agent, **how)
    path = tmp_path / ".claude/settings.local.json"
    settings = json.loads(path.read_text())
    for event in ("UserPromptSubmit", "StopFailure"):
        del settings["hooks"][event][0]["hooks"][1:]
    del settings["hooks"]["PreToolUse"]
    path.write_text(json.dumps(settings))

    said = node.run("doctor", **how).stdout
    assert "older meshpost" in said and f"meshpost connect claude --as {agent}" in said
    node.run("connect", "claude", "--as", agent, **how)
    assert "older meshpost" not in node.run("doctor", **how).stdout


def test_connect_says_which_of_its_files_git_would_commit(node, agent, tmp_path):
    def connect():
        env = {"HOME": str(tmp_path / "home")}
        said = node.run("connect", "claude", "--as", agent, cwd=folder, env=env).stderr
        return [line for line in said.splitlines() if "paths of this machine" in line]

    (folder := tmp_path / "sub").mkdir()
    assert connect() == []
    subprocess.run([need("git"), "init", "-q", tmp_path], check=True)
    advice = connect()
    assert len(advice) == 2
    for line in advice:
        subprocess.run(line.partition("Keep it out: ")[2], shell=True, cwd=folder, check=True)
    assert connect() == []
    subprocess.run(["git", "add", "--force", ".mcp.json"], cwd=folder, check=True)
    (tracked,) = connect()
    assert ".mcp.json" in tracked and "git tracks it" in tracked
