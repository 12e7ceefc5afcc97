"""A sender hears of each end that is not delivery, exactly once."""

import pytest

from node.mail import ending
from tests.node.linked import bodies, linked
from tests.simulation.world import elapse, settle

RUNS = {"agents": {"pm": {"command": ["plan"]}}}


async def only_bounce(node, sent, state, agent=None):
    """The bounce's reason. Neither time nor a restart brings another."""
    await elapse(90)
    await node.restart()
    await elapse(90)
    [bounce] = await node.recv(agent)
    assert (bounce["kind"], bounce["from"]) == ("bounce", f"postmaster@{node.name}")
    assert (bounce["replyTo"], bounce["data"]["state"]) == (sent["id"], state)
    assert bounce["data"]["reason"] in bounce["body"]
    assert await node.state(sent) == state
    return bounce["data"]["reason"]


@pytest.mark.parametrize("op", ["send", "ask"])
@pytest.mark.parametrize("to", ["wroker@beta", "wroker"])
async def test_a_refusal_that_the_call_reports_does_not_bounce(world, autojump_clock, op, to):
    alpha, _ = await linked(world, alpha=RUNS)
    await alpha.call("agents.add", name="worker")
    sent = await alpha.call(op, to=to, body="x", wait=5, caller="pm")
    assert sent["state"] == "refused"
    assert "Did you mean 'worker'?" in sent["reason"]
    await elapse(5)
    assert (alpha.runs, await alpha.items("inbox", caller="pm")) == ([], [])


async def test_a_slip_in_a_name_bounces_once_the_peer_is_back(world, autojump_clock):
    alpha, beta = await linked(world)
    await beta.crash()
    sent = await alpha.send("wroker@beta", caller="pm")
    await beta.start()
    assert "Did you mean 'worker'?" in await only_bounce(alpha, sent, "refused", "pm")


@pytest.mark.slow
async def test_a_denial_bounces_with_its_reason_even_past_a_policy_that_refuses_all(
    world, autojump_clock
):
    alpha, beta = await linked(world, alpha={"policy": [{"action": "refuse"}]}, accept=False)
    sent = await alpha.send("worker@beta")
    world.partition(alpha, beta)
    await beta.call("deny", ids=[sent["id"]], reason="Not today.")
    await beta.restart()
    world.heal()
    assert "Not today." in await only_bounce(alpha, sent, "refused")


@pytest.mark.slow
async def test_queued_mail_expires_and_is_not_sent_afterwards(world, autojump_clock):
    alpha, beta = await linked(world)
    await beta.crash()
    await settle()
    sent = await alpha.send("worker@beta", ttl="30s")
    await elapse(29)
    assert await alpha.state(sent) == "queued"
    await elapse(2)
    await beta.start()
    assert "never left" in await only_bounce(alpha, sent, "expired")
    assert await beta.recv("worker") == []


@pytest.mark.slow
async def test_mail_that_was_sent_but_never_acked_is_not_confirmed(world, autojump_clock):
    alpha, beta = await linked(world)
    world.wires_between(alpha, beta)[0].stall(beta)
    sent = await alpha.send("worker@beta", ttl=30)
    world.partition(alpha, beta)
    assert "not confirmed" in await only_bounce(alpha, sent, "expired")
    world.heal()
    await beta.recv("worker")
    await elapse(90)
    assert (await alpha.state(sent), await alpha.recv()) == ("expired", [])


@pytest.mark.parametrize("skew", [0, -86400, 86400])
@pytest.mark.slow
async def test_held_mail_expires_on_time_whatever_the_other_clock_says(world, autojump_clock, skew):
    alpha, beta = await linked(world, accept=False)
    beta.clock_offset = skew
    await elapse(90)
    sent = await alpha.send("worker@beta", ttl=30)
    await elapse(29)
    assert len(await beta.items("held")) == 1
    await elapse(2)
    assert await beta.items("held") == []
    assert "Nobody on beta approved it" in await only_bounce(alpha, sent, "expired")


async def test_held_mail_expires_at_the_sender_when_its_holder_is_gone(world, autojump_clock):
    alpha, beta = await linked(world, accept=False)
    sent = await alpha.send("worker@beta", ttl=30)
    await beta.crash()
    alpha.clock_offset = 7200
    assert "not confirmed" in await only_bounce(alpha, sent, "expired")


async def test_local_held_mail_that_expired_during_a_long_stop_says_why(
    world, autojump_clock, monkeypatch
):
    monkeypatch.setattr(ending, "SWEEP", 2)
    alpha = await world.add("alpha", {"policy": [{"action": "hold"}]})
    await alpha.call("send.many", to="user", bodies=["x"] * 5, ttl=30)
    await alpha.crash()
    alpha.clock_offset = 7200
    await alpha.start()
    await elapse(1)
    reasons = [each["data"]["reason"] for each in await alpha.recv()]
    assert reasons == ["Nobody on alpha approved it in time."] * 5


@pytest.mark.parametrize("accept", [True, False])
async def test_mail_for_an_agent_that_is_removed_bounces(world, autojump_clock, accept):
    alpha, beta = await linked(world, accept=accept)
    sent = await alpha.send("worker@beta")
    assert (await beta.call("agents.remove", name="worker"))["bounced"] == 1
    assert "worker was removed" in await only_bounce(alpha, sent, "failed")
    assert set((await beta.call("status"))["counts"].values()) == {0}


@pytest.mark.slow
async def test_unpairing_bounces_what_is_owed_and_keeps_what_is_held(world, autojump_clock):
    alpha, beta = await linked(world, accept=False)
    await beta.send("user@alpha", "theirs")
    sent = await alpha.send("worker@beta")
    assert (await alpha.call("peers.remove", name="beta"))["bounced"] == 1
    assert "unpaired" in await only_bounce(alpha, sent, "failed")
    await alpha.call("approve", all=True)
    assert bodies(await alpha.recv()) == ["theirs"]


@pytest.mark.parametrize("offline", [True, False])
async def test_an_agent_hears_that_the_operator_withdrew_its_mail(world, autojump_clock, offline):
    alpha, beta = await linked(world, accept=False)
    if offline:
        await beta.crash()
    sent = await alpha.send("worker@beta", caller="pm")
    await alpha.call("cancel", id=sent["id"])
    assert "operator withdrew" in await only_bounce(alpha, sent, "cancelled", "pm")


async def test_the_operator_gets_the_bounce_of_an_agent_that_is_gone(world, autojump_clock):
    alpha, beta = await linked(world, accept=False)
    sent = await alpha.send("worker@beta", caller="pm")
    await alpha.call("agents.remove", name="pm")
    await beta.call("deny", all=True)
    assert "denied" in await only_bounce(alpha, sent, "refused")


async def test_a_bounce_is_never_bounced(world, autojump_clock):
    alpha, beta = await linked(world, accept=False)
    await alpha.send("worker@beta", caller="pm")
    await beta.call("deny", all=True)
    await settle()
    assert len(await alpha.items("inbox", caller="pm")) == 1
    await alpha.call("agents.remove", name="pm")
    await settle()
    assert await alpha.recv() == await beta.recv() == []
