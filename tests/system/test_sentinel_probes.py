"""The log, tmux, git, http, cmd and idle sentinels, in real nodes."""

import sys
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from meshpost.errors import BadInput, NotFound
from tests.scheduler.probing import SIGNAL, Git, append, tmux_server
from tests.system.harness import TIMEOUT, eventually, pair

# It runs until the file that its message names exists.
WAITS = "import os, time\npath = input()\nwhile not os.path.exists(path): time.sleep(0.02)"
WORKER = {"command": [sys.executable, "-Sc", WAITS], "input": "body"}


@pytest.fixture(scope="module")
def alpha(make_shared_node):
    return make_shared_node("alpha", {"agents": {"worker": WORKER}})


@pytest.fixture(scope="module")
def beta(make_shared_node, alpha):
    beta = make_shared_node("beta")
    pair(alpha, beta)
    return beta


@pytest.fixture
def pm(alpha, new_agent):
    return alpha.client(new_agent(alpha))


def watch(client, kind, options=None, **params):
    return client.call("watch", kind=kind, params=params, **(options or {}))["id"]


def notice(client):
    (message,) = client.receive(limit=1, wait=TIMEOUT)
    client.ack([message.id])
    return message


def last_seen(node, sentinel):
    (armed,) = (each for each in node.call("watch.list")["items"] if each["id"] == sentinel)
    return armed["lastSeen"] or ""


def test_what_happened_while_the_node_was_down_is_not_missed(make_node, tmp_path):
    node, git, log = make_node(), Git(tmp_path / "repo"), tmp_path / "app.log"
    old = git.commit("Old")
    log.write_text(f"DONE {old}\n")
    with tmux_server() as tmux:
        tmux.show(f"DONE {old}\n")
        user, options = node.client(), {"cwd": str(tmp_path), "env": tmux.env}
        watch(user, "log", options, path="app.log", pattern=SIGNAL, repo="repo")
        watch(user, "tmux", options, target="work", pattern=SIGNAL, repo="repo")
        watch(user, "git", options, repo="repo")
        node.kill()
        new = git.commit("New")
        append(log, f"DONE 1234567\nDONE {new}\n")
        log.rename(tmp_path / "app.log.1")
        tmux.show(f"DONE 1234567\nDONE {new}\n" + "more\n" * 30)
        user = node.up().client()
        heard = {each.data["watch"]: each.data["commit"] for each in map(notice, [user] * 3)}
    assert heard == {"log": new, "tmux": new, "git": new}


def test_the_echo_of_an_open_task_is_no_match(alpha, pm, new_agent, tmp_path):
    log, text = tmp_path / "log", "Build it, then print BUILD OK and stop."
    pm.call("task", to=new_agent(alpha), body=text)
    sentinel = watch(pm, "log", path=str(log), pattern="BUILD OK")
    append(log, f"> {text}\n")
    eventually(lambda: "echo" in last_seen(alpha, sentinel))
    append(log, "BUILD OK\n")
    assert notice(pm).data["line"] == "BUILD OK"


def test_http_and_cmd_look_at_once_and_then_poll(alpha, pm, tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/ready"
        options = {"cwd": str(tmp_path), "every": 0.1}
        page = watch(pm, "http", options, url=url)
        command = watch(pm, "cmd", options, command=["test", "-e", "ready"])
        eventually(lambda: "404" in last_seen(alpha, page))
        eventually(lambda: "status 1" in last_seen(alpha, command))
        (tmp_path / "ready").touch()
        watch(pm, "http", {"every": 3600}, url=url)
        assert [notice(pm).kind for _ in range(3)] == ["sentinel.matched"] * 3
        server.shutdown()


def test_running_out_says_how_far_it_got(pm):
    watch(pm, "cmd", {"for": 1}, command=["sh", "-c", "echo 3 of 5; exit 7"])
    data = notice(pm).data
    assert data["lastSeen"] == "Exit status 7: 3 of 5"
    assert data["rearm"].endswith("-- sh -c 'echo 3 of 5; exit 7'")


@pytest.mark.parametrize("where", ["alpha", "beta"])
def test_an_agent_on_any_node_is_heard_to_be_idle(request, alpha, pm, new_agent, where):
    node = request.getfixturevalue(where)
    name = new_agent(node)
    node.call("agents.set", name=name, status="busy")
    busy = (f"{name}@{where}", "busy")
    eventually(lambda: busy in [(a["address"], a["status"]) for a in alpha.json("agents")])
    sentinel = watch(pm, "idle", {"every": 3600}, address=f"{name}@{where}")
    eventually(lambda: "is busy" in last_seen(alpha, sentinel))
    node.call("agents.set", name=name, status="idle")
    assert notice(pm).body == f"{name}@{where} is idle."


def test_an_agent_that_only_waits_for_its_turn_is_not_idle(make_node, tmp_path):
    node = make_node(config={"agents": {"a": WORKER, "b": WORKER}, "limits": {"activations": 1}})
    user = node.client()
    user.send("a", str(tmp_path / "go"))
    user.send("b", str(tmp_path / "go"))
    sentinel = watch(user, "idle", address="b")
    eventually(lambda: "about to wake" in last_seen(node, sentinel))
    (tmp_path / "go").touch()
    assert notice(user).kind == "sentinel.matched"
    assert [each["state"] for each in node.json("activations", "--agent", "b")] == ["completed"]


@pytest.mark.parametrize("address", ["nobody", "worker@nowhere", "any:role", "#room"])
def test_idle_refuses_what_is_not_a_known_agent(pm, address):
    with pytest.raises((BadInput, NotFound)):
        watch(pm, "idle", address=address)
