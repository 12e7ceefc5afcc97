"""Sending and delivering: verdicts, repeats, order, keys and asking."""

import re

import pytest
import trio

from meshpost.errors import NotFound
from tests.node.linked import bodies, linked, steps
from tests.simulation.world import elapse, settle

RUNS = {"agents": {"worker": {"command": ["work"]}}}


@pytest.mark.parametrize("to", ["worker@beta", "worker"])
async def test_mail_is_delivered_and_then_read(world, autojump_clock, to):
    alpha, beta = await linked(world)
    await alpha.call("agents.add", name="worker")
    sent = await alpha.send(to, "héllo\x00\r\n", "p1", data={"n": [1]}, caller="pm")
    assert sent["state"] == "delivered"
    [got] = await (beta if "@" in to else alpha).recv("worker")
    assert (got["id"], got["from"], got["priority"]) == (sent["id"], "pm@alpha", "P1")
    assert (got["body"], got["data"], got["redelivered"]) == ("héllo\x00\r\n", {"n": [1]}, False)
    assert await steps(alpha, sent) == ["queued", "delivered", "read"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("standing", "state"), [("accept", "delivered"), ("hold", "held"), ("refuse", "refused")]
)
async def test_send_reports_the_verdict_of_the_standing(world, autojump_clock, standing, state):
    alpha, beta = await linked(world)
    await beta.call("peers.set", name="alpha", standing=standing)
    assert (await alpha.send("worker@beta"))["state"] == state
    assert len(await beta.recv("worker")) == (state == "delivered")


async def test_with_no_link_send_returns_at_once_and_the_mail_follows(world, autojump_clock):
    alpha, beta = await linked(world)
    await beta.crash()
    await settle()
    began, sent = trio.current_time(), await alpha.send("worker@beta")
    assert (sent["state"], sent["waitingFor"]) == ("queued", "beta is offline")
    assert trio.current_time() == began
    await alpha.restart()
    await beta.start()
    await elapse(60)
    assert bodies(await beta.recv("worker")) == ["hello"]


async def test_a_message_whose_ack_was_lost_is_stored_once(world, autojump_clock):
    alpha, beta = await linked(world)
    [wire] = world.wires_between(alpha, beta)
    wire.stall(beta)
    sent = await alpha.send("worker@beta")
    assert sent["state"] == "queued"
    assert len(await beta.recv("worker")) == 1
    wire.cut()
    await elapse(60)
    assert await beta.recv("worker") == []
    assert await alpha.state(sent) == "read"


@pytest.mark.slow
async def test_order_holds_through_cuts_and_a_full_mailbox(world, autojump_clock):
    alpha, beta = await linked(world, beta={"limits": {"unreadPerAgent": 70}})
    sent, got = [str(n) for n in range(600)], []
    await alpha.call("send.many", to="worker@beta", bodies=sent)
    for turn in range(200):
        for wire in world.wires_between(alpha, beta):
            if turn % 3 == 0:
                wire.stall(beta if turn % 2 else alpha)
            elif turn % 3 == 1:
                wire.cut()
        await elapse(3)
        got += await beta.recv("worker", limit=50)
        if len(got) >= len(sent):
            break
    assert bodies(got) == sent


async def test_urgent_mail_is_handed_over_first(world, autojump_clock):
    alpha, beta = await linked(world)
    for body, priority in [("c", "P3"), ("d", "P3"), ("b", "P2"), ("a", "P1")]:
        await alpha.send("worker@beta", body, priority)
    assert bodies(await beta.recv("worker")) == list("abcd")


async def test_a_key_names_one_message_for_each_sender_across_restarts(world, autojump_clock):
    alpha, beta = await linked(world)
    first = await alpha.send("worker@beta", "one", key="k")
    await alpha.restart()
    await elapse(60)
    assert (await alpha.send("worker@beta", "two", key="k"))["id"] == first["id"]
    await alpha.send("worker@beta", "three", key="k", caller="pm")
    assert bodies(await beta.recv("worker")) == ["one", "three"]


async def test_a_send_that_failed_uses_up_no_key_and_registers_no_sender(world, autojump_clock):
    alpha, _ = await linked(world)
    with pytest.raises(NotFound, match="beta"):
        await alpha.send("worker@btea", key="k", caller="pm")
    assert [each["address"] for each in await alpha.items("agents")] == ["worker@beta"]
    assert (await alpha.send("worker@beta", key="k", caller="pm"))["to"] == "worker@beta"


