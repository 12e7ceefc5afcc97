"""The DONE contract between real daemons, for each way that a worker runs."""

import shlex
import subprocess
from pathlib import Path

import pytest

from tests import images
from tests.system.harness import MESHPOST, TIMEOUT, pair

pytestmark = images.MAY_BUILD

FOLDER = """folder=$(sed -n 's/^Its run is .*, and its folder is //p'); set -e
    echo "by $MESHPOST_AGENT" >"$folder/report.md"
"""
PLAIN_SHELL = (
    """cd "$folder"; echo '{"status": "done", "commit": "abc123"}' >DONE.tmp; mv DONE.tmp DONE"""
)
DONE = 'done "${folder##*/}" --commit abc123'
CURIOUS = """
    ln -s "$1" /workspace/link; touch /workspace/own
    meshpost watch file "$1" >/dev/null; echo outside $?
    meshpost watch cmd -- true >/dev/null; echo cmd $?
    meshpost watch file link --for 500ms --notify listener >/dev/null; echo link $?
    meshpost watch file own --notify listener >/dev/null; echo own $?"""
LINKING = """ln -s "$1" "$folder/DONE" """


def script(text, *words, **more):
    return {"command": ["sh", "-c", text, "sh", *words], "input": "body", **more}


@pytest.fixture(scope="module")
def alpha(make_shared_node):
    return make_shared_node("alpha")


@pytest.fixture(scope="module")
def beta(make_shared_node, alpha):
    agents = {
        "shell": script(FOLDER + PLAIN_SHELL),
        "command": script(f"{FOLDER}{shlex.join(MESHPOST)} {DONE}"),
    }
    node = make_shared_node("beta", {"agents": agents})
    pair(alpha, node, accept=(False, True))
    return node


@pytest.fixture(scope="module")
def gamma(make_shared_node, alpha, tmp_path_factory):
    private = tmp_path_factory.mktemp("host") / "private"
    private.write_text('{"status": "done", "notes": "secret"}')
    docker = {"image": images.meshpost_image(), "network": "none"}
    agents = {
        "shell": script(FOLDER + PLAIN_SHELL, docker=docker | {"user": "4321:4321"}),
        "command": script(f"{FOLDER}meshpost {DONE}", docker=docker),
        "linking": script(FOLDER + LINKING, str(private), docker=docker),
        "curious": script(CURIOUS, str(private), docker=docker, reply="stdout"),
    }
    node = make_shared_node("gamma", {"agents": agents})
    pair(alpha, node, accept=(False, True))
    yield node
    node.down()


def end_of(giver, sent):
    [notice] = giver.receive(wait=2 * TIMEOUT)
    assert notice.reply_to == sent["id"]
    return notice


@pytest.fixture
def giver(alpha, new_agent):
    return alpha.client(new_agent(alpha, "pm"))


@pytest.mark.parametrize("worker", ["shell", "command"])
@pytest.mark.parametrize("node", ["beta", "gamma"], ids=["process", "docker"])
def test_a_worker_that_its_node_runs_finishes_a_task(request, giver, node, worker):
    request.getfixturevalue(node)
    notice = end_of(giver, giver.call("task", to=f"{worker}@{node}", body="Build it."))
    assert (notice.kind, notice.data["commit"]) == ("sentinel.matched", "abc123")
    assert f"by {worker}" in notice.body


def test_an_attached_worker_says_that_it_is_blocked(beta, giver, new_agent):
    name = new_agent(beta)
    sent = giver.call("task", to=f"{name}@beta", body="Build it.")
    [task] = beta.json("recv", "--as", name, "--wait", TIMEOUT)
    beta.run("done", task["data"]["run"], "--blocked", "--notes", "no key", "--as", name)
    notice = end_of(giver, sent)
    assert (notice.data["status"], notice.data["notes"]) == ("blocked", "no key")
    assert "already ended" in beta.run("done", task["data"]["run"], code=1).stderr


def test_a_done_that_is_written_while_the_node_is_down_is_heard(beta, giver, new_agent):
    name = new_agent(beta)
    sent = giver.call("task", to=f"{name}@beta", body="Build it.")
    [task] = beta.client(name).receive(wait=TIMEOUT)
    beta.kill()
    subprocess.run(["sh", "-c", FOLDER + PLAIN_SHELL], input=task.body, text=True, check=True)
    assert Path(task.data["runDir"], "DONE").exists()
    beta.up()
    assert end_of(giver, sent).kind == "sentinel.matched"


def test_a_containers_done_cannot_be_a_link_to_the_host(gamma, giver):
    notice = end_of(giver, giver.call("task", to="linking@gamma", body="Build it."))
    assert notice.kind == "sentinel.killed"
    assert "secret" not in str(notice)


def test_a_container_watches_only_its_own_mounts(gamma):
    gamma.call("agents.add", name="listener")
    answer = gamma.client().ask("curious", "go", wait=4 * TIMEOUT).body
    assert answer.splitlines() == ["outside 1", "cmd 1", "link 0", "own 0"]
    listener = gamma.client("listener")
    notices = [each for _ in range(2) for each in listener.receive(limit=1, wait=TIMEOUT)]
    assert {each.kind: "/workspace/own" in each.body for each in notices} == {
        "sentinel.exhausted": False,
        "sentinel.matched": True,
    }
