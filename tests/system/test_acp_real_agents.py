"""Real ACP agents take work from another node, whose operator answers their requests."""

import re
from contextlib import closing

import pytest

from tests.files.samples import contents
from tests.model_server import INPUT_TOKENS, Call, Failure
from tests.real_acp_agents import PROGRAMS, RealAcpAgent
from tests.real_clients import TIMEOUT, Gate, Hired
from tests.system.harness import eventually, pair
from tests.system.real_client_fixtures import alpha, no_network

__all__ = ["alpha", "no_network"]


@pytest.fixture(scope="module")
def laptop(make_shared_node, alpha):
    pair(alpha, laptop := make_shared_node("laptop"))
    alpha.call("peers.set", name="laptop", admin=True)
    return laptop


@pytest.fixture(params=PROGRAMS)
def real(request, tmp_path):
    with closing(RealAcpAgent(request.param, tmp_path)) as agent:
        yield agent


def told(pattern, request):
    return re.findall(pattern, request.text)[-1]


def test_it_does_a_task_with_leave_from_another_node_and_goes_on_after_a_p0(
    alpha, laptop, real, tmp_path
):
    def clean_up(request):
        bird, out = told(r"(/\S+/bird\.txt)", request), told(r"its folder is (/\S+)", request)
        return real.shell(f"rm -rf {real.cwd}/old && cp {bird} {out}/out/")

    def finish(request):
        return Call("done", run=told(r"`run` set to (\w+)", request), report="It is a heron.")

    (real.cwd / "old").mkdir()
    (tmp_path / "bird.txt").write_text("heron")
    real.steps += [Call("send", to="user@laptop", body="I have begun."), clean_up, finish]
    agent, user = Hired(alpha, real.agent(permissions="ask")), laptop.client()
    user.task(f"{agent.name}@alpha", "Name the bird.", attach=[tmp_path / "bird.txt"])
    assert laptop.json("recv", "--wait", str(TIMEOUT))[0]["body"] == "I have begun."

    if real.asks:
        [request] = eventually(lambda: alpha.call("held")["items"], TIMEOUT)
        assert (
            f"rm -rf {real.cwd}/old && cp "
            in laptop.run("--on=alpha", "held", request["id"]).stdout
        )
        assert (real.cwd / "old").exists()
        laptop.run("--on=alpha", "approve", request["id"])
    [done] = laptop.json("recv", "--wait", str(TIMEOUT))
    assert (done["data"]["status"], contents(done)) == ("done", {"bird.txt": b"heron"})
    assert not (real.cwd / "old").exists()
    first = agent.ended()
    assert first["endedProcesses"] == []
    assert first["inputTokens"] == {"hermes": 4 * INPUT_TOKENS, "fast-agent": 0}[real.name]
    history = "\n".join(e["content"] for e in alpha.call("history", agent=agent.name)["items"])
    assert re.search("Called .*send.*Called .*done.*Stop reason: end_turn", history, re.S)
    assert ("Allowed: " in history) == real.asks

    gate = Gate(tmp_path)
    real.steps += [real.shell(f"rm -rf {real.cwd}/new; {gate.command}")]
    agent.mail("Clean up again.")
    eventually(lambda: alpha.call("held")["items"] or gate.is_reached(), TIMEOUT)
    assert "Name the bird." in real.requests[-1].text
    agent.mail("Stop: that is production.", "P0")
    agent.ended(2, "cancelled")
    assert alpha.call("held")["items"] == []
    agent.ended(3)
    assert "Stop: that is production." in real.requests[-1].text
    assert "Name the bird." in real.requests[-1].text
    assert gate.is_reached() != real.asks


def test_hermes_with_a_bad_key_fails_and_the_mail_stays(alpha, tmp_path):
    with closing(RealAcpAgent("hermes", tmp_path)) as hermes:
        hermes.model.otherwise = Failure(401, "Invalid API key")
        agent = Hired(alpha, hermes.agent())
        sent = agent.mail("Hello.")
        assert "HTTP 401: Invalid API key. Log in to it" in agent.ended(1, "failed")["error"]
    assert alpha.call("trace", id=sent.id)["state"] == "delivered"
