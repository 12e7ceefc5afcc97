"""`meshpost demo` does what it says, and leaves nothing behind."""

import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from node.admin.demo.nodes import kill_with_descendants
from tests.system.harness import has_ended


@pytest.fixture
def scratch(tmp_path):
    """The demo's TMPDIR. Every process that the demo starts inherits it, and is known by it."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    yield folder
    survivors = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("TMPDIR") == str(folder) and not has_ended(process):
                survivors.append(process.cmdline())
                process.kill()
    assert (survivors, list(folder.iterdir())) == ([], [])


def test_the_demo_plays_every_scene_and_leaves_the_callers_node_alone(make_node, scratch):
    caller = make_node(configure=False)
    env = {"TMPDIR": str(scratch), "MESHPOST_AGENT": "pm", "MESHPOST_TOKEN": "another node's"}
    scenes = caller.json("demo", env=env)
    printed = "".join(step.get("output", "") for scene in scenes for step in scene["steps"])
    for proof in ("Paired with alpha", "Approved 1", "busy", "HELLO", "queued", "Did you miss me?"):
        assert proof in printed
    assert "sentinel.matched" in printed
    assert "All 212 tests pass." in printed
    assert "alpha-work/fix.patch" in printed and "beta-work/failures.log" in printed
    assert not caller.home.exists()


@pytest.mark.parametrize(("cue", "number"), [("up -d", signal.SIGINT), ("agents", signal.SIGTERM)])
def test_an_interrupted_demo_cleans_up(make_node, scratch, cue, number):
    demo = make_node(configure=False).start("demo", env={"TMPDIR": str(scratch)})
    assert any(f"meshpost {cue}" in line for line in demo.stdout)
    demo.send_signal(number)
    errors = demo.communicate()[1]
    assert (demo.returncode, errors.strip()) == (130, "")


def test_what_is_being_forked_as_a_node_is_killed_ends_too(scratch):
    forking = "(for each in $(seq 500); do sleep 60 & echo; done; wait) & wait"
    env = os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(["sh", "-c", forking], env=env, stdout=subprocess.PIPE) as root:
        root.stdout.readline()
        kill_with_descendants(psutil.Process(root.pid))
    assert root.returncode == -signal.SIGKILL
