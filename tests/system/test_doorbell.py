"""Waking an idle client, and what `agents` says of it."""

import json
import shlex
import subprocess
import sys

import psutil
import pytest

from tests.programs import need
from tests.system.harness import MESHPOST, TIMEOUT, eventually, has_ended
from tests.system.test_hook import context, fire, shown, unread

# A client in a terminal: it ends its turn, and then keeps what is typed.
CLIENT = """
import subprocess, sys
subprocess.run(sys.argv[2:], input='{"hook_event_name": "AfterAgent"}', text=True)
for line in sys.stdin:
    print(line, end="", file=open(sys.argv[1], "a"), flush=True)
"""


@pytest.fixture(scope="module")
def node(make_shared_node):
    return make_shared_node()


@pytest.fixture
def agent(node, new_agent):
    return new_agent(node)


def start_waiter(node, agent, **how):
    waiter = node.start("hook", "claude", "--as", agent, "--wait", **how)
    waiter.stdin.write(json.dumps({"hook_event_name": "Stop", "session_id": "one"}))
    waiter.stdin.close()
    return waiter


def waiting(node, agent):
    waiter = start_waiter(node, agent)
    eventually(lambda: shown(node, agent)["wakeable"])
    return waiter


def rings(node, agent):
    events = node.client().pages("events")
    return sum((each["event"], each["subject"]) == ("agent.rung", agent) for each in events)


def test_200_messages_make_one_wake_that_carries_no_body(node, agent):
    waiter = waiting(node, agent)
    node.call("send.many", to=agent, bodies=["secret"] * 100)
    assert waiter.wait(TIMEOUT) == 2
    line = waiter.stderr.read()
    assert "You have meshpost mail" in line and "secret" not in line
    waiting(node, agent)
    node.call("send.many", to=agent, bodies=["secret"] * 100)
    assert rings(node, agent) == 1 and len(unread(node, agent)) == 200


def test_a_newer_waiter_replaces_the_older_and_the_sessions_end_dismisses_it(node, agent):
    older = waiting(node, agent)
    newer = start_waiter(node, agent)
    assert older.wait(TIMEOUT) == 0
    fire(node, agent, "SessionEnd", session_id="another")
    assert shown(node, agent)["wakeable"]
    fire(node, agent, "SessionEnd")
    assert newer.wait(TIMEOUT) == 0 and not shown(node, agent)["wakeable"]


def test_a_busy_agent_is_rung_only_once_it_is_idle(node, agent):
    waiter = waiting(node, agent)
    fire(node, agent, "UserPromptSubmit")
    node.call("send", to=agent, body="routine")
    assert rings(node, agent) == 0
    fire(node, agent, "StopFailure")
    assert waiter.wait(TIMEOUT) == 2
    assert "routine" in context(fire(node, agent, "UserPromptSubmit"))


def test_a_waiter_leaves_with_its_client_and_agents_says_so(node, agent):
    waiter = waiting(node, agent)
    waiter.stderr.close()
    assert waiter.wait(TIMEOUT) == 0
    eventually(lambda: not shown(node, agent)["wakeable"])
    node.call("send", to=agent, body="anyone?")
    assert shown(node, agent)["why"] == "1 waiting; it cannot be woken, and must fetch its mail"


def test_a_client_without_a_terminal_is_not_kept_waiting(node, agent):
    assert start_waiter(node, agent, env={"CLAUDE_CODE_ENTRYPOINT": "sdk-cli"}).wait(TIMEOUT) == 0


def test_a_waiting_recv_counts_as_a_way_to_wake_and_needs_no_ring(node, agent):
    waiting(node, agent)
    reader = node.start("recv", "--as", agent, "--wait", "60")
    eventually(lambda: "a reader is waiting" in shown(node, agent)["why"])
    node.call("send", to=agent, body="hello")
    assert reader.wait(TIMEOUT) == 0 and rings(node, agent) == 0


def test_a_waiter_outlasts_a_restart_of_the_node(node, agent):
    waiter = waiting(node, agent)
    node.restart()
    node.call("send", to=agent, body="back again")
    assert waiter.wait(TIMEOUT) == 2


@pytest.fixture
def tmux(tmp_path_factory):
    need("tmux")
    socket = tmp_path_factory.mktemp("t") / "s"

    def run(*words):
        command = ["tmux", "-f", "/dev/null", "-S", socket, *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    yield run
    run("kill-server")


def in_pane(tmux, node, agent, typed):
    hook = [*MESHPOST, "--home", str(node.home), "hook", "gemini", "--as", agent, "--tmux"]
    client = shlex.join([sys.executable, "-c", CLIENT, str(typed), *hook])
    typed.touch()
    tmux("new-session", "-d", "sh", "-c", f"{client}; cat >> {shlex.quote(str(typed))}")
    eventually(lambda: shown(node, agent)["why"] == "nothing pending; tmux wakes it")
    return psutil.Process(int(tmux("display-message", "-p", "#{pane_pid}"))).children()[0]


def test_tmux_gets_one_fixed_line_once_the_pane_can_take_it(node, agent, tmux, tmp_path):
    typed = tmp_path / "typed"
    in_pane(tmux, node, agent, typed)
    tmux("copy-mode")
    node.call("send.many", to=agent, bodies=["; touch secret"] * 50)
    eventually(lambda: rings(node, agent) > 1)
    assert typed.read_text() == ""
    tmux("send-keys", "-X", "cancel")
    line = eventually(typed.read_text)
    assert line.startswith("You have meshpost mail") and line.endswith(f"--as {agent}\n")
    assert line.count("\n") == 1 and "secret" not in line
    assert shown(node, agent)["why"] == "50 waiting; it was told, and has yet to fetch its mail"


def test_nothing_is_typed_in_mid_turn_or_once_the_client_has_gone(node, agent, tmux, tmp_path):
    in_pane(tmux, node, agent, tmp_path / "typed")
    fire(node, agent, "AfterTool", "gemini")
    node.call("agents.set", name=agent, status="idle")  # As when `busy` lapses over a question.
    node.call("send", to=agent, body="one")
    assert rings(node, agent) == 0 and "cannot be woken" in shown(node, agent)["why"]

    other = f"{agent}-2"
    node.call("agents.add", name=other)
    client = in_pane(tmux, node, other, tmp_path / "typed")
    client.kill()
    eventually(lambda: has_ended(client))
    node.call("send", to=other, body="two")
    assert rings(node, other) == 0 and "cannot be woken" in shown(node, other)["why"]
