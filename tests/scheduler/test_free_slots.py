"""No idle agent has mail waiting while a slot is free."""

from tests.scheduler.team import RUNS, config, current, do, status, wake
from tests.simulation.world import elapse

BODY = RUNS | {"input": "body"}


async def test_signals_from_before_input_body_do_not_hold_up_mail(world, autojump_clock):
    node = await world.add("alpha", config("w"))
    await do(node, "agents.stop", name="w")
    for priority in ("P0", "P3", "P3"):
        await do(node, "signal", kind="x", to="w", priority=priority)
    await node.send("w", "work")
    await do(node, "signal", kind="y", to="w")
    await node.send("w", "more")
    await node.reload(config(agents={"w": BODY}))
    await do(node, "agents.start", name="w")
    await current(node, "w").complete()
    assert [run.stdin for run in node.runs] == ["work", "more"]
    closed = [each for each in await node.items("events") if each["event"] == "signal.closed"]
    assert [each["detail"]["kind"] for each in closed] == ["x", "x", "x", "y"]


async def test_an_agent_with_nothing_that_it_can_take_uses_up_no_slot(world, autojump_clock):
    one = {"activations": 1}
    node = await world.add("alpha", config("dev", "w", "qa", limits=one))
    run = await wake(node)
    await do(node, "signal", kind="x", to="w")
    await node.send("qa")
    await node.reload(config("dev", "qa", agents={"w": BODY}, limits=one))
    await run.complete()
    assert [each.agent for each in node.running()] == ["qa"]


async def test_what_failed_is_not_left_behind_by_an_agent_that_shows_as_idle(world, autojump_clock):
    node = await world.add("alpha", config("dev", scheduler={"maxSignalsPerActivation": 1}))
    node.slow_to_die = 3
    await (await wake(node, body="failed")).fail()
    await wake(node, body="urgent", priority="P1")
    await node.send("dev", "stop", "P0")
    session = await node.connect("dev")
    [taken] = (await session.call("receive", priority="P0"))["messages"]
    await session.call("ack", ids=[taken["id"]])
    await elapse(4)
    assert (current(node).bodies, await status(node)) == (["failed"], "busy")
