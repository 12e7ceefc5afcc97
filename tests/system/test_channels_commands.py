"""Channels and roles between real nodes, from the command line."""

from tests.system.harness import SHOUT, eventually, pair

ROOM = "#project@alpha"


def test_a_member_is_approved_gets_posts_across_a_kill_and_leaves(make_node):
    alpha, beta = make_node("alpha"), make_node("beta")
    pair(alpha, beta, accept=(False, True))
    assert (
        "no channel" in beta.run("channel", "join", "#nowhere@alpha", "--wait", 30, code=1).stderr
    )
    assert "is held" in beta.run("channel", "join", ROOM, "--as", "dev", "--wait", 30).stdout
    assert "(channel.join) dev@beta asks to join #project@alpha" in alpha.run("held").stdout
    alpha.call("approve", all=True)
    assert "dev@beta" in alpha.run("channel", "list").stdout

    beta.kill()
    alpha.client("pm").send("#project", "The build is green.")
    alpha.restart(), beta.up()
    heading, body = beta.run("recv", "--as", "dev", "--wait", 30).stdout.splitlines()[:2]
    assert heading.startswith("#project@alpha (by pm@alpha, says alpha) → dev@beta")
    assert body.endswith("The build is green.")

    assert "has left" in beta.run("channel", "leave", ROOM, "--as", "dev").stdout
    eventually(lambda: all(r["member"] != "dev@beta" for r in alpha.call("channel.list")["items"]))
    assert "not a member" in alpha.run("channel", "remove", "#project", "dev@beta", code=1).stderr


def test_a_role_is_asked_and_lines_are_spread(make_node):
    alpha = make_node("alpha", {"agents": {"dev": {"role": "coder"}}})
    beta = make_node("beta", {"agents": {"dev": {"role": "coder"}, "s": SHOUT | {"role": "loud"}}})
    pair(alpha, beta)
    eventually(lambda: len(alpha.call("agents")["items"]) == 3)
    answer = alpha.json("ask", "any:loud", "hello", "--wait", 30)
    assert (answer["from"], answer["body"].strip()) == ("s@beta", "HELLO")
    assert "Did you mean 'coder'" in alpha.run("send", "any:codre", "x", code=1).stderr
    alpha.run("send", "any:coder", "--lines", stdin="job\n" * 10)
    for node in alpha, beta:
        eventually(lambda node=node: node.call("status")["counts"]["unread"] == 5)
