"""After `restore`, both ends come to agree on what became of their mail."""

from contextlib import closing

from envelope.card import Card
from envelope.keys import Keys
from mesh.peers import peers
from node.schema import open_database
from tests.system.harness import eventually, pair


def test_lost_mail_and_lost_news_come_again_and_an_old_peer_is_named(make_node, tmp_path):
    alpha, beta = make_node("alpha"), make_node("beta")
    pair(alpha, beta)
    own = beta.call("send", to="user@alpha", body="read since", wait=30)
    old = Card.issue(Keys(b"o" * 32), "old", [], 1)
    with closing(open_database(beta.home / "node.db")) as db:
        db.execute(
            "INSERT INTO peers (key, name, card, standing) VALUES (?, 'old', ?, ?)",
            (old.key, old.signed, peers.HOLD),
        )
    beta.run("backup", file := tmp_path / "beta.backup")
    alpha.run("recv")
    eventually(lambda: beta.call("trace", id=own["id"])["state"] == "read")
    assert alpha.call("send", to="user@beta", body="lost", wait=30)["state"] == "delivered"
    beta.kill()

    said = beta.run("restore", file, "--force").stderr
    assert "came since from old is lost" in said
    beta.up()
    [again] = eventually(lambda: beta.call("inbox")["items"])
    assert (again["body"], again["redelivered"]) == ("lost", True)
    eventually(lambda: beta.call("trace", id=own["id"])["state"] == "read")
