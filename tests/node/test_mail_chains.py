"""Agents that keep answering each other are stopped, until a person lets them go on."""

import pytest

from scheduler.runners.runner import Outcome
from tests.node.linked import linked
from tests.simulation.world import elapse

TALKER = {"command": ["talk"]}


def answering(sent, to=None):
    async def script(run):
        for signal in run.signals:
            if signal["kind"] == "message.created":
                sent.append(await run.call("send", to=to, body="And you?"))
        return Outcome(None)

    return script


def count(sent, state):
    return sum(each["state"] == state for each in sent)


@pytest.mark.slow
async def test_two_agents_on_two_nodes_are_stopped_after_100(world, autojump_clock):
    config, sent = {"agents": {"talker": TALKER}}, []
    alpha, beta = await linked(world, config, config)
    alpha.script, beta.script = answering(sent, "talker@beta"), answering(sent, "talker@alpha")
    await alpha.send("talker")
    await elapse(60)
    assert [each["state"] for each in sent] == ["delivered"] * 100 + ["held"]
    [held] = await beta.items("held")
    assert "chain limit" in held["reason"]
    await beta.call("approve", all=True)
    await elapse(60)
    assert [each["state"] for each in sent[101:]] == ["delivered"] * 100 + ["held"]


@pytest.mark.slow
async def test_three_agents_in_a_channel_are_stopped_and_go_on_once_approved(world, autojump_clock):
    config = {"agents": {"talker": TALKER | {"count": 3}}, "limits": {"chain": 30}}
    node, sent = await world.add("alpha", config), []
    node.script = answering(sent, "#project")
    await node.send("#project")
    await elapse(60)
    assert count(sent, "delivered") == 30
    assert len(await node.items("held")) == count(sent, "held") > 0
    assert node.running() == []
    await node.call("approve", ids=[sent[-1]["id"]])
    await elapse(60)
    assert count(sent, "delivered") == 60


async def test_attached_agents_that_reply_to_each_other_are_a_chain(world, autojump_clock):
    alpha, beta = await linked(world, {"limits": {"chain": 4}}, {"limits": {"chain": 4}})
    sent = [await alpha.send("worker@beta", caller="pm")]
    for node, agent in [(beta, "worker"), (alpha, "pm")] * 2 + [(beta, "worker")]:
        sent.append(await node.send(None, replyTo=sent[-1]["id"], caller=agent))
    assert [each["state"] for each in sent] == ["delivered"] * 5 + ["held"]


async def test_handing_out_many_tasks_at_once_is_no_chain(world, autojump_clock):
    node = await world.add("alpha", {"agents": {"pm": TALKER}, "limits": {"chain": 4}})
    await node.send("pm")
    await elapse(1)
    await node.runs[0].call("send.many", to="user", bodies=["task"] * 10)
    assert len(await node.recv()) == 10
