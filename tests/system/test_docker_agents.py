"""Docker agents on real nodes, in the image that `meshpost image build` makes."""

import json
from contextlib import closing
from pathlib import Path

import pytest

from scheduler.runners.docker.container_config import ACTIVATION_LABEL
from tests import images
from tests.registry import Registry
from tests.system.harness import SHOUT, eventually

pytestmark = images.MAY_BUILD

# It holds a lock for as long as it lives, so a second runner at the same time would say so.
STUBBORN = """
    exec 9>lock; flock -n 9 || echo overlap >>story
    cp $MESHPOST_INPUT $MESHPOST_ACTIVATION.json
    if [ -e story ]; then echo again >>story; exit; fi
    trap 'echo term >>story' TERM; echo first >>story
    while :; do sleep 1; done"""
CURIOUS = """
    meshpost send user "from $MESHPOST_AGENT" >/dev/null; echo send $?
    meshpost approve --all; echo approve $?
    meshpost send user forged --as shout; echo forge $?
    MESHPOST_TOKEN= meshpost status; echo tokenless $?
    python3 -c 'from node import Client; Client().send("user", "from Python")'"""

SAVER = """
    id=$(meshpost search saveme --json | grep -o '[0-9A-Z]\\{26\\}' | head -1)
    meshpost save $id got && echo more >>got/note && meshpost send user --attach got/note"""


@pytest.fixture(scope="module")
def engine():
    with closing(images.engine()) as client:
        yield client


@pytest.fixture(scope="module")
def node(make_shared_node, engine):
    docker = {"image": images.meshpost_image(), "network": "none"}
    stubborn = {"command": ["sh", "-c", STUBBORN], "docker": docker, "graceMs": 2000}
    agents = dict.fromkeys(("interrupted", "orphaned", "stopped"), stubborn) | {
        "shout": {**SHOUT, "docker": docker},
        "curious": {**SHOUT, "command": ["sh", "-c", CURIOUS], "docker": docker},
        "saver": {**SHOUT, "command": ["sh", "-c", SAVER], "docker": docker},
        "slow": {"command": ["sleep", "600"], "docker": docker, "timeoutMs": 2000},
    }
    config = {"agents": agents, "scheduler": {"noEffectNudge": {"enabled": False}}}
    node = make_shared_node("alpha", config)
    yield node
    node.down()


def story(node, agent):
    path = node.home / "workspaces/default" / agent / "story"
    return path.read_text().split() if path.exists() else []


def ended(node, engine, agent, *states):
    """Its activations, once they are in those states. None of them has a container."""

    def reached():
        found = node.json("activations", "--agent", agent)
        assert tuple(each["state"] for each in found) == states
        return found

    found = eventually(reached)
    for each in found:
        wanted = {"label": f"{ACTIVATION_LABEL}={each['id']}"}
        assert engine.api.containers(all=True, filters=wanted) == []
    return found


def begin(node, agent):
    node.client().send(agent, "work")
    eventually(lambda: story(node, agent) == ["first"])


def input_of(node, activation):
    folder = node.home / "workspaces/default" / activation["agent"]
    return json.loads((folder / f"{activation['id']}.json").read_text())


def test_a_container_answers_mail(node):
    assert node.client("asker").ask("shout", "hello", wait=60).body == "HELLO"


def test_the_client_in_the_image_acts_as_its_agent_and_no_more(node):
    user = node.client()
    answer = user.ask("curious", "go", wait=120).body
    assert answer.splitlines() == ["send 0", "approve 1", "forge 1", "tokenless 1"]
    assert [each.body for each in user.receive()] == ["from curious", "from Python"]


def test_p0_ends_the_old_container_before_the_new_one_starts(node, engine):
    begin(node, "interrupted")
    node.client().send("interrupted", "stop", priority="P0")
    _, second = ended(node, engine, "interrupted", "cancelled", "completed")
    assert story(node, "interrupted") == ["first", "term", "again"]
    assert [each["payload"]["body"] for each in input_of(node, second)["interrupted"]] == ["work"]


def test_a_killed_shim_leaves_no_orphan_no_second_runner_and_no_lost_signal(node, engine):
    begin(node, "orphaned")
    [shim] = [e for e in node.daemon.children(recursive=True) if e.name() == "meshpost-shim"]
    node.kill()
    shim.kill()
    node.up()
    _, second = ended(node, engine, "orphaned", "cancelled", "completed")
    assert story(node, "orphaned") == ["first", "term", "again"]
    [signal] = input_of(node, second)["signals"]
    assert (signal["payload"]["body"], signal["redelivered"]) == ("work", True)


def test_a_node_that_stops_takes_its_containers_with_it(node, engine):
    begin(node, "stopped")
    [running] = node.json("activations", "--agent", "stopped")
    wanted = {"label": f"{ACTIVATION_LABEL}={running['id']}"}
    assert len(engine.api.containers(filters=wanted)) == 1
    node.down()
    left = engine.api.containers(all=True, filters=wanted)
    node.up()
    assert left == []
    ended(node, engine, "stopped", "cancelled", "completed")


def test_a_container_that_passes_its_timeout_is_removed(node, engine):
    node.client().send("slow", "work")
    [activation] = ended(node, engine, "slow", "failed")
    assert "timed out" in activation["error"]


def test_with_no_engine_only_docker_agents_fail_and_they_say_why(make_node, tmp_path):
    agents = {"boxed": {**SHOUT, "docker": {"image": images.BASE}}, "shout": SHOUT}
    node = make_node("beta", {"agents": agents}, up=False)
    node.env = {"DOCKER_HOST": f"unix://{tmp_path}/none.sock"}
    node.up().client().send("boxed", "hello")
    why = f"No Docker engine answers at {node.env['DOCKER_HOST']}"
    eventually(lambda: any(why in (each["why"] or "") for each in node.json("agents")))
    assert node.client().ask("shout", "hello", wait=30).body == "HELLO"
    assert why in node.run("image", "build", code=1).stderr


def test_a_node_does_not_load_the_sdk_until_it_needs_it(make_node):
    node = make_node(up=False)
    with (node.home / "imports").open("w") as imports:
        node.start("up", env={"PYTHONPROFILEIMPORTTIME": "1"}, stderr=imports)
    eventually(lambda: node.run("status", code=None).returncode == 0)
    lines = (node.home / "imports").read_text().splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "scheduler.runners.docker.runner" in loaded
    assert not loaded & {"docker", "requests"}


def test_a_build_that_fails_says_why(make_node, engine):
    node = make_node(up=False)
    with Registry(engine) as registry:
        failed = node.run("image", "build", "--base", registry.image, code=1)
    assert "Pull complete" in failed.stderr
    assert "needs Python 3.11" in failed.stderr
    bad_tag = ("--base", images.base_image(), "--tag", "Not A Tag")
    assert "Check --tag" in node.run("image", "build", *bad_tag, code=1).stderr


def test_a_container_saves_a_file_changes_it_and_sends_it_on(node, tmp_path):
    (note := tmp_path / "note").write_text("one\n")
    node.client("giver").send("saver", "saveme", attach=note)
    [sent] = eventually(lambda: [each for each in node.client().inbox() if each.attachments])
    assert Path(sent.attachments[0].path).read_text() == "one\nmore\n"
