"""The policy at work: holding, the operator's decisions, and withdrawing."""

import pytest

from meshpost.errors import BadInput, NotFound, Refused
from tests.node.linked import bodies, linked
from tests.simulation.world import elapse, settle

HOLD_ALL = {"policy": [{"action": "hold"}]}


async def test_held_mail_survives_a_restart_and_is_delivered_in_order_once_approved(
    world, autojump_clock
):
    alpha, beta = await linked(world, accept=False)
    sent = [await alpha.send("worker@beta", body) for body in "abc"]
    await beta.restart()
    assert {each["reason"] for each in await beta.items("held")} == {"alpha's standing is hold"}
    assert await beta.recv("worker") == []
    await beta.call("approve", ids=[sent[2]["id"][-8:].lower(), sent[0]["id"], sent[0]["id"]])
    assert bodies(await beta.recv("worker")) == ["a", "c"]
    await elapse(60)
    assert [await alpha.state(each) for each in sent] == ["read", "held", "read"]


async def test_one_bad_id_approves_nothing(world, autojump_clock):
    alpha, beta = await linked(world, accept=False)
    sent = [await alpha.send("worker@beta") for _ in range(2)]
    with pytest.raises(NotFound):
        await beta.call("approve", ids=[sent[0]["id"], "Z" * 20])
    with pytest.raises(BadInput, match="Several"):
        await beta.call("approve", ids=["0"])
    assert len(await beta.items("held")) == 2


@pytest.mark.slow
async def test_a_new_standing_leaves_what_is_held_to_the_operator(world, autojump_clock):
    alpha, beta = await linked(world, accept=False)
    await alpha.send("worker@beta", "early")
    await beta.call("peers.set", name="alpha", standing="accept")
    await alpha.send("worker@beta", "late")
    assert bodies(await beta.recv("worker")) == ["late"]
    assert bodies(await beta.items("held")) == ["early"]


async def test_the_first_matching_rule_outranks_the_standing(world, autojump_clock):
    rules = [
        {"from": "pm@alpha", "action": "accept"},
        {"from": "*@alpha", "priority": "P1", "action": "refuse", "reason": "Not urgent."},
    ]
    alpha, _ = await linked(world, beta={"policy": rules}, accept=False)
    assert (await alpha.send("worker@beta", priority="P1", caller="pm"))["state"] == "delivered"
    assert (await alpha.send("worker@beta", priority="P1"))["reason"] == "Not urgent."
    assert (await alpha.send("worker@beta"))["state"] == "held"


@pytest.mark.slow
@pytest.mark.parametrize(("most", "arrives_as"), [(None, "P1"), ("P0", "P0"), ("P2", "P2")])
@pytest.mark.parametrize("action", ["accept", "hold"])
async def test_a_peers_p0_is_capped_unless_a_rule_grants_it(
    world, autojump_clock, action, most, arrives_as
):
    rule = {"action": action} | ({"maxPriority": most} if most else {})
    alpha, beta = await linked(world, beta={"policy": [rule]})
    await alpha.send("worker@beta", priority="P0")
    await beta.call("approve", all=True)
    assert [each["priority"] for each in await beta.recv("worker")] == [arrives_as]


async def test_a_refused_peer_learns_no_names(world, autojump_clock):
    alpha, beta = await linked(world)
    await beta.call("peers.set", name="alpha", standing="refuse")
    assert "worker" not in (await alpha.send("wroker@beta"))["reason"]


async def test_a_hold_standing_lets_through_only_the_first_reply_to_the_asker(
    world, autojump_clock
):
    alpha, beta = await linked(world, alpha={"limits": {"body": 10}}, accept=(False, True))
    asked = await alpha.send("worker@beta", caller="pm")

    async def reply(to=None, body="yes"):
        return (await beta.send(to, body, replyTo=asked["id"], caller="worker"))["state"]

    assert await reply(to="user@alpha") == "held"
    assert await reply(body="too long to be taken") == "refused"
    assert [await reply(), await reply()] == ["delivered", "held"]


@pytest.mark.parametrize(("config", "standing"), [(HOLD_ALL, "hold"), (None, "refuse")])
async def test_rules_and_a_refuse_standing_apply_to_replies(
    world, autojump_clock, config, standing
):
    alpha, beta = await linked(world, alpha=config)
    await alpha.call("peers.set", name="beta", standing=standing)
    asked = await alpha.send("worker@beta", key="k")
    await beta.send(None, replyTo=asked["id"], caller="worker")
    assert (await alpha.call("ask", to="worker@beta", body="", key="k"))["reply"] is None
    assert await alpha.recv() == []


async def test_an_agent_cannot_see_or_release_what_is_held_for_it(world, autojump_clock):
    alpha, beta = await linked(world, accept=False)
    held = (await alpha.send("worker@beta"))["id"]
    for op in ("inbox", "outbox", "signals"):
        assert await beta.items(op, caller="worker") == []
    for op, args in [("trace", {"id": held}), ("cancel", {"id": held})]:
        with pytest.raises(NotFound):
            await beta.call(op, caller="worker", **args)
    with pytest.raises(NotFound):
        await beta.send(None, replyTo=held, caller="worker")
    assert await beta.call("ack", ids=[held], caller="worker") == {"read": 0}
    assert len(await beta.items("held")) == 1


@pytest.mark.slow
@pytest.mark.parametrize("how", ["never sent", "lost on the way", "held", "held here"])
async def test_cancelled_mail_never_arrives_and_does_not_bounce(world, autojump_clock, how):
    alpha, beta = await linked(world, beta=HOLD_ALL if "held" in how else None)
    sender = beta if how == "held here" else alpha
    if how == "never sent":
        world.partition(alpha, beta)
        await settle()
    elif how == "lost on the way":
        world.wires_between(alpha, beta)[0].stall()
    sent = await sender.send("worker@beta")
    if how == "lost on the way":
        world.partition(alpha, beta)
    cancelled = await sender.call("cancel", id=sent["id"])
    assert cancelled["withdrawing"] == (how == "lost on the way")
    world.heal()
    await elapse(90)
    assert (await sender.call("cancel", id=sent["id"]))["state"] == "cancelled"
    assert await beta.items("held") == await beta.recv("worker") == await sender.recv() == []


async def test_a_withdrawal_that_comes_too_late_leaves_the_true_state(world, autojump_clock):
    alpha, beta = await linked(world, accept=False)
    sent = await alpha.send("worker@beta")
    world.partition(alpha, beta)
    await beta.call("approve", all=True)
    assert (await alpha.call("cancel", id=sent["id"]))["withdrawing"]
    world.heal()
    await elapse(90)
    assert await alpha.state(sent) == "delivered"


@pytest.mark.slow
@pytest.mark.parametrize("state", ["delivered", "read", "refused", "expired", "failed"])
async def test_only_queued_or_held_mail_can_be_cancelled(world, autojump_clock, state):
    alpha, beta = await linked(world, accept=state in ("delivered", "read"))
    sent = await alpha.send("wroker@beta" if state == "refused" else "worker@beta", ttl=10)
    if state == "read":
        await beta.recv("worker")
    elif state == "failed":
        await beta.call("agents.remove", name="worker")
    await elapse(11)
    with pytest.raises(Refused, match=f"already {state}"):
        await alpha.call("cancel", id=sent["id"])
