"""`doctor` finds each fault that is really caused, says how to fix it, and changes nothing."""

import json
import os
import socket
import sqlite3
import subprocess
from contextlib import closing

import pytest

from meshpost.home import Home
from node.admin.doctor import checks, storage
from node.admin.doctor.inspection import Inspection
from node.admin.init import initialise
from node.schema import open_database
from tests import images
from tests.programs import need
from tests.system.harness import SHOUT, eventually, pair, reserve_port


@pytest.fixture(autouse=True)
def nobody_is_connected(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "person"))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "MESHPOST_AGENT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def stopped(make_node):
    def make(config=None):
        node = make_node(config=config, up=False)
        initialise(Home(node.home))
        (node.home / "node.db").touch(0o600)
        open_database(node.home / "node.db").close()
        return node

    return make


def run_checks(node):
    report = checks.run_checks(Home(node.home), node.home.parent)
    for findings in report.values():
        assert all(each.fix for each in findings if each.status in ("warning", "broken"))
    return report


def finds(report, check, status, *words):
    found = [f"{each.message} {each.fix}" for each in report[check] if each.status == status]
    assert any(all(word in text for word in words) for text in found), report[check]
    return True


def contents(home):
    return {p: (p.stat().st_mode, p.is_file() and p.read_bytes()) for p in home.rglob("*")}


def test_a_sound_node_passes_up_killed_or_down_and_is_left_as_it_was(make_node):
    node = make_node(config={"agents": {"shout": SHOUT}})
    findings = node.json("doctor")
    assert {"node", "configuration", "database", "agents"} <= {
        each["check"] for each in findings if each["status"] == "ok"
    }
    node.kill()
    before = contents(node.home)
    assert before[node.home / "node.db-wal"][1]
    finds(run_checks(node), "database", "ok", "sound")
    assert contents(node.home) == before
    open_database(node.home / "node.db").close()
    before = contents(node.home)
    assert "not running" in node.run("doctor").stdout
    assert contents(node.home) == before


def test_with_no_home_it_exits_1_and_makes_none(make_node):
    node = make_node(configure=False, home=None)
    assert "There is no node" in node.run("doctor", code=1).stdout
    assert not node.home.exists()


def test_faults_of_the_home_are_all_found_at_once(stopped):
    node = stopped({"limits": {"freeDisk": "900000g"}})
    node.home.chmod(0o755)
    (node.home / "node.key").chmod(0o644)
    (node.home / "node.key").write_text("half a key")
    (node.home / "node.yaml").chmod(0o666)
    with socket.create_server(("127.0.0.1", node.port)):
        report = run_checks(node)
    finds(report, "permissions", "broken", f"chmod 700 {node.home}")
    finds(report, "permissions", "broken", "node.key", "read")
    finds(report, "permissions", "broken", "node.yaml", "change")
    finds(report, "node", "broken", "node.key is damaged")
    finds(report, "node", "broken", node.listen, "Stop what has that port")
    finds(report, "disk", "broken", "limits.freeDisk")


def test_a_bad_file_is_named_by_line_and_the_other_checks_go_on(stopped):
    node = stopped({"agnets": {}})
    report = run_checks(node)
    finds(report, "configuration", "broken", "line 1", "agents")
    finds(report, "database", "ok")


@pytest.mark.parametrize(("offset", "length"), [(0, 100), (3 * 4096, 4096)])
def test_a_damaged_database_is_found_and_left_alone(stopped, offset, length):
    node = stopped()
    with (node.home / "node.db").open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * length)
    before = contents(node.home)
    finds(run_checks(node), "database", "broken", "damaged", ".recover")
    assert contents(node.home) == before


@pytest.mark.parametrize(
    ("pragma", "word"), [("user_version", "newer"), ("application_id", "another")]
)
def test_a_database_that_is_not_for_this_meshpost_is_broken(stopped, pragma, word):
    node = stopped()
    with closing(sqlite3.connect(node.home / "node.db")) as db:
        db.execute(f"PRAGMA {pragma}=99")
    finds(run_checks(node), "database", "broken", word)


def test_a_database_too_large_for_the_time_is_not_called_sound(stopped, tmp_path):
    node = stopped()
    with closing(sqlite3.connect(node.home / "node.db")) as db:
        # Checking this takes as long as a huge file would: each row's twin is worked out again.
        db.executescript(
            """CREATE TABLE slow (n, twin AS (length(hex(zeroblob(n)))) NOT NULL);
               WITH RECURSIVE c(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM c WHERE i < 100000)
               INSERT INTO slow SELECT 1 FROM c;
               PRAGMA writable_schema=ON;
               UPDATE sqlite_schema SET sql = replace(sql, '(n)', '(n * 9999999)')
               WHERE name = 'slow'"""
        )
    (finding,) = storage.database(Inspection(Home(node.home), tmp_path, 10), seconds=0.2)
    assert finding.status == "skipped"
    assert "quick_check" in finding.fix


def test_a_frozen_node_does_not_freeze_the_doctor(make_node, monkeypatch):
    node = make_node()
    monkeypatch.setattr(checks, "ANSWER_TIME", 0.3)
    node.daemon.suspend()
    finds(run_checks(node), "node", "broken", "does not answer")


