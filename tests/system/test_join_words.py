"""What `join` says of introductions is true."""

from tests.system.harness import eventually, pair


def test_join_names_the_peers_that_an_introduction_leaves_as_they_are(make_node):
    hub, alpha, beta = map(make_node, ("hub", "alpha", "beta"))
    pair(hub, alpha)
    beta.run("join", hub.call("invite", introduce=True)["ticket"])
    eventually(lambda: len(beta.call("peers")) == 2)

    def join_again():
        ticket = hub.call("invite", introduce=True)["ticket"]
        return " ".join(beta.run("join", ticket, "--introduced", "accept").stderr.split())

    assert "these stay: alpha (hold). Change one with" in join_again()
    assert [each["standing"] for each in beta.call("peers")] == ["hold", "hold"]
    beta.call("peers.set", name="hub", standing="refuse")
    said = join_again()
    assert "are ignored" in said
    assert "accepted" not in said
