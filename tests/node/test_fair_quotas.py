"""One sender who has filled a quota does not shut out the others."""

import pytest

from meshpost.errors import Refused
from tests.node.linked import bodies, linked
from tests.simulation.world import elapse

TEN = "x" * 10


async def states(node, count, **args):
    return [(await node.send("worker@beta", TEN, **args))["state"] for _ in range(count)]


@pytest.mark.parametrize("limit", [{"unreadPerAgent": 3}, {"unreadBytesPerAgent": 30}])
async def test_a_full_mailbox_takes_the_mail_of_other_senders(world, autojump_clock, limit):
    alpha, beta = await linked(world, beta={"limits": limit})
    gamma = await world.add("gamma")
    await world.pair(gamma, beta)
    await alpha.call("send.many", to="worker@beta", bodies=[TEN] * 5)
    await elapse(1)
    assert len(await alpha.items("outbox")) == 2
    assert await states(alpha, 1, caller="other") == ["delivered"]
    assert await states(gamma, 4) == ["delivered"] * 3 + ["queued"]
    assert (await beta.send("worker", "stop", "P0"))["state"] == "delivered"
    assert bodies(await beta.recv("worker"))[0] == "stop"


async def test_making_up_senders_gains_a_node_little(world, autojump_clock):
    alpha, beta = await linked(world, beta={"limits": {"unreadPerAgent": 2}})
    made_up = [(await states(alpha, 1, caller=f"s{n}"))[0] for n in range(6)]
    assert made_up == ["delivered"] * 4 + ["queued"] * 2
    assert await states(beta, 2, caller="local") == ["delivered"] * 2
    with pytest.raises(Refused, match="too much unread mail"):
        await states(beta, 1, caller="another")
    assert await states(beta, 1) == ["delivered"]  # The operator.


async def test_a_full_outbox_takes_more_urgent_mail(world, autojump_clock):
    alpha, beta = await linked(world, {"limits": {"queuedPerPeer": 2}})
    await beta.crash()
    for priority in ("P3", "P0"):
        assert await states(alpha, 2, priority=priority) == ["queued"] * 2
        with pytest.raises(Refused, match="Too much mail is queued"):
            await states(alpha, 1, priority=priority)


@pytest.mark.parametrize("accept", [True, False])
async def test_a_sender_hears_that_its_priority_was_lowered(world, autojump_clock, accept):
    alpha, _ = await linked(world, accept=accept)
    assert "beta lowered it from P0 to P1" in (await alpha.send("user@beta", "", "P0"))["reason"]
    assert "lowered" not in ((await alpha.send("user@beta", "", "P1"))["reason"] or "")


async def test_it_hears_so_even_if_the_message_was_read_at_once(world, autojump_clock):
    alpha, beta = await linked(world)
    await alpha.send("user@beta", "stop", "P0", key="k")
    await beta.recv()
    again = await alpha.send("user@beta", "stop", "P0", key="k")
    assert again["state"] == "read" and "lowered" in again["reason"]


async def test_a_peers_tasks_leave_room_for_other_tasks_and_for_watches(world, autojump_clock):
    alpha, beta = await linked(world, beta={"limits": {"sentinels": 2}})
    gamma = await world.add("gamma")
    await world.pair(gamma, beta)

    async def give(node, caller="user"):
        return (await node.call("task", caller=caller, to="worker@beta", body="Work."))["state"]

    assert [await give(alpha, f"s{n}") for n in range(3)] == ["delivered"] * 2 + ["queued"]
    assert await give(gamma) == "delivered"
    await beta.call("watch", caller="worker", kind="file", params={"path": "/never"}, cwd="/")
    with pytest.raises(Refused, match="armed already"):  # Twice the limit is in use.
        await beta.call("watch", caller="another", kind="file", params={"path": "/never"}, cwd="/")
    await beta.call("watch", kind="file", params={"path": "/never"}, cwd="/")
    assert await give(beta) == "delivered"


async def test_one_agents_timers_leave_room_for_the_others(world, autojump_clock):
    node = await world.add("alpha", {"limits": {"timers": 2}})
    for owner in ("looping", "other", "user"):
        for _ in range(2):
            await node.call("at", caller=owner, when="1h", body="")
        with pytest.raises(Refused, match="set already"):
            await node.call("at", caller=owner, when="1h", body="")
