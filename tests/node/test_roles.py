"""`any:role` goes to an idle agent with that role, else to the least loaded."""

from collections import Counter

import pytest

from meshpost.errors import NotFound
from node.mail.roles.choice import IDLE_BACKLOG
from node.mail.roles.loads import INTERVAL
from tests.node.linked import bodies
from tests.scheduler.team import RUNS, add_project, config, current, do
from tests.simulation.world import elapse

CODER, ATTACHED = RUNS | {"role": "coder"}, {"role": "coder"}


async def mesh(world, dev=CODER, **own):
    """Alpha has the agents `own`; beta and gamma each have `dev`."""
    alpha = await world.add("alpha", config(agents=own))
    others = [await world.add(name, config(agents={"dev": dev})) for name in ("beta", "gamma")]
    for other in others:
        await world.pair(alpha, other)
    return alpha, *others


async def chosen(node, count=1, to="any:coder", **args):
    return [(await node.send(to, **args))["to"] for _ in range(count)]


async def test_it_goes_to_the_idle_agent_wherever_that_is(world, autojump_clock):
    alpha, beta, gamma = await mesh(world, dev=CODER, own=CODER)
    await alpha.send("own"), await beta.send("dev")
    sent = await alpha.send("any:coder", "job")
    assert (sent["to"], sent["state"]) == ("dev@gamma", "delivered")
    assert current(gamma).signals[0]["payload"]["to"] == "dev@gamma"


async def test_an_attached_agent_is_idle_until_it_says_not_or_falls_behind(world, autojump_clock):
    alpha, beta, _ = await mesh(world, ATTACHED)
    await do(beta, "agents.set", name="dev", status="busy")
    assert await chosen(alpha, IDLE_BACKLOG + 1) == ["dev@gamma"] * IDLE_BACKLOG + ["dev@beta"]


async def test_with_all_busy_it_goes_to_the_least_loaded_by_anyones_mail(world, autojump_clock):
    alpha, beta, gamma = await mesh(world)
    await beta.call("send.many", to="dev", bodies=["work"] * 5)
    await gamma.call("send.many", to="dev", bodies=["work"] * 2)
    await elapse(2 * INTERVAL)
    await beta.call("send.many", to="dev", bodies=["work"] * 4)
    await elapse(2 * INTERVAL)
    assert await chosen(alpha, 8) == ["dev@gamma"] * 7 + ["dev@beta"]


@pytest.mark.slow
async def test_a_burst_is_spread_before_any_peer_has_answered(world, autojump_clock):
    alpha, *_ = await mesh(world, own=CODER)
    for wire in world.wires:
        wire.stall()
    assert Counter(await chosen(alpha, 30, wait=0)) == dict.fromkeys(
        ["own@alpha", "dev@beta", "dev@gamma"], 10
    )


async def test_one_send_many_is_spread_and_each_share_is_in_order(world, autojump_clock):
    alpha, beta, gamma = await mesh(world, ATTACHED, own=ATTACHED)
    jobs = [str(number) for number in range(90)]
    sent = await do(alpha, "send.many", to="any:coder", bodies=jobs)
    for node, agent in (alpha, "own"), (beta, "dev"), (gamma, "dev"):
        got = await node.recv(agent)
        told = zip(sent["ids"], jobs, sent["to"], strict=True)
        assert len(got) == 30
        assert [(m["id"], m["body"], m["to"]) for m in got] == [
            each for each in told if each[2] == f"{agent}@{node.name}"
        ]


async def test_an_agent_that_has_read_its_share_is_given_more(world, autojump_clock):
    alpha, _, gamma = await mesh(world, ATTACHED)
    await chosen(alpha, 10)
    await elapse(2 * INTERVAL)
    await gamma.recv("dev")
    assert await chosen(alpha, 5) == ["dev@gamma"] * 5


@pytest.mark.slow
@pytest.mark.parametrize("how", ["stopped", "failed", "offline", "paused", "refused"])
async def test_an_agent_that_cannot_act_is_passed_over_for_a_busy_one(world, autojump_clock, how):
    alpha, beta, gamma = await mesh(world)
    await gamma.send("dev")
    if how == "stopped":
        await do(beta, "agents.stop", name="dev")
    elif how == "failed":
        await beta.send("dev")
        await current(beta).fail()
    elif how == "offline":
        await beta.crash()
    elif how == "paused":
        await do(beta, "project.stop", name="default")
    else:
        await do(alpha, "peers.set", name="beta", standing="refuse")
    await elapse(2 * INTERVAL)
    assert await chosen(alpha, 3) == ["dev@gamma"] * 3


