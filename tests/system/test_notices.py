"""Notices from a real node, to real programs and a loopback server."""

import json
import os
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import psutil
import pytest
import yaml

from tests.system.harness import eventually, has_ended

DOC = (Path(__file__).parents[2] / "docs/guides/notices.md").read_text()
NASTY = '$(touch pwned) `touch pwned`"\r\nX-Evil: 1\x1b[2J'
POLICY = [{"from": "stranger", "action": "hold"}]


def recipe(word):
    block = next(each for each in re.findall(r"```yaml\n(.*?)```", DOC, re.DOTALL) if word in each)
    return yaml.load(block, yaml.BaseLoader)["notices"][0]


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        status = self.server.status
        self.server.requests.append((self.path, self.headers, body))
        if status is None:
            self.server.over.wait()
            return
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def hook():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.requests, server.status, server.over = [], 200, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/secret-topic"
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.over.set()
        server.shutdown()


@pytest.fixture(scope="module")
def shared(make_shared_node, tmp_path_factory):
    programs = tmp_path_factory.mktemp("bin")
    stand_in = programs / "notify-send"
    stand_in.write_text('#!/bin/sh\ncat > stdin; env > env; printf "%s\\n" "$@" > a; mv a args\n')
    stand_in.chmod(0o755)
    node = make_shared_node(up=False)
    node.env = {"PATH": f"{programs}:{os.environ['PATH']}", "NTFY_TOKEN": "tk_hush"}
    return node.up()


@pytest.fixture
def node(shared):
    yield shared
    use(shared)


def use(node, *notices):
    node.configure({"notices": list(notices), "policy": POLICY})
    node.call("reload")


def hold(node, body=NASTY):
    return node.client("stranger").send("user", body).id


def test_the_desktop_recipe_gets_names_as_arguments_and_a_body_only_on_stdin(node):
    use(node, recipe("notify-send") | {"bodies": True})
    sent = hold(node)
    eventually((node.home / "args").exists)
    assert (node.home / "args").read_text().splitlines() == [
        "--",
        "alpha: 1 message held",
        "Mail from stranger@alpha to user@alpha is held. Run: meshpost review",
    ]
    (item,) = json.loads((node.home / "stdin").read_text())["items"]
    assert (item["id"], item["body"]) == (sent, NASTY)
    assert "pwned" not in (node.home / "env").read_text()
    assert not (node.home / "pwned").exists()


def test_the_ntfy_recipe_posts_plain_text_with_a_token_that_no_child_inherits(node, hook):
    leak = {"command": ["sh", "-c", 'test -z "$NTFY_TOKEN"']}
    use(node, recipe("ntfy") | {"webhook": hook.url}, leak)
    hold(node)
    ((path, headers, body),) = eventually(lambda: hook.requests)
    assert (path, headers["Authorization"]) == ("/secret-topic", "Bearer tk_hush")
    assert (headers["Title"], headers["Priority"]) == ("alpha: 1 message held", "high")
    assert body == "Mail from stranger@alpha to user@alpha is held. Run: meshpost review\n"
    assert [each["error"] for each in node.json("notices", "test")] == [None, None]
    assert hook.requests[-1][1]["Title"].startswith("Test from alpha")


def test_what_could_not_be_told_is_told_after_a_kill(node, hook):
    hook.status = 503
    use(node, {"webhook": hook.url})
    ids = [hold(node), hold(node)]
    eventually(lambda: node.call("notices")[0]["error"] == "It answered 503.")
    assert "It answered 503." in node.run("notices").stdout
    node.kill()
    hook.status = 200
    node.up()
    eventually(lambda: node.call("notices")[0]["lastTold"])
    assert [item["id"] for item in json.loads(hook.requests[-1][2])["items"]] == ids
    assert "pwned" not in hook.requests[-1][2]
    assert "secret-topic" not in node.log


def test_a_hung_command_or_hook_holds_up_nothing_and_ends_with_its_notice(node, hook):
    hook.status = None
    sleeper = {"command": ["sh", "-c", "sleep 600 & echo $! > p; mv p pid; wait"], "timeout": "5m"}
    use(node, sleeper, {"webhook": hook.url, "timeout": "5m"})
    hold(node)
    eventually(lambda: hook.requests and (node.home / "pid").exists())
    child = psutil.Process(int((node.home / "pid").read_text()))
    assert node.call("send", to="user", body="still here")["state"] == "delivered"
    use(node)
    eventually(lambda: has_ended(child))


def test_a_test_says_what_is_wrong_with_each_notice(node, hook):
    assert "Add `notices:`" in node.run("notices", "test", code=1).stderr
    hook.status = 302
    faults = {
        "cannot be started": {"command": ["./no-such-program"]},
        "status 3: no display": {"command": ["sh", "-c", "echo no display >&2; exit 3"]},
        "was killed": {"command": ["sleep", "600"], "timeout": "100ms"},
        "no redirect is followed": {"webhook": hook.url},
        "UNSET_KEY is not in": {"webhook": hook.url, "headersEnv": {"X-Key": "UNSET_KEY"}},
    }
    use(node, *faults.values())
    for fault, result in zip(faults, node.json("notices", "test", code=1), strict=True):
        assert fault in result["error"]
    assert len(hook.requests) == 1
