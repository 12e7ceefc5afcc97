"""The turns of the real Claude Code and Codex under a shim: through restarts, and at their end."""

import threading

import psutil

from tests.model_server import Call
from tests.real_clients import TIMEOUT, Gate, Hired
from tests.system.harness import eventually, has_ended
from tests.system.real_client_fixtures import alpha, client, no_network

__all__ = ["alpha", "client", "no_network"]

RUNS = 'until [ "$(cat /proc/$!/comm)" = sleep ]; do sleep 0.05; done'


def test_a_turn_and_its_tools_go_on_through_a_restart_and_a_crash(alpha, client, tmp_path):
    gate, is_away = Gate(tmp_path), threading.Event()
    agent = Hired(alpha, client.agent(*client.shell_allowed, reply="stdout"))

    def with_no_node(request):
        alpha.kill()
        is_away.set()
        return Call("send", to="user", body="During.")

    client.model.will(
        Call("send", to="user", body="Before."),
        client.shell(gate.command),
        Call("send", to="user", body="After."),
        with_no_node,
        "It is built.",
    )
    question = agent.mail("Run the build.")
    eventually(gate.is_reached, TIMEOUT)
    assert agent.name in alpha.run("restart").stdout
    alpha.daemon = psutil.Process(alpha.call("status")["pid"])
    gate.open()
    assert is_away.wait(TIMEOUT)
    alpha.up()

    assert agent.ended()["endedProcesses"] == []
    assert len(alpha.call("activations", agent=agent.name)["items"]) == 1
    assert len(client.model.requests) == 5
    mail = [each for each in alpha.client().inbox() if each.sender == f"{agent.name}@alpha"]
    assert [each.body for each in mail] == ["Before.", "After.", "During.", "It is built."]
    assert mail[-1].reply_to == question.id


def test_only_what_its_shell_left_behind_is_named_as_ended(alpha, client, tmp_path):
    agent, noted = Hired(alpha, client.agent(*client.shell_allowed)), tmp_path / "pid"
    client.model.will(Call("agents"), client.shell("true"))
    agent.mail("Look around.")
    assert agent.ended()["endedProcesses"] == []

    # Codex itself ends a command's process group, as soon as the tool call is over.
    nohup = "setsid nohup" if client.name == "codex" else "nohup"
    client.model.will(client.shell(f"{nohup} sleep 600 >/dev/null 2>&1 & echo $! >{noted}; {RUNS}"))
    agent.mail("Start the training.")
    named, pid = agent.ended(2)["endedProcesses"], int(noted.read_text())
    assert not psutil.pid_exists(pid) or has_ended(psutil.Process(pid))
    assert named == [f"sleep 600 (pid {pid})"]

    agent.mail("How is it going?")
    agent.ended(3)
    assert named[0] in client.model.requests[-1].text