def test_faults_of_a_running_node_and_its_agents(make_node, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "only-for-the-node").symlink_to(need("true"))
    (tmp_path / "plain.sh").write_text("true\n")
    (tmp_path / "pack.py").write_text("def broken(:\n")
    port, claim = reserve_port()
    config = {
        "node": {"nats": f"nats://127.0.0.1:{port}"},
        "toolpacks": [str(tmp_path / "pack.py")],
        "agents": {
            "fails": {"command": ["false"]},
            "lost": {"command": ["no-such-\x1b[31mprogram"]},
            "plain": {"command": [str(tmp_path / "plain.sh")]},
            "fine": {"command": ["only-for-the-node"]},
            "thinker": {"model": {"provider": "openai", "name": "any", "keyEnv": "NO_SUCH_KEY"}},
            "pm": {},
        },
    }
    node = make_node(config=config, up=False)
    node.env["PATH"] = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    with claim:
        node.up()
        for agent in ("fails", "pm"):
            node.call("send", to=agent, body="Go.")
        eventually(lambda: any(a["status"] == "failed" for a in node.call("agents")["items"]))
        finds(run_checks(node), "configuration", "ok", "what runs")
        config["node"]["relay"] = True
        node.configure(config | {"policy": [{"from": "*", "action": "hold"}]})
        report = run_checks(node)
        finds(report, "configuration", "warning", "policy", "meshpost reload")
        finds(report, "configuration", "warning", "node.relay", "meshpost restart")
        finds(report, "agents", "broken", "fails has failed", "agents retry fails")
        finds(report, "agents", "broken", "lost runs", "PATH")
        finds(report, "agents", "broken", "plain runs", "chmod")
        finds(report, "agents", "broken", "NO_SUCH_KEY")
        finds(report, "agents", "warning", "pm has 1 unread", "cannot be woken")
        assert not any("only-for-the-node" in each.message for each in report["agents"])
        finds(report, "toolpacks", "broken", "pack.py")
        finds(report, "nats", "broken", "Not connected")
        shown = node.run("doctor", code=1).stdout
        assert "\x1b" not in shown
        assert "no-such-\\x1b[31mprogram" in shown
        assert "operator" in node.run("doctor", "--as", "pm", code=1).stderr
        node.kill()
        (tmp_path / "pack.py").unlink()
        report = run_checks(node)
    finds(report, "agents", "broken", "fails has failed")
    finds(report, "toolpacks", "broken", "not there")
    finds(report, "nats", "broken", "Nothing answers")


def test_faults_between_two_nodes(make_node, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import time\nreal = time.time\ntime.time = lambda: real() + 1800\n"
    )
    alpha, beta = make_node(), make_node("beta", up=False)
    beta.env["PYTHONPATH"] = str(tmp_path)
    pair(alpha, beta.up(), accept=False)
    beta.call("send", to="user@alpha", body="Soon gone.", ttl="2h", wait=30)
    beta.call("send", to="user@alpha", body="In no hurry.", wait=30)
    report = run_checks(alpha)
    finds(report, "peers", "ok", "beta is online", "direct")
    finds(report, "clock", "broken", "beta's clock", "ahead")
    finds(report, "held", "warning", "1 of 2", "meshpost review")

    beta.kill()
    eventually(lambda: not alpha.sees(beta))
    finds(run_checks(alpha), "peers", "warning", "beta is offline", beta.listen)
    alpha.call("send", to="user@beta", body="Are you there?")
    finds(run_checks(alpha), "peers", "broken", "1 queued")
    beta.configure({"node": {"name": "gamma"}})
    report = run_checks(beta)
    finds(report, "peers", "ok", alpha.listen)
    finds(report, "configuration", "broken", "know it as beta")
    alpha.kill()
    report = run_checks(alpha)
    finds(report, "peers", "warning", "takes no connection")
    finds(report, "held", "warning", "1 of 2")


def test_docker_is_checked_only_for_an_agent_that_needs_it(stopped, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    assert "docker" not in run_checks(stopped())
    docker = {"image": "any", "mounts": [f"{tmp_path}/gone:/data"]}
    report = run_checks(stopped({"agents": {"boxed": {"command": ["true"], "docker": docker}}}))
    finds(report, "docker", "broken", "No Docker engine", "Start Docker")
    finds(report, "docker", "broken", "gone")


def test_an_image_that_the_engine_lacks_is_named(stopped):
    images.engine().close()
    agent = {"command": ["true"], "docker": {"image": "meshpost-test-absent:1"}}
    report = run_checks(stopped({"agents": {"boxed": agent}}))
    finds(report, "docker", "warning", "docker pull meshpost-test-absent:1")


def test_it_says_what_to_trust_in_codex_and_when_hooks_are_off(make_node, tmp_path):
    node = make_node()
    for client in ("codex", "claude"):
        node.run("connect", client, "--as", "pm", cwd=tmp_path, stdout=subprocess.DEVNULL)
    report = run_checks(node)
    finds(report, "clients", "broken", "Codex", "/hooks")
    finds(report, "clients", "ok", "Claude Code", "as pm")
    settings = tmp_path / ".claude" / "settings.local.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"disableAllHooks": True}))
    finds(run_checks(node), "clients", "broken", "disableAllHooks")


def test_mail_that_waits_in_a_project_or_a_channel_is_found(make_node, tmp_path):
    node, file = make_node(config={"agents": {"away": {}}}), tmp_path / "shop.yaml"
    file.write_text("{name: shop, task: Build., agents: {pm: {}}}")
    node.call("project.add", file=str(file))
    finds(run_checks(node), "agents", "ok")
    for to in ("shop/pm", "shop/#project", "#project", "user"):
        node.call("send", to=to, body="Hello.")
    report = run_checks(node)
    finds(report, "agents", "warning", "shop is initialized", "2 unread", "project start shop")
    finds(report, "agents", "warning", "away has 1 unread")
    finds(report, "agents", "warning", "You have 1 unread")
    node.call("project.start", name="shop")
    node.client("shop/pm").submit("Built.")
    finds(run_checks(node), "agents", "warning", "shop waits for your approval")
