"""What a second implementation, or a later version, can rely on."""

import pytest

from envelope.endpoint import Endpoint
from envelope.frames import Sealed
from mesh.link.link import MAX_UNSENT, Link, LinkLost
from node.daemon.clock import WallClock
from tests.mesh.bare_peer import BarePeer, letter
from tests.simulation.world import Wire, settle

ALPHA = Endpoint("alpha", 7411)


async def test_unknown_fields_frames_and_envelopes_are_ignored(world, bare, autojump_clock):
    alpha, peer = bare
    assert (await peer.greet(await world.connect(peer, ALPHA), colour="red"))["type"] == "hello"
    await peer.send({"type": "weather", "sealed": 7})
    await peer.send({})
    await peer.post({"type": "postcard", "letters": 7})
    await peer.post({"type": "receipts", "receipts": [{**letter(), "says": "framed"}], "last": 1})
    sealed = peer.seal.close({"type": "mail", "letters": [letter(stamp=1)], "weight": 2})
    await peer.send({"type": "envelope", "sealed": sealed, "via": []})
    assert (await peer.expect("verdicts"))["receipts"][0]["says"] == "delivered"
    assert len(await alpha.recv()) == 1


async def test_one_shared_version_is_enough_and_none_is_refused_with_advice(
    world, bare, autojump_clock
):
    _, peer = bare
    assert (await peer.greet(await world.connect(peer, ALPHA), versions=[1, 2]))["versions"] == [1]
    refusal = await peer.greet(await world.connect(peer, ALPHA), versions=[2], card="new form")
    assert "Upgrade the older meshpost" in refusal["reason"]
    assert await peer.is_hung_up_on()


async def test_no_body_name_or_key_crosses_the_wire_in_clear(world, linked, autojump_clock):
    alpha, _ = linked
    await alpha.send("user@beta", "a secret plan " * 100)
    carried = b"".join(wire.carried for wire in world.wires)
    assert len(carried) > 1400
    keys = [key for node in linked for key in (node.keys.public, node.node.card.link_key)]
    assert [each for each in (b"secret plan", b"alpha", b"letters", *keys) if each in carried] == []


async def test_inside_the_link_a_body_is_still_sealed(bare, autojump_clock):
    alpha, peer = bare
    await alpha.send("user@bare", "a secret plan", wait=0)
    assert (await peer.expect("mail"))["letters"][0]["body"] == "a secret plan"
    assert b"secret plan" not in peer.last_sealed


async def test_a_peer_s_receipt_cannot_touch_mail_for_another(world, bare, autojump_clock):
    alpha, peer = bare
    beta = await world.add("beta")
    await world.pair(alpha, beta)
    await beta.crash()
    sent = await alpha.send("user@beta")
    await peer.post({"type": "receipts", "receipts": [{**sent, "says": "read"}], "last": 1})
    await peer.expect("confirm")
    assert await alpha.state(sent) == "queued"


async def test_a_peer_s_agents_do_not_pile_up_across_links(world, bare, autojump_clock):
    alpha, peer = bare
    for name in ("first", "second"):
        await peer.post(
            {"type": "presence", "agents": [{"agent": name, "status": "idle", "since": 0}]}
        )
        await settle()
        await peer.stream.aclose()
        await settle()
        await peer.greet(await world.connect(peer, ALPHA))
    assert alpha.db.execute("SELECT agent FROM peer_agents").fetchall() == [("second",)]


async def test_a_stranger_is_told_nothing_but_that_it_is_not_paired(world, bare, autojump_clock):
    stranger = BarePeer("stranger")
    refusal = await stranger.greet(await world.connect(stranger, ALPHA))
    assert set(refusal) == {"type", "reason"}
    assert "alpha" not in refusal["reason"]


async def test_a_link_that_is_never_read_is_dropped_rather_than_buffered(autojump_clock):
    link = Link(Wire("one", "other").streams[0], WallClock())
    for _ in range(9):
        link.send(Sealed(bytes(MAX_UNSENT // 8)))
    with pytest.raises(LinkLost, match="does not read"):
        await link.run()
