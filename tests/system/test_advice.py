"""Advice and answers that are right when they are taken exactly as shown."""

import json
import shlex

from node.cli.command import Invocation
from node.cli.root import run


def test_advice_to_start_a_node_names_the_home_that_was_asked_about(make_node, tmp_path):
    node, other = make_node(up=False), tmp_path / "another home"
    advice = node.run("--home", other, "status", code=3).stderr
    assert f"meshpost --home {shlex.quote(str(other))} up -d" in advice
    assert "up -d" not in node.run("down", code=3).stderr


def test_a_pattern_is_shown_as_it_was_typed(make_node, tmp_path):
    armed = make_node().json("watch", "log", tmp_path / "build.log", r"FAILED \d+")
    assert r"'FAILED \d+'" in armed["waitingFor"]


def test_the_mcp_server_answers_requests_that_come_just_before_the_end_of_stdin(make_node):
    client = {"name": "script", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client}
    requests = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/list"},
    ]
    stdin = "".join(json.dumps({"jsonrpc": "2.0", **each}) + "\n" for each in requests)
    answers = make_node().run("mcp", "--as", "pm", stdin=stdin).stdout.splitlines()
    assert "send" in [tool["name"] for tool in json.loads(answers[-1])["result"]["tools"]]


def test_an_argument_that_the_node_ignored_is_one_plain_line(make_node, monkeypatch, capsys):
    def call_as_a_newer_command(cli, op):
        with cli.client() as client:
            client.call(op, newer=True)
            return client.call(op, newer=True)

    node = make_node()
    node.expects_unknown_arguments = True
    monkeypatch.setattr(Invocation, "call", call_as_a_newer_command)
    assert run(["--home", str(node.home), "peers", "--json"]) == 0
    printed = capsys.readouterr()
    (line,) = printed.err.splitlines()
    assert line.startswith("warning: ") and "newer" in line and ".py" not in line
    assert json.loads(printed.out) == []
