"""A peer that is stopped with its sockets open, and later goes on as if nothing had happened."""

from meshpost.units import MIB
from tests.system.harness import eventually, pair

PM = {"agents": {"pm": {}}}
BATCH = ["." * (64 * 1_024)] * 16  # 1 MiB.


def unread(node):
    return [(each["id"], each["redelivered"]) for each in node.client("pm").pages("inbox")]


def test_a_frozen_peer_goes_offline_holds_nobody_up_and_gets_its_mail_once(make_node):
    alpha, frozen, gamma = (make_node(name, PM) for name in ("alpha", "frozen", "gamma"))
    pair(alpha, frozen)
    pair(alpha, gamma)
    sender, owed, others = alpha.client(), [], []

    def send_mebibytes(count):
        for _ in range(count):
            owed.extend(sender.send_many("pm@frozen", BATCH))
        others.append(sender.send("pm@gamma", "meanwhile", wait=10))
        assert others[-1].state == "delivered"
        return alpha.daemon.memory_info().rss

    back = frozen.client().send_many("pm@alpha", ["on its way"] * 1_000)
    frozen.daemon.suspend()
    early = send_mebibytes(16)  # More than the window and both kernel buffers hold.
    late = send_mebibytes(64)
    assert late - early < 16 * MIB

    eventually(lambda: not alpha.sees(frozen), 60)
    assert "frozen is offline: it was silent" in alpha.log
    status = {each["address"]: each["status"] for each in sender.pages("agents")}
    assert (status["pm@frozen"], status["pm@gamma"]) == ("offline", "idle")
    send_mebibytes(1)
    assert alpha.call("status")["counts"]["queued"] == len(owed)

    frozen.daemon.resume()
    for node in (alpha, frozen):
        eventually(lambda node=node: not node.call("status")["counts"]["queued"], 60)
    assert unread(frozen) == [(each, False) for each in owed]
    assert unread(alpha) == [(each, False) for each in back]
    assert unread(gamma) == [(each.id, False) for each in others]
    assert sender.inbox() == frozen.client().inbox() == []
