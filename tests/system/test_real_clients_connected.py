"""What `meshpost connect` writes, as the real Claude Code and Codex read it."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.model_server import Call
from tests.programs import need
from tests.real_clients import TIMEOUT, Gate, Hired, RealClient
from tests.system.harness import eventually
from tests.system.real_client_fixtures import alpha, no_network

__all__ = ["alpha", "no_network"]

TOOLS = {"send", "receive", "agents", "task", "done", "watch"}


@pytest.fixture
def connected(alpha, tmp_path, new_agent):
    clients = []

    def connect(name, *options):
        clients.append(client := RealClient(name, tmp_path / "client"))
        agent = new_agent(alpha)
        alpha.run("connect", name, "--as", agent, *options, env=client.env, cwd=client.cwd)
        return client, agent

    yield connect
    for client in clients:
        client.close()


def status(node, agent):
    return next(
        a["status"] for a in node.call("agents")["items"] if a["address"] == f"{agent}@alpha"
    )


@pytest.mark.parametrize("scope", [[], ["--user"]], ids=["folder", "user"])
@pytest.mark.parametrize("name", ["claude", "codex"])
def test_a_connected_client_has_the_tools_and_gets_each_mail_at_its_moment(
    alpha, connected, new_agent, tmp_path, name, scope
):
    (client, agent), gate = connected(name, *scope), Gate(tmp_path)
    peer_name = new_agent(alpha)
    peer, args = alpha.client(peer_name), client.shell_allowed
    if name == "codex":
        client.trust_hooks()
        # Codex starts its turn without waiting for MCP servers. And what its Stop hook says
        # counts as the user's, so that only rings.
        look_for_tools, after_stop = client.shell("sleep 0.2"), [Call("receive")]
    else:
        args, after_stop = [*args, "mcp__meshpost"], []
        # Claude Code shows an MCP tool only once the model has asked for it.
        names = ",".join(f"mcp__meshpost__{tool}" for tool in TOOLS)
        look_for_tools = Call("ToolSearch", query=f"select:{names}", max_results=len(TOOLS))

    def send_once_all_tools_appear(request):
        if all(request.offered(tool) != tool for tool in TOOLS):
            return Call("send", to=peer_name, body="Built.")
        client.model.script.appendleft(send_once_all_tools_appear)
        return look_for_tools

    client.model.will(
        client.shell(gate.command), send_once_all_tools_appear, "That is all.", *after_stop
    )

    with ThreadPoolExecutor() as pool:
        turn = pool.submit(client.run, "Run the build.", *args)
        try:
            eventually(lambda: gate.is_reached() or (turn.done() and turn.result()), TIMEOUT)
            assert status(alpha, agent) == "busy"
            peer.send(agent, "Lunch is at noon.")
            peer.send(agent, "Use the blue branch.", priority="P1")
        finally:
            gate.open()
        turn.result()

    requests = client.model.requests
    after_the_tool, last = requests[1], requests[-1]
    before_stop = [each for each in requests if "That is all." not in each.text][-1]
    assert "Use the blue branch." in after_the_tool.text
    assert "Lunch is at noon." not in before_stop.text
    assert "Lunch is at noon." in last.text
    assert [(m.sender, m.body) for m in peer.receive()] == [(f"{agent}@alpha", "Built.")]
    assert alpha.client(agent).receive() == []
    assert status(alpha, agent) == "idle"


def test_codex_skips_hooks_that_its_user_has_not_trusted_and_the_mail_stays(alpha, connected):
    client, agent = connected("codex", "--user")
    alpha.client().send(agent, "Use the blue branch.", priority="P1")
    client.run("Hello.")

    assert "Use the blue branch." not in client.model.requests[-1].text
    assert [each.body for each in alpha.client(agent).receive()] == ["Use the blue branch."]


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_an_activation_does_not_act_as_the_agent_that_its_user_has_connected(
    alpha, connected, new_agent, name
):
    (client, connected_agent), peer = connected(name, "--user"), new_agent(alpha)
    if name == "codex":
        client.trust_hooks()
    alpha.client().send(connected_agent, "For your eyes only.", priority="P1")
    hired = Hired(alpha, client.agent())
    client.model.will(Call("send", to=peer, body="Built."))
    hired.mail("Run the build.")

    hired.ended()
    assert [each.sender for each in alpha.client(peer).receive()] == [f"{hired.name}@alpha"]
    assert "For your eyes only." not in client.model.requests[-1].text
    assert len(alpha.client(connected_agent).receive()) == 1


@pytest.fixture
def terminal(tmp_path_factory):
    """Opens a client in a tmux server of its own, and returns a function that runs tmux there."""
    base = [need("tmux"), "-f", "/dev/null", "-S", tmp_path_factory.mktemp("tmux") / "s"]

    def tmux(*args, **how):
        return subprocess.run([*base, *args], capture_output=True, text=True, **how).stdout

    def open_client(client, *args):
        size, env = ["-x", "200", "-y", "50"], client.env | {"LANG": "C.UTF-8"}
        tmux("new-session", "-d", *size, "env", client.path, *args, env=env, cwd=client.cwd)
        return tmux

    yield open_client
    tmux("kill-server")


@pytest.mark.parametrize("name", ["claude", "codex"])
def test_mail_wakes_a_client_that_is_idle_in_a_terminal(alpha, connected, terminal, name):
    client, agent = connected(name)
    client.skip_first_run()
    tmux = terminal(client, "Say that you are ready.")

    def has_answered(text):
        assert any(text in each.text for each in client.model.requests), tmux("capture-pane", "-p")
        return status(alpha, agent) == "idle"

    eventually(lambda: has_answered("Say that you are ready."), TIMEOUT)
    for body in ("The build is red.", "The build is green again."):
        alpha.client().send(agent, body)
        eventually(lambda body=body: has_answered(body), TIMEOUT)
    assert alpha.client(agent).receive() == []
