"""Sentinels and timers on real nodes: short of descriptors, in sandboxes, and in odd zones."""

import json
import os
import resource
import shlex
import subprocess
import sys
from contextlib import ExitStack
from datetime import datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from zoneinfo import ZoneInfo

import pytest

from tests.namespaces import Host, Namespace
from tests.programs import missing, need
from tests.scheduler.probing import Git, append, tmux_server
from tests.system.harness import MESHPOST, TIMEOUT, eventually

linux = pytest.mark.skipif(sys.platform != "linux", reason="it needs prlimit or namespaces")


@pytest.fixture(scope="module")
def node(make_shared_node):
    return make_shared_node()


@pytest.fixture
def me(node, new_agent):
    with node.client(new_agent(node)) as client:
        yield client


def test_warnings_reach_the_command_line_and_python(node, me, tmp_path):
    assert "Did you mean 09:00?" in node.run("at", "0900", "user", "Go.").stderr
    assert "every minute" in node.run("every", "* 9 1 1 *", "user", "Go.", "--json").stderr
    assert "Did you mean 09:00?" in me.at("0900", "user", "Go.").warnings[0]
    timer = me.at(900, "user", "Go.")
    assert (timer.warnings, me.timers()[-1]) == ([], timer)
    assert "another machine" in node.run("watch", "log", "gpu:x.log", "nan", cwd=tmp_path).stderr
    assert "the time and the body" in node.run("at", "monday", "9am", "user", "x", code=2).stderr


def test_the_notice_names_the_encoding_and_the_option_reads_it(node, me, tmp_path):
    log, how = tmp_path / "x.log", ("--for", "1m", "--notify", "user")
    named = node.json("watch", "log", log, "FAILED", "--encoding", "utf-16", *how)
    log.write_text("building\nFAILED", "utf-16")
    assert node.client().wait_for(named["id"], TIMEOUT).data["line"] == "FAILED"
    plain = me.watch("log", log, "FAILED", lifetime="1s", rearm=1)
    log.write_text("building again\nFAILED\n", "utf-16")
    first = me.wait_for(plain.id, TIMEOUT, follow=False)
    assert "is not UTF-8" in first.body and first.data["missed"][-1] in first.body
    assert "missed" not in me.wait_for(first.rearmed_as, TIMEOUT).data


@linux
def test_each_run_that_writes_the_same_text_matches_and_a_touch_does_not(me, tmp_path):
    (log := tmp_path / "log").write_text("building\nFAILED 1\n")
    for _ in range(5):
        sentinel = me.watch("log", log, "FAILED")
        run = "(echo building; echo FAILED 1) > log; cat log"
        subprocess.run(["sh", "-c", run], cwd=tmp_path, check=True, capture_output=True)
        assert me.wait_for(sentinel.id, TIMEOUT).matched
    sentinel = me.watch("log", log, "FAILED", lifetime="1s")
    log.touch()
    assert me.wait_for(sentinel.id, TIMEOUT).state == "exhausted"


@linux
def test_every_kind_outlasts_a_lack_of_descriptors(make_node, tmp_path):
    class Page(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if flag.exists() else 503)
            self.end_headers()

    node, git, flag, log = make_node(), Git(tmp_path / "repo"), tmp_path / "flag", tmp_path / "log"
    log.write_text("starting\n")
    with ExitStack() as stack:
        client, tmux = stack.enter_context(node.client()), stack.enter_context(tmux_server())
        job = stack.enter_context(subprocess.Popen(["cat"], stdin=subprocess.PIPE))
        server = stack.enter_context(HTTPServer(("127.0.0.1", 0), Page))
        Thread(target=server.serve_forever, daemon=True).start()
        stack.callback(server.shutdown)
        watches = [
            ("cmd", ["test", "-e", flag]),
            ("log", log, "FAILED"),
            ("git", git.path),
            ("pid", job.pid),
            ("http", f"http://127.0.0.1:{server.server_port}/"),
            ("done", tmp_path),
        ]
        ids = [client.watch(*each, every=0.2).id for each in watches]
        ids.append(node.json("watch", "tmux", "work", "FAILED", env=tmux.env)["id"])
        limits = resource.prlimit(pid := node.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        flag.touch()
        append(log, "FAILED\n")
        log.rename(f"{log}.1")
        git.commit("Work")
        job.communicate()
        tmux.show("FAILED\n")
        (tmp_path / "DONE").write_text('{"status": "done"}')

        def all_have_failed():
            seen = [each.last_seen or "" for each in client.sentinels()]
            assert len(seen) == len(ids), client.inbox()
            return all("Too many open files" in each for each in seen)

        eventually(all_have_failed)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        assert [client.wait_for(each, TIMEOUT).state for each in ids] == ["matched"] * len(ids)


def test_200_commands_at_once_after_a_restart_all_match(make_node, tmp_path):
    node, flag = make_node(), tmp_path / "flag"
    with node.client() as client:
        ids = [client.watch("cmd", ["test", "-e", flag], every="1h").id for _ in range(200)]
    node.kill()
    flag.touch()
    node.run("up", "-d", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
    with node.client() as client:
        assert {client.wait_for(each, TIMEOUT).state for each in ids} == {"matched"}


@linux
def test_a_pid_from_a_sandbox_is_the_sandboxs(node):
    sandbox = [need("unshare"), "--pid", "--fork", "--mount-proc", "--kill-child"]
    if subprocess.run([*sandbox, "true"], capture_output=True, check=False).returncode:
        missing("no pid namespace can be made")
    watch = shlex.join([*MESHPOST, "watch", "pid", "--json"])
    script = f"sleep 99 & {watch} $!; {watch} 999 2>&1; read go; kill $!; read go"
    env = {"PATH": os.environ["PATH"], "MESHPOST_HOME": str(node.home)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*sandbox, "sh", "-c", script], env=env, **pipes) as inside:
        sentinel = json.loads(inside.stdout.readline())
        assert sentinel["waitingFor"] == "process 2 (sleep) to end"
        assert "in your sandbox" in inside.stdout.readline()
        assert sentinel["id"] in [each.id for each in node.client().sentinels()]
        inside.stdin.write("go\n")
        inside.stdin.flush()
        assert node.client().wait_for(sentinel["id"], TIMEOUT).matched


@linux
def test_local_time_is_that_of_a_plain_localtime_file(tmp_path):
    with ExitStack() as stack:
        namespace, etc = Namespace(stack, "mount"), tmp_path / "etc"
        etc.mkdir()
        for name in ("passwd", "group", "hosts"):
            (etc / name).write_bytes(Path("/etc", name).read_bytes())
        (etc / "timezone").write_text("Europe/London\n")
        namespace.run("mount", "--bind", etc, "/etc")
        node = Host("alpha", tmp_path / "home", namespace, "127.0.0.1")
        node.env.pop("TZ", None)
        stack.callback(node.close)
        node.configure()
        node.up()
        for place in ("Europe/Berlin", "Asia/Kolkata"):
            (etc / "new").write_bytes(Path("/usr/share/zoneinfo", place).read_bytes())
            (etc / "new").replace(etc / "localtime")
            for op, when in (("at", {"when": "09:00"}), ("every", {"schedule": "0 9 * * *"})):
                first = datetime.fromisoformat(node.call(op, body="x", **when)["nextAt"])
                assert f"{first.astimezone(ZoneInfo(place)):%H:%M}" == "09:00"
            (etc / "timezone").unlink(missing_ok=True)
