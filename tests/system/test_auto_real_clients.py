"""`connect --auto`, with the real Claude Code and Codex in git worktrees."""

import pytest

from meshpost.errors import MeshpostWarning
from tests.model_server import Call
from tests.real_clients import TIMEOUT
from tests.system.harness import eventually
from tests.system.real_client_fixtures import alpha, client, no_network
from tests.system.test_auto import listed, make_repository
from tests.system.test_real_clients_connected import status, terminal
from tests.system.test_real_clients_sessions import meshpost, saw, state

__all__ = ["alpha", "client", "no_network", "terminal"]

COUNT_HOOKS = """
import os, sys
if "hook" in sys.orig_argv and "--wait" not in sys.orig_argv:
    print(file=open(os.path.dirname(__file__) + "/hooks", "a"), flush=True)
"""


def test_one_connect_reaches_a_later_worktree_whose_session_resumes_with_its_mail(alpha, client):
    make_repository(client.cwd)
    alpha.run("connect", client.name, "--auto", env=client.env, cwd=client.cwd)
    client.skip_first_run()
    (client.cwd,) = make_repository(client.cwd, f"fix/{client.name}")
    agent, is_claude = f"{client.cwd.name}-fix-{client.name}", client.name == "claude"

    def send_by_tool(request):
        if request.offered("send") == "send":  # A client may begin before its servers are up.
            client.model.script.appendleft(send_by_tool)
            return client.shell("sleep 0.2")
        assert listed(alpha) == [agent]
        return Call("send", to="user", body="By tool.")

    client.model.will(client.shell(meshpost(alpha, "send", "user", "By shell.")), send_by_tool)
    client.run("Hello.", *client.shell_allowed, *(["mcp__meshpost"] if is_claude else []))
    assert f"you are {agent}@alpha" in client.model.requests[0].text
    assert [each.sender for each in alpha.client().receive()] == [f"{agent}@alpha"] * 2
    eventually(lambda: listed(alpha) == [])

    with pytest.warns(MeshpostWarning, match="session has ended"):
        sent = alpha.client().send(agent, "Lunch is at noon.")
    client.run("Go on.", *(["--continue"] if is_claude else ["resume", "--last"]))
    assert saw(client, "Lunch is at noon.") and state(alpha, sent) == "read"


def test_in_a_terminal_it_keeps_its_name_through_clear_is_woken_and_ends_when_killed(
    alpha, client, terminal
):
    make_repository(client.cwd)
    alpha.run("connect", client.name, "--auto", env=client.env, cwd=client.cwd)
    client.skip_first_run()
    tmux = terminal(client, "Say that you are ready.")
    (agent,) = eventually(lambda: listed(alpha), TIMEOUT)

    def has_answered(text):
        assert saw(client, text), tmux("capture-pane", "-p")
        return status(alpha, agent) == "idle"

    def enter(text, has_worked):
        tmux("send-keys", "-l", text)
        eventually(lambda: tmux("send-keys", "Enter") or has_worked(), TIMEOUT)

    eventually(lambda: has_answered("you are ready"), TIMEOUT)
    enter("/clear", lambda: "you are ready" not in tmux("capture-pane", "-p"))
    enter("Begin anew.", lambda: saw(client, "Begin anew."))
    eventually(lambda: has_answered("Begin anew."), TIMEOUT)
    alpha.client().send(agent, "The build is red.")
    eventually(lambda: has_answered("The build is red."), TIMEOUT)
    last = next(each.text for each in client.model.requests if "is red." in each.text)
    assert f"you are {agent}@alpha" in last and "you are ready" not in last
    assert listed(alpha) == [agent]

    client.kill()
    eventually(lambda: listed(alpha) == [])


def test_with_no_mail_a_tool_call_starts_no_python_and_urgent_mail_still_comes(alpha, client):
    alpha.run("connect", client.name, "--auto", env=client.env, cwd=client.cwd)
    client.skip_first_run()
    (client.tmp / "sitecustomize.py").write_text(COUNT_HOOKS)
    client.env["PYTHONPATH"], counts = str(client.tmp), []

    def step(_):
        counts.append((client.tmp / "hooks").stat().st_size)
        (agent,) = listed(alpha)
        assert status(alpha, agent) == "busy"
        if len(counts) == 3:
            alpha.client().send(agent, "Use the blue branch.", priority="P1")
        return client.shell("seq 20000")

    client.model.will(step, step, step)
    client.run("Hello.", *client.shell_allowed)
    assert counts[0] == counts[2] > 0
    assert "Use the blue branch." in client.model.requests[3].text