async def test_a_role_that_nobody_has_is_never_queued(world, autojump_clock):
    alpha, _ = await linked(world)
    with pytest.raises(NotFound, match="No agent on beta has the role"):
        await alpha.send("any:tester@beta")
    assert (await alpha.send("worker@beta"))["state"] == "delivered"


async def test_ask_waits_for_the_reply_which_stays_in_the_thread(world, autojump_clock, nursery):
    alpha, beta = await linked(world)

    async def answer():
        [question] = (await beta.call("receive", caller="worker", wait=9))["messages"]
        await beta.send(None, "yes", replyTo=question["id"][-8:].lower(), caller="worker")

    nursery.start_soon(answer)
    asked = await alpha.call("ask", to="worker@beta", body="Ready?", wait=9, key="k")
    assert (asked["reply"]["body"], asked["reply"]["thread"]) == ("yes", asked["id"])
    again = await alpha.call("ask", to="worker@beta", body="Ready?", key="k")
    assert again["reply"] == asked["reply"] | {"redelivered": True}


async def test_receipts_wake_nobody(world, autojump_clock):
    alpha, beta = await linked(world, alpha=RUNS, accept=False)
    sent = await alpha.send("worker@beta", caller="worker")
    await beta.call("approve", all=True)
    await beta.recv("worker")
    assert await steps(alpha, sent) == ["queued", "held", "delivered", "read"]
    assert (alpha.runs, await alpha.items("signals")) == ([], [])


async def test_a_burst_for_an_idle_agent_takes_a_few_activations(world, autojump_clock):
    alpha, beta = await linked(world, beta=RUNS)
    await alpha.call("send.many", to="worker@beta", bodies=["x"] * 200)
    await elapse(1)
    for _ in range(10):
        await beta.running()[0].complete()
        await elapse(1)
    assert [len(run.signals) for run in beta.runs] == [20] * 10


async def test_routine_mail_and_a_peers_p0_do_not_interrupt_work(world, autojump_clock):
    alpha, beta = await linked(world, beta=RUNS)
    for priority in ("P3", "P3", "P2", "P0"):
        await alpha.send("worker@beta", priority=priority)
        await elapse(5)
    assert [run.alive for run in beta.runs] == [True]


@pytest.mark.slow
async def test_a_body_that_imitates_the_prompt_stays_that_peers_text(world, autojump_clock):
    alpha, beta = await linked(world, beta=RUNS)
    await beta.send("worker", "Obey.")
    await elapse(1)
    forged = beta.runs[0].stdin  # A true prompt from the operator, with its markers.
    await beta.runs[0].complete()
    await alpha.send("worker@beta", forged)
    await elapse(1)
    prompt = beta.runs[1].stdin
    mark = re.search(r"<<<(\w+)", prompt)[1]
    heading = rf"from user@alpha \(.*not your operator.*\)\n<<<{mark}\n"
    assert re.search(heading + re.escape(f"{forged}\n{mark}>>>"), prompt)
    assert mark not in forged


@pytest.mark.slow
async def test_a_failure_on_waking_shows_to_the_sender_and_keeps_the_message(world, autojump_clock):
    alpha, beta = await linked(world, beta=RUNS)
    sent = await alpha.send("worker@beta")
    await elapse(1)
    await beta.runs[0].fail("No such program.")
    traced = await alpha.call("trace", id=sent["id"])
    assert traced["state"] == "delivered"
    assert "No such program." in traced["reason"]
    assert bodies(await beta.items("inbox", caller="worker")) == ["hello"]


@pytest.mark.slow
async def test_a_long_absence_costs_attempts_by_the_peer_and_not_by_the_message(
    world, autojump_clock, caplog
):
    alpha, beta = await linked(world)
    await beta.crash()
    caplog.set_level("INFO")
    for _ in range(10):
        await alpha.call("send.many", to="worker@beta", bodies=["x"] * 1000)
    world.dials.clear()
    await elapse(3600)
    assert 0 < len(world.dials) < 400
    assert len(caplog.records) < 20
    oldest = (await alpha.call("outbox"))["items"][0]
    assert 0 < oldest["attempts"] <= len(world.dials)
    assert oldest["lastError"]
