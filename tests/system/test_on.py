"""`--on`, with real nodes and commands."""

from pathlib import Path

import pytest

from node.agents.tools import Toolbox
from node.cli.command import LOCAL_COMMANDS
from node.cli.root import HIDDEN, LISTED
from tests.system.harness import SHOUT, TIMEOUT, eventually, pair


@pytest.fixture(scope="module")
def nodes(make_shared_node, tmp_path_factory):
    agents = {"lead": {"tools": ["*", "remote.run"]}}
    agents["remote"] = {"tools": ["messages.*", "remote.run", "remote.watch"]}
    laptop = make_shared_node("laptop", {"agents": agents})
    beta = make_shared_node("beta", {"agents": {"shout": SHOUT}}, up=False)
    beta.env |= {"HOME": str(tmp_path_factory.mktemp("beta-user")), "WHERE": "beta"}
    laptop.env["WHERE"] = "laptop"
    pair(beta.up(), laptop, (True, False))
    assert "as its admin" in laptop.run("status", "--on", "beta", code=1).stderr
    assert "any command" in beta.run("peers", "set", "laptop", "--admin").stdout
    return laptop, beta


@pytest.mark.parametrize("agent", ["user", "lead"])
def test_a_job_runs_in_that_nodes_home_and_its_one_notice_comes_back(nodes, agent):
    laptop, beta = nodes
    script = 'echo "$WHERE $PWD"; echo x > result'
    run = ("--on", "beta", "--as", agent, "run", "--collect", "result")
    notice = laptop.json(*run, "--block", "--", "sh", "-c", script)
    assert notice["data"]["tail"] == f"beta {beta.env['HOME']}"
    assert "`meshpost --on beta jobs logs " in notice["body"]
    assert notice["attachments"][0]["path"].startswith(str(laptop.home))
    assert laptop.client(agent).inbox() == []
    job = laptop.json(*run, "--", "sh", "-c", script)["id"]
    followed = laptop.run("jobs", "logs", job, "--follow", "--on", "beta", "--as", agent).stdout
    assert followed.startswith("beta /")
    assert laptop.json("recv", "--as", agent, "--wait", "30s")[0]["data"]["job"] == job


def test_commands_act_there_and_keep_their_exit_codes(nodes):
    laptop, _ = nodes
    assert laptop.run("--on", "Beta", "ask", "shout", "hi").stdout == "HI\n"
    assert laptop.json("status", "--on", "beta")["node"] == "beta"
    laptop.run("--on", "beta", "recv", "--wait", "0.1", code=4)
    assert "--on" in laptop.run("--on", "beta", "backup", "x", code=2).stderr
    assert (
        "remote.watch" in laptop.run("--on=beta", "--as=lead", "watch", "file", "x", code=1).stderr
    )
    assert "is empty" in laptop.run("--on", "beta", "run", "--cwd", "", "true", code=2).stderr
    assert "gamma" in laptop.run("--on", "gamma", "status", code=1).stderr
    assert set(LOCAL_COMMANDS) <= {*LISTED, *HIDDEN, "pair"}


def test_advice_names_the_node_unless_it_is_for_another(nodes):
    laptop, _ = nodes
    assert (
        "`meshpost --on beta jobs --all`"
        in laptop.run("--on=beta", "jobs", "cancel", "ZZZZZZZZ", code=1).stderr
    )
    assert "`meshpost peers`" in laptop.run("--on", "gamma", "held", code=1).stderr
    assert "--on" not in laptop.run("--on", "beta", "invite").stderr


def test_a_project_file_is_found_from_that_nodes_home(nodes):
    laptop, beta = nodes
    Path(beta.env["HOME"], "p.yaml").write_text("{name: rel, task: go, agents: {w: {}}}")
    for typed in ("p.yaml", "~/p.yaml"):
        assert laptop.json("--on", "beta", "project", "add", typed)["name"] == "rel"


def test_a_wait_goes_on_though_a_restart_there_cuts_its_first_call(nodes):
    laptop, beta = nodes
    waiting = laptop.start("--on", "beta", "watch", "file", "late", "--block")
    assert "Waiting" in waiting.stderr.readline()
    beta.restart()
    Path(beta.env["HOME"], "late").touch()
    assert waiting.wait(TIMEOUT) == 0


def test_a_node_is_restarted_from_afar_and_one_that_is_frozen_or_down_is_said_to_be(nodes):
    laptop, beta = nodes
    assert "beta is up again" in laptop.run("restart", "--on", "beta").stdout
    beta.daemon.suspend()
    try:
        assert "nothing was done" in laptop.run("run", "--on", "beta", "true", code=3).stderr
    finally:
        beta.daemon.resume()
    eventually(lambda: laptop.run("down", "--on", "beta", code=None).returncode == 0)
    eventually(lambda: not laptop.sees(beta))
    assert "beta is offline" in laptop.run("held", "--on", "beta", code=3).stderr
    events = beta.up().call("events")["items"]
    ops = [each["detail"]["op"] for each in events if each["event"] == "admin.call"]
    assert ops[-2:] == ["restart", "down"]
    eventually(lambda: laptop.sees(beta))


async def test_an_agent_with_only_tools_watches_and_runs_there_by_its_grants(nodes):
    laptop, beta = nodes
    async with Toolbox("remote", laptop.home) as toolbox:
        offered = {each.name: each.schema["properties"] for each in await toolbox.tools()}
        assert [name for name in offered if "on" in offered[name]] == ["watch", "run", "jobs"]
        assert (await toolbox.call("run", {"command": "true"})).is_error
        armed = await toolbox.call("watch", {"kind": "log", "args": ["log", "be.a"], "on": "beta"})
        assert beta.env["HOME"] in armed.text
        assert "log" in (await toolbox.call("watch", {"kind": "list", "on": "beta"})).text
        await toolbox.call("run", {"command": "echo $WHERE >> log", "on": "beta"})
        unread = laptop.client("remote").inbox
        eventually(lambda: {each.kind for each in unread()} == {"sentinel.matched", "job.ended"})
        assert (await toolbox.call("jobs", {"on": "beta"})).text == "You have no open jobs."
    async with Toolbox("user", laptop.home) as toolbox:
        assert (await toolbox.call("run", {"command": "true", "on": "beta"})).is_error


def test_ending_an_admins_right_says_what_outlasts_it(make_node):
    laptop, beta = make_node("laptop"), make_node("beta")
    pair(beta, laptop)
    for words in (
        ["set", "laptop", "--no-admin"],
        ["set", "laptop", "refuse"],
        ["remove", "laptop"],
    ):
        beta.call("peers.set", name="laptop", standing="accept", admin=True)
        assert "`meshpost console --stop`" in beta.run("peers", *words).stderr
