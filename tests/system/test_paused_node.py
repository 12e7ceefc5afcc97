"""A node that is paused, or short of descriptors, fails no runner for it."""

import resource
import time

import psutil
import pytest

from tests.system.harness import SHOUT, eventually, has_ended

LIMIT = 3  # Seconds.
# It leaves its pid, and goes on once the file `go` is there.
WAITS = 'echo $$ > "$MESHPOST_AGENT.new"; mv "$MESHPOST_AGENT.new" "$MESHPOST_AGENT.pid"; '
WAITS += "until [ -e go ]; do sleep 0.02; done; "


def test_only_a_runner_that_hangs_is_timed_out(make_node, tmp_path):
    def agent(script, **keys):
        return {"command": ["sh", "-c", script], "cwd": str(tmp_path), "reply": "stdout", **keys}

    limit = {"timeoutMs": LIMIT * 1000}
    agents = {
        "quick": agent(f"{WAITS}echo answer", **limit),
        "wordy": agent(f"{WAITS}head -c 300000 /dev/zero | tr '\\0' x", **limit),
        "hung": agent(f"{WAITS}sleep 120", **limit),
        "over": agent(f"meshpost wait >&2; {WAITS}echo late", graceMs=LIMIT * 1000),
    }
    node = make_node("alpha", {"agents": agents})
    node.call("send", to="over", body="work")
    eventually((tmp_path / "over.pid").exists)
    for name in ("quick", "wordy", "hung"):
        node.call("send", to=name, body="work")
    eventually(lambda: len(list(tmp_path.glob("*.pid"))) == len(agents))
    quick = psutil.Process(int((tmp_path / "quick.pid").read_text()))
    node.daemon.suspend()
    try:
        overdue = time.monotonic() + LIMIT + 0.5
        (tmp_path / "go").touch()
        eventually(lambda: has_ended(quick) and time.monotonic() > overdue)
    finally:
        node.daemon.resume()

    def ends():
        found = {each["agent"]: each["state"] for each in node.call("activations")["items"]}
        return "running" not in found.values() and found

    assert eventually(ends) == dict.fromkeys(agents, "completed") | {"hung": "failed"}
    bodies = sorted(each["body"] for each in node.call("inbox")["items"])
    assert bodies == ["answer", "late", "x" * 300_000]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="It needs Linux.")
def test_a_lack_of_descriptors_fails_neither_a_start_nor_an_end(make_node, tmp_path):
    slow = {"command": ["sh", "-c", f"{WAITS}echo answer"], "cwd": str(tmp_path), "reply": "stdout"}
    node = make_node("alpha", {"agents": {"slow": slow, "shout": SHOUT}})
    client = node.client()
    client.send("slow", "work")
    eventually((tmp_path / "slow.pid").exists)
    limits = resource.prlimit(node.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(node.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    (tmp_path / "go").touch()
    client.send("shout", "late")
    eventually(lambda: node.log.count("Too many open files") >= 2)
    resource.prlimit(node.pid, resource.RLIMIT_NOFILE, limits)
    eventually(lambda: sorted(each.body for each in client.inbox()) == ["LATE", "answer"])
    assert [each["state"] for each in node.call("activations")["items"]] == ["completed"] * 2
