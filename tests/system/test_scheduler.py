"""The scheduler with real daemons and real runners."""

import json
import sys

import psutil
import pytest

from tests.system.harness import eventually, has_ended

# It notes which earlier runners and their children live, and then stays, deaf to TERM.
STUBBORN = """
import json, os, pathlib, signal, subprocess, sys, time, psutil

def lives(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False

signal.signal(signal.SIGTERM, signal.SIG_IGN)
earlier = [json.loads(path.read_text()) for path in pathlib.Path().glob("run-*.json")]
path = pathlib.Path(os.environ["MESHPOST_INPUT"])
note = {
    "alive": [pid for each in earlier for pid in each["pids"] if lives(pid)],
    "pids": [os.getpid(), subprocess.Popen(["sleep", "120"]).pid],
    "input": json.loads(path.read_text()),
    "mode": path.stat().st_mode & 0o777,
    "stdin": sys.stdin.read(),
    "env": {k: v for k, v in os.environ.items() if k.startswith(("MESHPOST_", "FLAVOUR"))},
}
pathlib.Path("note").write_text(json.dumps(note))
os.rename("note", f"run-{len(earlier) + 1}.json")
time.sleep(120)
"""


@pytest.fixture
def node(make_node, tmp_path):
    command = [sys.executable, "-c", STUBBORN]
    dev = {"command": command, "cwd": str(tmp_path), "graceMs": 300, "env": {"FLAVOUR": "mint"}}
    return make_node("alpha", {"agents": {"dev": dev}})


@pytest.fixture
def run(tmp_path):
    def note_of(number):
        path = tmp_path / f"run-{number}.json"
        eventually(path.exists)
        return json.loads(path.read_text())

    return note_of


def bodies(signals):
    return [each["payload"]["body"] for each in signals]


def states(node):
    return [each["state"] for each in node.call("activations")["items"]]


def test_a_p0_ends_the_old_runner_and_its_child_before_the_new_one_starts(node, run):
    node.call("send", to="dev", body="work")
    first = run(1)
    given = first["input"]
    assert (given["project"], given["agent"], given["interrupted"]) == ("default", "dev", [])
    assert (first["stdin"], first["mode"]) == (given["prompt"], 0o444)
    assert first["env"]["FLAVOUR"] == "mint"
    node.run("send", "user", "from inside", env=first["env"])
    assert [each["from"] for each in node.call("inbox")["items"]] == ["dev@alpha"]
    assert "Only the operator" in node.run("approve", "--all", env=first["env"], code=1).stderr

    node.call("send", to="dev", body="stop", priority="P0")
    second = run(2)
    assert second["alive"] == []
    assert bodies(second["input"]["signals"]) == ["stop"]
    assert bodies(second["input"]["interrupted"]) == ["work"]
    assert states(node) == ["cancelled", "running"]


def test_killing_the_node_and_the_shim_leaves_no_second_runner_no_orphan_and_no_lost_signal(
    node, run
):
    node.call("send", to="dev", body="work")
    left = [psutil.Process(pid) for pid in run(1)["pids"]]
    node.call("send", to="dev", body="more")
    node.kill()
    assert not any(map(has_ended, left))
    left[0].parent().kill()

    node.up()
    second = run(2)
    signals = second["input"]["signals"]
    assert second["alive"] == []
    assert bodies(signals) == ["work", "more"]
    assert [each["redelivered"] for each in signals] == [True, False]
    assert states(node) == ["cancelled", "running"]

    last = [psutil.Process(pid) for pid in second["pids"]]
    assert "run again when it is up: 1 activation (dev)" in node.run("down").stdout
    assert all(map(has_ended, last))
