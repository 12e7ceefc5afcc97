"""Permission requests in the node, in virtual time."""

import pytest

from envelope.message import Draft
from meshpost.errors import NotFound, Refused
from node.mail.permissions.requests import KIND, MAX_WAITING
from tests.declared import IN_TEST_PERMISSIONS, check_result
from tests.simulation.world import elapse, settle

CODER = {"client": {"name": "claude", "permissions": "ask", "permissionTimeout": "1m"}}


async def asking(world, **config):
    alpha = await world.add("alpha", {"agents": {"coder": CODER}, **config})
    await alpha.send("coder")
    [run] = alpha.running("coder")
    await run.call("permission.ask", key="1", text="rm -rf build")
    return alpha, run


@pytest.mark.parametrize("action", ["accept", "refuse"])
async def test_no_rule_decides_a_request_and_a_repeat_adds_none(world, autojump_clock, action):
    alpha, run = await asking(world, policy=[{"to": "user", "action": action}])
    await run.call("permission.ask", key="1", text="Something else.")
    [held] = await alpha.items("held")
    assert (held["kind"], held["body"]) == (KIND, "rm -rf build")
    assert (await run.call("permission.wait", key="1"))["allowed"] is None
    await alpha.call("approve", ids=[held["id"]])
    assert await run.call("permission.wait", key="1") == {"allowed": True, "reason": None}
    assert await alpha.recv() == []


async def test_no_answer_in_time_means_no(world, autojump_clock):
    alpha, run = await asking(world)
    await elapse(59)
    assert len(await alpha.items("held")) == 1
    answer = await run.call("permission.wait", key="1", wait=2)
    assert answer == {"allowed": False, "reason": "Nobody on alpha approved it in time."}


async def test_requests_are_limited_and_end_with_their_activation(world, autojump_clock):
    alpha, run = await asking(world)
    for number in range(2, MAX_WAITING + 1):
        await run.call("permission.ask", key=str(number), text="ls")
    with pytest.raises(Refused, match="waiting already"):
        await run.call("permission.ask", key="more", text="ls")
    with pytest.raises(NotFound):
        await run.call("permission.wait", key="more")
    for op in sorted(IN_TEST_PERMISSIONS):
        check_result(op, await run.call(op, key="1", text="ls" if op.endswith("ask") else None))
    assert len(await alpha.items("held")) == MAX_WAITING - 1
    await run.complete()
    assert await alpha.items("held") == alpha.running() == []


async def test_a_peer_cannot_put_a_request_before_the_operator(world, autojump_clock):
    alpha, beta = await world.add("alpha"), await world.add("beta")
    await world.pair(alpha, beta)
    draft = Draft("user", "user@alpha", "ls", kind=KIND)
    sent = await beta.node.store.run(lambda tx: beta.node.mailer.notify(tx, draft))
    await settle()
    assert await alpha.items("held") == await alpha.recv() == []
    assert (await beta.call("trace", id=sent))["state"] == "refused"