async def test_with_nobody_ready_it_waits_for_an_offline_agent(world, autojump_clock):
    alpha, beta, gamma = await mesh(world)
    await do(beta, "agents.stop", name="dev")
    await gamma.crash(), await alpha.restart(), await elapse(5)
    sent = await alpha.send("any:coder", "job")
    assert (sent["to"], sent["state"]) == ("dev@gamma", "queued")
    await gamma.start(), await elapse(5)
    assert current(gamma).bodies == ["job"]


async def test_the_sender_is_chosen_only_if_nobody_else_has_the_role(world, autojump_clock):
    alpha, *_ = await mesh(world, own=ATTACHED)
    assert "own@alpha" not in await chosen(alpha, 6, caller="own")
    assert await chosen(alpha, to="any:coder@alpha", caller="own") == ["own@alpha"]


async def test_a_node_or_a_project_narrows_the_choice(world, autojump_clock):
    alpha, beta, _ = await mesh(world)
    await add_project(beta, agents={"dev": CODER})
    assert await chosen(alpha, 2, " ANY:Coder@gamma") == ["dev@gamma"] * 2
    assert await chosen(alpha, 2, "any:coder@beta") == ["dev@beta"] * 2  # Shop has not started.
    assert await chosen(alpha, 2, "shop/any:coder") == ["shop/dev@beta"] * 2


async def test_a_repeated_key_gives_the_first_choice(world, autojump_clock):
    alpha, _, gamma = await mesh(world)
    assert await chosen(alpha, 3, key="k") == ["dev@beta"] * 3
    assert gamma.runs == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("to", "advice"),
    [
        ("any:codre", "No agent has the role 'codre'. Did you mean 'coder'"),
        ("any:zzz", "`meshpost agents` lists the roles"),
        ("any:coder@alpha", "dev@beta has it: try any:coder"),
        ("any:coder@btea", "Did you mean 'beta'"),
    ],
)
async def test_a_role_that_nobody_has_is_an_error(world, autojump_clock, to, advice):
    alpha, *_ = await mesh(world)
    body = {"body": "x"}
    for op, args in ("send", body), ("send.many", {"bodies": ["x"]}), ("at", body | {"when": "1m"}):
        with pytest.raises(NotFound, match=advice):
            await alpha.call(op, to=to, **args)
    assert await alpha.items("outbox") == []


async def test_ask_and_task_go_by_role(world, autojump_clock):
    alpha, _, gamma = await mesh(world, CODER | {"reply": "stdout"})
    assert (await do(alpha, "task", to="any:coder", body="Build."))["to"] == "dev@beta"
    assert [each["worker"] for each in await alpha.items("tasks")] == ["dev@beta"]
    question = {"to": "any:coder", "body": "Ready?", "key": "k"}
    await do(alpha, "ask", **question)
    await current(gamma).complete("Yes.")
    assert (await alpha.call("ask", **question))["reply"]["body"] == "Yes."


@pytest.mark.slow
async def test_a_timer_chooses_at_each_beat_and_bounces_when_it_cannot(world, autojump_clock):
    alpha, beta, gamma = await mesh(world, ATTACHED)
    await alpha.call("every", schedule="1m", to="any:coder", body="tick")
    for node in beta, gamma:
        await elapse(61)
        assert bodies(await node.recv("dev")) == ["tick"]
        await do(node, "agents.remove", name="dev")
    await elapse(300)
    [bounce] = await alpha.recv()
    assert "No agent has the role 'coder'" in bounce["body"]


async def test_a_sentinel_notifies_whoever_is_idle_when_it_ends(world, autojump_clock):
    alpha, beta, gamma = await mesh(world, pm={})
    await do(alpha, "agents.set", name="pm", status="busy")
    await do(alpha, "watch", kind="idle", params={"address": "pm"}, notify="any:coder")
    await beta.send("dev")
    await do(alpha, "agents.set", name="pm", status="idle")
    await elapse(1)
    assert current(gamma).signals[0]["payload"]["kind"] == "sentinel.matched"


async def test_a_monitor_writes_to_a_role(world, autojump_clock):
    alpha, beta, _ = await mesh(world)
    rule = {"id": "q", "agent": "pm", "recipient": "any:coder", "initialDelayMs": 1000}
    monitor = {"quietAgentMonitor": {"enabled": True, "rules": [rule]}}
    await alpha.reload(config("pm", scheduler=monitor))
    await elapse(2)
    assert current(beta).signals[0]["payload"]["from"] == "monitor@alpha"


@pytest.mark.slow
async def test_mail_causes_no_presence_update_for_each_message(world, autojump_clock, monkeypatch):
    alpha, beta, _ = await mesh(world, ATTACHED)
    heard, hear = [], alpha.node.presence.hear
    monkeypatch.setattr(alpha.node.presence, "hear", lambda *news: heard.append(hear(*news)))
    for _ in range(50):
        await beta.send("dev")
    await elapse(600)
    assert 1 <= len(heard) <= 2
