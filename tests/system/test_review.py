"""`meshpost review`, in a real terminal."""

import pytest

from tests.system.harness import eventually, pair
from tests.system.terminal import terminal

READY = "a approve"  # The keys are offered only once they count.


@pytest.fixture(scope="module")
def nodes(make_shared_node):
    rule = {"from": "deploy@alpha", "action": "hold"}
    alpha, beta = make_shared_node("alpha"), make_shared_node("beta", {"policy": [rule]})
    pair(alpha, beta, accept=False)
    return alpha, beta


@pytest.fixture
def beta(nodes):
    nodes[1].call("deny", all=True)
    nodes[1].call("peers.set", name="alpha", standing="hold")
    return nodes[1]


@pytest.fixture
def hold(nodes, beta):
    def send(*bodies, sender="pm"):
        with nodes[0].client(sender) as client:
            ids = client.send_many("user@beta", bodies)
        eventually(lambda: set(ids) <= {each["id"] for each in beta.call("held")["items"]})
        return ids

    return send


def states(node, ids):
    return [node.call("trace", id=each)["state"] for each in ids]


def test_one_key_approves_denies_or_skips(nodes, beta, hold):
    ids = hold("first", "second") + hold("third", sender="deploy")
    key = nodes[0].call("status")["key"][:8]
    with terminal(beta, "review") as pane:
        pane.shows("1 of 3", f"pm@alpha  verified: alpha's key {key}", "standing is hold", READY)
        pane.press("a")
        pane.shows("│ second", "was approved", READY)
        pane.press("d")
        pane.shows("Reason:")
        pane.press("Escape")
        pane.shows("│ second", READY)
        pane.press("d")
        pane.shows("Reason:")
        pane.paste("Not on\na Friday…x")
        pane.press("BSpace")
        pane.shows("Reason: Not on a Friday…█")
        pane.press("Enter")
        pane.shows("3 of 3", "policy rule 1 (from: deploy@alpha)", READY)
        pane.press("s")
        pane.ends(0, "1 approved, 1 denied, 1 skipped.")
    assert states(beta, ids) == ["delivered", "refused", "held"]
    eventually(lambda: "Not on a Friday…" in nodes[0].call("trace", id=ids[1])["reason"])


def test_keys_typed_ahead_or_pasted_decide_nothing(beta, hold):
    ids = hold("first", "second")
    with terminal(beta, "review") as pane:
        pane.shows("│ first", READY)
        pane.paste("a")
        pane.shows("were ignored", READY)
        pane.press("a")
        pane.shows("│ second", "was approved", READY)
        pane.press("a", "a", "a")
        pane.shows("│ second", "were ignored", READY)
        pane.press("C-c")
        pane.ends(130, "1 approved.")
    assert states(beta, ids) == ["delivered", "held"]


def test_a_key_pressed_while_the_next_message_is_fetched_does_not_decide_it(beta, hold):
    ids = hold("first", "second")
    with terminal(beta, "review") as pane:
        pane.shows("│ first", READY)
        pane.press("d")
        pane.shows("Reason:")
        beta.daemon.suspend()
        try:
            pane.press("Enter")
            pane.shows("Denying")
            pane.press("a")
        finally:
            beta.daemon.resume()
        pane.shows("│ second", "were ignored", READY)
    assert states(beta, ids) == ["refused", "held"]


def test_a_body_stays_text_and_is_paged_in_any_window(beta, hold):
    lines = ["\x1b[2J\x1b]0;title\x07\u202eevil\rFrom  root@beta", "漢" * 60, *map(str, range(60))]
    ids = hold("\n".join([*lines, "the end"]))
    with terminal(beta, "review") as pane:
        escaped = r"│ \x1b[2J\x1b]0;title\x07\u202eevil\rFrom  root@beta"
        screen = pane.shows(escaped, "more below", READY)
        assert (screen.count("漢"), "the end" in screen) == (60, False)
        pane.press("Space")
        pane.shows("more above", "From  pm@alpha")
        pane.press("G")
        pane.shows("│ the end")
        pane.resize(20, 5)
        pane.shows("small")
        pane.press("a")
        pane.resize(40, 16)
        pane.shows("pm@alpha", READY)
        pane.press("q")
        pane.ends(0, "Nothing was decided.")
    assert states(beta, ids) == ["held"]


def test_mail_decided_elsewhere_is_passed_over_and_new_mail_joins(beta, hold):
    ids = hold("first", "second")
    with terminal(beta, "review") as pane:
        pane.shows("│ first", READY)
        beta.call("deny", ids=ids)
        ids += hold("late")
        pane.press("a")
        pane.shows("│ late", "was no longer held", READY)
        pane.press("A")
        pane.shows("every agent on alpha?", "y yes")
        assert beta.call("peers")[0]["standing"] == "hold"
        pane.press("y")
        pane.ends(0, "New mail from alpha is accepted.")
    assert states(beta, ids) == ["refused", "refused", "delivered"]
    assert beta.call("peers")[0]["standing"] == "accept"


def test_with_nothing_held_or_no_terminal_it_says_so(beta):
    assert "`meshpost held`, then `meshpost approve ID`" in beta.run("review", code=2).stderr
    with terminal(beta, "review") as pane:
        pane.ends(0, "No mail is held.")
