"""Each limit on mail, just under it and just over."""

import pytest

from meshpost.errors import BadInput, CannotStore, Refused
from meshpost.units import MIB
from tests.node.linked import bodies, linked
from tests.simulation.world import elapse

TEN = "x" * 10


async def states(node, count, to="worker@beta", **args):
    return [(await node.send(to, TEN, **args))["state"] for _ in range(count)]


async def test_a_body_is_measured_in_bytes_by_both_nodes(world, autojump_clock):
    alpha, _ = await linked(world, {"limits": {"body": 12}}, {"limits": {"body": 10}})
    assert (await alpha.send("worker@beta", "é" * 5))["state"] == "delivered"
    assert "up to 10 bytes" in (await alpha.send("worker@beta", "é" * 6))["reason"]
    with pytest.raises(BadInput, match="13 bytes"):
        await alpha.call("send.many", to="worker@beta", bodies=["fits", "é" * 6 + "x"])
    assert await alpha.items("outbox") == []


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"unreadPerAgent": 2}, {"unreadBytesPerAgent": 20}])
async def test_a_full_mailbox_puts_off_its_own_mail_alone(world, autojump_clock, limit):
    alpha, beta = await linked(world, beta={"limits": limit})
    assert await states(alpha, 4) == ["delivered", "delivered", "queued", "queued"]
    assert await states(alpha, 1, "user@beta") == ["delivered"]
    await elapse(60)
    errors = [each["lastError"] for each in await alpha.items("outbox")]
    assert errors == ["worker@beta has too much unread mail"] * 2
    assert len(await beta.recv("worker")) == 2
    await elapse(60)
    assert len(await beta.recv("worker")) == 2
    assert await alpha.recv() == []


async def test_local_mail_to_a_full_mailbox_is_an_error(world, autojump_clock):
    _, beta = await linked(world, beta={"limits": {"unreadPerAgent": 2}})
    assert await states(beta, 2) == ["delivered"] * 2
    with pytest.raises(Refused, match="too much unread mail"):
        await beta.send("worker")


@pytest.mark.parametrize("limit", [{"heldPerPeer": 2}, {"heldBytesPerPeer": 20}])
@pytest.mark.slow
async def test_held_mail_is_never_dropped_to_make_room(world, autojump_clock, limit):
    alpha, beta = await linked(world, beta={"limits": limit}, accept=False)
    assert await states(alpha, 3) == ["held", "held", "queued"]
    await elapse(60)
    assert (await beta.call("approve", all=True))["count"] == 2
    await elapse(60)
    assert len(await beta.items("held")) == 1


async def test_mail_held_by_the_chain_limit_counts_against_the_held_quota(world, autojump_clock):
    alpha, beta = await linked(world, beta={"limits": {"chain": 1, "heldPerPeer": 2}})
    first = await alpha.send("worker@beta", caller="pm")
    second = await beta.send(None, replyTo=first["id"], caller="worker")
    assert await states(alpha, 3, replyTo=second["id"], caller="pm") == ["held", "held", "queued"]


async def test_refusals_on_record_are_limited(world, autojump_clock):
    alpha, _ = await linked(world, beta={"limits": {"refusedPerPeer": 2}})
    assert await states(alpha, 3, "nobody@beta") == ["refused", "refused", "queued"]
    assert await states(alpha, 1) == ["delivered"]


async def test_mail_that_leaves_the_held_quota_undelivered_gives_back_its_space(
    world, autojump_clock
):
    alpha, beta = await linked(world, accept=False)
    await alpha.send("worker@beta", ttl=5)
    await alpha.call("cancel", id=(await alpha.send("worker@beta"))["id"])
    await beta.call("deny", ids=[(await alpha.send("worker@beta"))["id"]])
    await elapse(6)
    assert beta.db.execute("SELECT body FROM messages").fetchall() == [("",)] * 3


@pytest.mark.slow
@pytest.mark.parametrize("limit", [{"queuedPerPeer": 2}, {"queuedBytesPerPeer": 20}])
async def test_a_full_queue_fails_the_send(world, autojump_clock, limit):
    alpha, beta = await linked(world, alpha={"limits": limit})
    await beta.crash()
    assert await states(alpha, 2) == ["queued"] * 2
    with pytest.raises(Refused, match="Too much mail is queued for beta"):
        await alpha.send("worker@beta", "x")
    await beta.start()
    await elapse(60)
    assert await states(alpha, 1) == ["delivered"]


async def test_an_empty_queue_takes_a_message_that_is_larger_than_its_quota(world, autojump_clock):
    tiny = dict.fromkeys(["queuedBytesPerPeer", "heldBytesPerPeer", "unreadBytesPerAgent"], 5)
    alpha, beta = await linked(world, {"limits": tiny}, {"limits": tiny}, accept=(True, False))
    assert await states(alpha, 1) == ["held"]
    assert await states(beta, 1, "user@alpha") == ["delivered"]


async def test_a_bounce_gets_into_a_full_mailbox(world, autojump_clock):
    alpha, beta = await linked(world, alpha={"limits": {"unreadPerAgent": 1}}, accept=False)
    await alpha.send("user")
    await alpha.send("worker@beta")
    await beta.call("deny", all=True)
    await elapse(1)
    assert [each["kind"] for each in await alpha.recv()] == ["message", "bounce"]


async def test_below_the_disk_floor_a_node_takes_no_mail_and_loses_none(world, autojump_clock):
    alpha, beta = await linked(world)
    beta.free_disk = 64 * MIB
    await alpha.send("worker@beta", "one")
    beta.free_disk -= 1
    sent = await alpha.send("worker@beta", "two")
    assert (sent["state"], sent["reason"]) == ("queued", "beta's disk is nearly full")
    with pytest.raises(CannotStore, match="64 MiB"):
        await beta.send("user@alpha")
    assert bodies(await beta.recv("worker")) == ["one"]
    beta.free_disk = 0
    await beta.reload({"limits": {"freeDisk": 0}})
    await elapse(60)
    assert bodies(await beta.recv("worker")) == ["two"]
