"""Introductions, routes and revocation, from the command line."""

from tests.system.harness import eventually, pair

HIDDEN = {"node": {"listen": "none"}}


def peers(node):
    return {peer["name"]: peer for peer in node.call("peers")}


def row(node, name):
    lines = (" ".join(line.split()) for line in node.run("peers").stdout.splitlines())
    return next(line for line in lines if line.startswith(f"{name} "))


def test_two_laptops_are_introduced_talk_through_a_relay_and_one_is_revoked(make_node):
    hub = make_node("hub", {"node": {"relay": True}})
    alpha, beta = make_node("alpha", HIDDEN), make_node("beta", HIDDEN)
    invitation = hub.run("invite", "--introduce")
    assert "--introduced accept" in invitation.stderr
    joined = alpha.run("join", invitation.stdout)
    assert "nodes that hub introduces become peers, and their mail is held" in joined.stderr
    ticket = hub.json("invite", "--introduce")["ticket"]
    joined = beta.run("join", ticket, "--introduced", "Accept")
    assert "their mail is accepted" in joined.stderr
    eventually(lambda: alpha.sees(beta) and beta.sees(alpha))
    assert row(alpha, "hub").startswith("hub online direct hold")
    assert row(alpha, "beta").startswith("beta online via hub hold")
    assert row(alpha, "beta").endswith("introduced by hub")
    assert peers(beta)["alpha"]["standing"] == "accept"

    assert "Give a standing" in alpha.run("peers", "set", "hub", code=2).stderr
    changed = alpha.run("peers", "set", "hub", "--introduced", "accept")
    assert "keep their standing: beta." in changed.stderr
    assert [each["standing"] for each in peers(alpha).values()] == ["hold", "hold"]
    assert row(alpha, "hub").endswith("those it introduces: accept")
    both = alpha.json("peers", "set", "hub", "accept", "--introduced", "refuse")
    assert (both["standing"], both["introduced"]) == ("accept", "refuse")

    beta.down()
    eventually(lambda: not alpha.sees(beta))
    sending = ("send", "user@beta", "hello", "--key", "once")
    message_id = alpha.run(*sending).stdout.split()[0]
    eventually(lambda: alpha.call("trace", id=message_id)["state"] == "relayed")
    sent = alpha.run(*sending)
    assert sent.stdout.split() == [message_id, "relayed", "user@beta"]
    assert "hub keeps the message" in sent.stderr
    assert "This node keeps its copy" in sent.stderr
    assert "Route: via hub\n" in alpha.run("trace", message_id).stdout

    assert "Telling 1 peer " in hub.run("peers", "revoke", "Beta").stdout
    eventually(lambda: list(peers(alpha)) == ["hub"])
    assert "has revoked it" in alpha.run("recv").stdout
    assert "not paired" in hub.run("peers", "revoke", "gamma", code=1).stderr


def test_revoking_a_peer_that_was_introduced_to_nobody_says_so(make_node):
    alpha, beta = make_node("alpha"), make_node("beta")
    pair(alpha, beta)
    assert "none is told" in alpha.run("peers", "revoke", "beta").stdout
    assert peers(alpha) == {}
