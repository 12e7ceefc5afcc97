"""`meshpost top`, in a real terminal and in a pipe."""

import pytest

from tests.system.harness import eventually, pair
from tests.system.terminal import terminal

BROKEN = {"command": ["sh", "-c", "exit 7"]}


@pytest.fixture(scope="module")
def nodes(make_shared_node):
    alpha, beta = make_shared_node("alpha"), make_shared_node("beta", {"agents": {"odd": BROKEN}})
    pair(alpha, beta, accept=False)
    beta.call("send", to="odd", body="go")
    alpha.call("send", to="odd@beta", body="\x1b[2Jlook \u202ehere")
    eventually(lambda: beta.call("held")["items"])
    eventually(lambda: any(each["status"] == "failed" for each in beta.call("agents")["items"]))
    return alpha, beta


def test_without_a_terminal_it_prints_one_snapshot(nodes):
    snapshot = nodes[1].json("top")
    assert snapshot["status"]["counts"]["held"] == 1
    assert [peer["name"] for peer in snapshot["peers"]] == ["alpha"]
    assert [each["from"] for each in snapshot["held"]] == ["user@alpha"]
    text = nodes[1].run("top").stdout
    assert r"\x1b[2Jlook \u202ehere" in text
    assert "\x1b" not in text
    assert "status 7" in text


def test_it_follows_the_mesh_through_a_resize_a_restart_and_a_hang(nodes):
    beta = nodes[1]
    with terminal(beta, "top", columns=110, rows=30) as pane:
        pane.shows("1 held", "alpha  online  direct", "odd@beta", "failed", "status 7")
        beta.call("agents.add", name="newcomer")
        pane.shows("newcomer@beta", "agent.added")
        pane.resize(1, 1)
        pane.resize(30, 6)
        eventually(lambda: "newcomer" not in pane.shows("1 held", "odd@beta", "…"))
        pane.resize(110, 30)
        beta.kill()
        pane.shows("The node is not running", "odd@beta")
        beta.up().call("agents.add", name="latecomer")
        assert "not running" not in pane.shows("latecomer@beta")
        beta.daemon.suspend()
        try:
            pane.press("q")
            pane.ends(0)
        finally:
            beta.daemon.resume()


def test_with_no_node_it_says_how_to_start_one(make_node):
    assert "meshpost up" in make_node(up=False).run("top", code=3).stderr
