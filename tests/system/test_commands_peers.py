"""Pairing, standings and the roster, from the command line."""

from tests.system.harness import SHOUT, eventually


def test_two_machines_pair_talk_and_unpair(make_node):
    alpha, beta = make_node("alpha"), make_node("beta", {"agents": {"shout": SHOUT}})
    assert "meshpost invite" in alpha.run("peers").stdout
    ticket = alpha.run("invite", "--accept").stdout
    assert "Paired with alpha" in beta.run("join", ticket[:50], ticket[50:]).stdout
    eventually(lambda: alpha.sees(beta))
    (peer,) = alpha.json("peers")
    assert (peer["name"], peer["standing"], peer["online"]) == ("beta", "accept", True)
    assert peer["key"] == beta.call("status")["key"]

    asking = alpha.start("ask", "shout@beta", "hello", "--wait", "5m")
    eventually(lambda: beta.call("held")["items"])
    assert any("held" in line or "approv" in line for line in asking.stderr)
    assert "hello" in beta.run("held").stdout
    assert beta.run("approve", "--all").stdout == "Approved 1 message.\n"
    assert (asking.communicate()[0], asking.returncode) == ("HELLO\n", 0)
    assert alpha.call("inbox")["items"] == []
    assert "shout@beta" in [agent["address"] for agent in alpha.json("agents")]

    assert beta.json("peers", "set", "Alpha", "REFUSE")["standing"] == "refuse"
    assert "refused" in alpha.run("ask", "shout@beta", "again", code=1).stderr

    beta.down()
    eventually(lambda: not alpha.sees(beta))
    assert "offline" in alpha.run("peers").stdout
    queued = alpha.json("send", "shout@beta", "later")
    assert queued["state"] == "queued"
    late = alpha.run("send", "shout@beta", "soon", "--wait", "100ms", code=4)
    assert "meshpost trace" in late.stderr
    assert [m["body"] for m in alpha.json("outbox")] == ["later", "soon"]
    assert queued["id"][-8:] in alpha.run("outbox").stdout
    assert alpha.json("cancel", queued["id"][-8:])["state"] == "cancelled"

    assert "1 message bounced" in alpha.run("peers", "remove", "beta").stdout
    assert alpha.json("peers") == []


def test_agents_are_added_marked_stopped_started_retried_and_removed(make_node, tmp_path):
    fixed = tmp_path / "fixed"
    flaky = SHOUT | {"command": ["sh", "-c", 'test -e "$0" && echo mended', str(fixed)]}
    node = make_node(config={"agents": {"shout": SHOUT, "flaky": flaky}})

    def status(name):
        agents = {agent["address"]: agent["status"] for agent in node.call("agents")["items"]}
        return agents.get(f"{name}@alpha")

    added = node.json("agents", "add", "PM", "--role", "lead")
    assert (added["address"], added["role"], added["status"]) == ("pm@alpha", "lead", "idle")
    assert node.run("agents", "set", "pm", "busy").stdout == "pm@alpha is busy.\n"
    assert any(row.split()[:3] == ["pm@alpha", "lead", "busy"] for row in lines(node.run("agents")))

    assert node.json("agents", "stop", "shout")["status"] == "stopped"
    node.call("send", to="shout", body="wake up")
    node.run("agents", "start", "shout")
    assert node.json("recv", "--wait", "30s")[0]["body"].strip() == "WAKE UP"

    node.call("send", to="flaky", body="try")
    eventually(lambda: status("flaky") == "failed")
    fixed.touch()
    node.run("agents", "retry", "flaky")
    eventually(lambda: any("mended" in m["body"] for m in node.call("inbox")["items"]))

    node.call("send", to="pm", body="never read")
    assert node.run("agents", "remove", "pm").stdout == "Removed pm@alpha. 1 message bounced.\n"
    assert status("pm") is None


def lines(result):
    return result.stdout.splitlines()
