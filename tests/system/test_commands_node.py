"""Making, starting, configuring and stopping a node, from the command line."""

import json
import os
import signal

import psutil
import yaml

from node.admin.init import MAX_HOME_PATH
from tests.system.harness import SHOUT, eventually, has_ended


def test_a_node_is_made_started_asked_and_stopped(make_node):
    node = make_node(configure=False)
    made = node.json("init", "--name", "Alpha", "--listen", node.listen)
    assert node.json("init") == made | {"created": False}

    status = node.up().json("status")
    assert (status["node"], status["key"], status["listen"]) == ("alpha", made["key"], node.listen)
    assert status["counts"] == {"queued": 0, "held": 0, "unread": 0}
    assert "alpha is up" in node.run("status").stdout
    assert os.getsid(node.pid) == node.pid, "closing the terminal would end it"
    assert "already up" in node.run("up", "-d").stdout
    assert "already" in node.run("up", code=1).stderr

    node.run("down")
    assert has_ended(node.daemon)
    node.run("down", code=3)


def test_up_in_the_foreground_makes_the_key_and_ends_cleanly_on_ctrl_c(make_node):
    node = make_node(up=False)
    running = node.start("up", "--json", preexec_fn=lambda: signal.signal(2, signal.SIG_DFL))
    assert json.loads(running.stdout.readline())["pid"] == running.pid
    assert (node.home / "node.key").exists()
    running.send_signal(signal.SIGINT)
    errors = running.communicate()[1]
    assert (running.returncode, "Traceback" in errors) == (0, False)
    node.run("status", code=3)


def test_racing_starts_all_succeed_with_one_daemon(make_node):
    node = make_node(up=False)
    starts = [node.start("up", "-d", "--json") for _ in range(3)]
    said = [start.communicate() for start in starts]
    assert [start.returncode for start in starts] == [0, 0, 0], said
    assert {json.loads(out)["pid"] for out, _ in said} == {node.call("status")["pid"]}


def test_a_daemon_takes_nothing_from_the_folder_or_the_agent_that_started_it(make_node, tmp_path):
    node = make_node(up=False, config={"node": {"listen": "none"}})
    (tmp_path / "node.py").write_text("raise SystemExit('the wrong node')")
    started = node.json(
        "--home", node.home.name, "up", "-d", cwd=tmp_path, env={"MESHPOST_AGENT": "pm"}
    )
    assert started["listen"] is None
    assert "MESHPOST_AGENT" not in psutil.Process(started["pid"]).environ()
    assert "only dials out" in node.run("status").stdout


def test_a_home_path_works_up_to_the_longest_that_sqlite_opens(make_node, tmp_path):
    above = tmp_path.resolve().joinpath(*["a folder with a long name, é " * 4] * 2)
    home = above / ("x" * (MAX_HOME_PATH - len(bytes(above)) - 1))
    too_long = make_node(home=f"{home}x", configure=False)
    assert "shorter" in too_long.run("init", "--listen", "none", code=2).stderr
    node = make_node(home=home, config={"agents": {"shout": SHOUT}})
    assert node.run("ask", "shout", "far away").stdout == "FAR AWAY\n"
    node.down()
    node.run("status", code=3)


def test_reload_applies_a_good_file_and_keeps_the_old_settings_on_a_bad_one(make_node):
    node = make_node()
    node.configure({"agents": {"shout": SHOUT}})
    assert node.json("reload") == {"needsRestart": [], "toolpackErrors": []}

    (node.home / "node.yaml").write_text("node:\n  name: alpha\nagnets: {}\n")
    error = node.run("reload", code=2).stderr
    assert "line 3" in error and "agnets" in error and "'agents'" in error
    assert node.run("ask", "shout", "still here").stdout == "STILL HERE\n"

    node.configure({"node": {"listen": "none"}})
    assert "node.listen" in node.run("reload").stderr
    eventually(lambda: node.call("status")["listen"] == node.listen)


def test_config_check_fills_in_defaults_with_no_node_running(make_node, tmp_path):
    node = make_node(up=False, config={"agents": {"shout": SHOUT}})
    filled = node.json("config", "check")
    assert (filled["node"]["name"], filled["limits"]["body"]) == ("alpha", 1 << 20)
    assert yaml.safe_load(node.run("config", "check").stdout) == filled

    project = tmp_path / "project.yaml"
    project.write_text("name: parser\ntask: Write one.\nagents:\n  pm: {role: lead}\n")
    assert node.json("config", "check", project)["name"] == "parser"
    assert not (node.home / "node.key").exists()
