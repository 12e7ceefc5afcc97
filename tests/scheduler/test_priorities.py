import pytest
import trio

from meshpost.errors import Refused
from tests.scheduler.team import NO_NUDGE, RUNS, config, current, do, states, wake, why
from tests.simulation.world import elapse


async def test_a_p0_ends_the_runner_and_only_then_starts_one_with_p0_and_p1(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    node.slow_to_die = 3
    old = await wake(node)
    for priority in ("P3", "P2", "P1", "P0"):
        await node.send("dev", priority, priority)
    await elapse(2)
    assert node.runs == [old]
    assert await old.call("boundary") == []
    await elapse(2)
    new = current(node)
    assert new.bodies == ["P0", "P1"]
    assert [each["payload"]["body"] for each in new.input["interrupted"]] == ["work"]
    assert "# What was interrupted" in new.stdin
    await new.complete()
    assert (current(node).bodies, current(node).input["interrupted"]) == (["P2", "P3"], [])
    assert await states(node) == ["cancelled", "completed", "running"]


async def test_a_runner_that_a_p0_cancelled_cannot_submit_its_way_past_it(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    node.slow_to_die = 3
    old = await wake(node)
    await node.send("dev", "stop", "P0")
    with pytest.raises(Refused, match="cancelled"):
        await old.call("submit", report="Done anyway.")
    await elapse(4)
    assert current(node).bodies == ["stop"]


async def test_a_boundary_hands_over_p1_once_and_nothing_less_urgent(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    run = await wake(node)
    for priority in ("P3", "P2", "P1"):
        await node.send("dev", priority, priority)
    assert [each["payload"]["body"] for each in await run.call("boundary")] == ["P1"]
    assert await run.call("boundary") == []
    await node.send("dev", "missed", "P1")
    await run.complete()
    assert current(node).bodies == ["missed", "P2", "P3"]


async def test_a_boundary_hands_over_nothing_once_the_project_is_submitted(world, autojump_clock):
    node = await world.add("alpha", config("dev", agents={"pm": {}}))
    run = await wake(node)
    await do(node, "submit", caller="pm", report="Done.")
    await node.send("dev", "soon", "P1")
    assert await run.call("boundary") == []


@pytest.mark.slow
async def test_a_boundary_in_the_same_commit_does_not_swallow_a_p0(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    node.slow_to_die = 0.5
    for _ in range(10):  # Trio picks the order.
        run = await wake(node)
        operator, agent = await node.connect(), await node.connect(token=run.launch.token)
        async with trio.open_nursery() as both:
            both.start_soon(lambda s=operator: s.call("send", to="dev", body="x", priority="P0"))
            both.start_soon(agent.call, "boundary")
        await elapse(1)
        assert not run.alive
        await current(node).complete()


async def test_an_attached_agent_gets_a_p0_first(world, autojump_clock):
    node = await world.add("alpha", config(agents={"pm": {}}))
    await do(node, "agents.set", name="pm", status="busy")
    for priority in ("P3", "P1", "P0"):
        await node.send("pm", priority, priority)
    assert [each["body"] for each in await node.recv("pm")] == ["P0", "P1", "P3"]


@pytest.mark.parametrize(("keys", "size"), [({}, 20), ({"maxSignalsPerActivation": 50}, 50)])
async def test_200_messages_make_a_few_activations(world, autojump_clock, keys, size):
    node = await world.add("alpha", config("dev", scheduler=NO_NUDGE | keys))
    sent = [str(n) for n in range(200)]
    await do(node, "send.many", to="dev", bodies=sent)
    while node.running():
        await current(node).complete()
    assert [run.bodies for run in node.runs] == [sent[n : n + size] for n in range(0, 200, size)]


async def test_a_p0_left_over_at_the_start_does_not_interrupt(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    await do(node, "send.many", to="dev", bodies=["stop"] * 21, priority="P0")
    await node.send("dev", "routine")
    await current(node).complete()
    assert await states(node) == ["completed", "running"]
    assert current(node).bodies == ["stop", "routine"]


async def test_the_most_urgent_takes_a_free_slot(world, autojump_clock):
    node = await world.add("alpha", config("dev", "a", "b", "c", limits={"activations": 1}))
    await wake(node)
    for agent, priority in (("a", "P3"), ("b", "P1"), ("c", "P3")):
        await node.send(agent, priority=priority)
    assert await why(node, "b") == "waiting for a slot; all 1 are in use"
    while running := node.running():
        [run] = running
        await run.complete()
    assert [run.agent for run in node.runs] == ["dev", "b", "a", "c"]


@pytest.mark.slow
async def test_endless_urgent_mail_starves_nobody(world, autojump_clock):
    node = await world.add("alpha", config("a", "b", "low", limits={"activations": 1}))
    await wake(node, "a")
    await node.send("low")
    while (run := node.runs[-1]).agent != "low":
        assert len(node.runs) < 20
        await node.send("a", priority="P1")
        await node.send("b", priority="P1")
        await run.complete()
    assert len(node.runs) > 10


async def test_an_interrupted_agent_keeps_its_slot(world, autojump_clock):
    node = await world.add("alpha", config("dev", "other", limits={"activations": 1}))
    await wake(node)
    await node.send("other", priority="P0")
    await node.send("dev", priority="P0")
    await elapse(1)
    assert [run.agent for run in node.runs] == ["dev", "dev"]


async def test_changing_the_cap_takes_effect_at_once_and_ends_nothing(world, autojump_clock):
    team = {"w": RUNS | {"count": 4}}
    node = await world.add("alpha", config(agents=team, limits={"activations": 1}))
    await node.send("#project")
    await node.reload(config(agents=team, limits={"activations": 3}))
    assert len(node.running()) == 3
    await node.reload(config(agents=team, limits={"activations": 1}))
    await node.running()[0].complete()
    assert len(node.running()) == 2
