"""`restart` and `down --drain`, with real nodes and work under way."""

import signal
import subprocess

import psutil
import pytest

from tests.system.harness import MESHPOST, TIMEOUT, eventually, has_ended

# Its call is made while no node is there.
SCRIPT = """echo start >> starts; until [ -e go ]; do sleep 0.02; done
touch calling; meshpost send user meanwhile >&2; echo "answer $FLAVOUR" """


@pytest.fixture
def node(make_node, tmp_path):
    dev = {"command": ["sh", "-c", SCRIPT], "cwd": str(tmp_path), "reply": "stdout"}
    return make_node("alpha", {"agents": {"dev": dev, "qa": dev}}, up=False)


@pytest.fixture
def begin(node, tmp_path):
    def wake():
        node.call("send", to="dev", body="work")
        eventually((tmp_path / "starts").exists)

    return wake


def bodies(node, count):
    eventually(lambda: len(node.call("inbox")["items"]) == count)
    return [each["body"] for each in node.call("inbox")["items"]]


def test_a_restart_keeps_the_work_and_takes_the_shells_environment(node, begin, tmp_path):
    old = node.up().daemon
    begin()
    said = node.run("restart", env={"FLAVOUR": "mint"}).stdout
    assert "Kept running: 1 activation (dev)." in said
    assert has_ended(old)
    node.up().call("send", to="dev", body="more")
    (tmp_path / "go").touch()
    assert bodies(node, 4) == ["meanwhile", "answer ", "meanwhile", "answer mint"]


def test_a_node_in_a_terminal_starts_again_there_unless_its_file_is_bad(node, begin, tmp_path):
    daemon = node.start("up", stderr=subprocess.DEVNULL)
    eventually(lambda: "is up" in node.log)
    begin()
    good = (config := node.home / "node.yaml").read_text()
    config.write_text("agnets: {}")
    assert "agnets" in node.run("restart", code=2).stderr
    config.write_text(good)
    assert node.json("restart")["pid"] == daemon.pid
    assert node.log.count("is up") == 2
    (tmp_path / "go").touch()
    assert bodies(node, 2) == ["meanwhile", "answer "]
    daemon.terminate()
    assert daemon.wait(TIMEOUT) == 0


def test_a_job_can_restart_its_own_node(node):
    job = node.up().call("jobs.run", command=[*MESHPOST, "restart"])
    eventually(lambda: node.log.count("is up") == 2)
    ended = node.call("jobs.wait", id=job["id"], wait=TIMEOUT)
    assert (ended["job"]["state"], node.call("status")["pid"]) == ("succeeded", node.pid)
    assert "\0" not in node.log


def test_systemds_signal_leaves_the_work_and_its_calls_wait(node, begin, tmp_path):
    node.up()
    begin()
    node.daemon.send_signal(signal.SIGUSR1)
    eventually(lambda: has_ended(node.daemon))
    (tmp_path / "go").touch()
    eventually((tmp_path / "calling").exists)
    assert "was not running" in node.run("restart").stdout
    assert bodies(node.up(), 2) == ["meanwhile", "answer "]
    assert (tmp_path / "starts").read_text() == "start\n"


def test_a_drain_starts_nothing_and_waits_and_can_be_given_up(node, begin, tmp_path):
    def why():
        return next(each["why"] for each in node.client().agents() if each["address"] == "qa@alpha")

    node.up()
    begin()
    node.call("agents.stop", name="qa")
    node.call("send", to="qa", body="work")
    draining = node.start("down", "--drain")
    assert "Waiting for 1 activation (dev@alpha)" in draining.stderr.readline()
    eventually(lambda: "waits for its activations" in node.log)
    node.call("agents.start", name="qa")
    assert why() == "1 waiting; the node is about to stop"
    psutil.Process(draining.pid).send_signal(signal.SIGINT)
    eventually(lambda: (tmp_path / "starts").read_text().count("start") == 2)

    draining = node.start("down", "--drain")
    eventually(lambda: node.log.count("waits for its activations") == 2)
    node.call("send", to="dev", body="for later")
    (tmp_path / "go").touch()
    assert draining.communicate(timeout=TIMEOUT)[0] == "alpha is down.\n"
    assert (tmp_path / "starts").read_text().count("start") == 2
    states = [each["state"] for each in node.up().call("activations")["items"]]
    assert states[:2] == ["completed", "completed"]
