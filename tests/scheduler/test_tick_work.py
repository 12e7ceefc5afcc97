"""The tick's work goes with what has changed, and it misses nothing by that."""

from contextlib import contextmanager

from scheduler.waking import tick
from tests.node.bad_disk import fail_commits
from tests.scheduler.team import NO_NUDGE, RUNS, add_project, bodies, config, current, do, wake
from tests.simulation.world import elapse

ONE_SLOT = {"activations": 1}


def monitor(agent):
    rule = {"agent": agent, "recipient": "user", "initialDelayMs": 2_000, "message": "{{project}}"}
    return NO_NUDGE | {"quietAgentMonitor": {"enabled": True, "rules": [rule]}}


async def start_project(node, name, **keys):
    await add_project(node, name, **keys)
    await do(node, "project.start", name=name)


@contextmanager
def statements(node):
    node.db.set_trace_callback((made := []).append)
    yield made
    node.db.set_trace_callback(None)


async def test_a_freed_slot_costs_the_same_however_many_wait(world, autojump_clock):
    costs = []
    for count in (4, 30):
        team = config(agents={"dev": RUNS | {"count": count}}, limits=ONE_SLOT)
        node = await world.add(f"node-{count}", team)
        await node.send("#project")
        with statements(node) as made:
            await node.running()[0].complete()
        costs.append(len(made))
        assert len(node.runs) == 2
    assert costs[0] == costs[1]


async def test_a_wake_visits_only_its_own_project(world, autojump_clock, monkeypatch):
    node = await world.add("alpha", config("dev"))
    await start_project(node, "shop", agents={"pm": {}}, scheduler=monitor("pm"))
    visited, visit = set(), tick._visit
    monkeypatch.setattr(tick, "_visit", lambda *args: visited.add(args[2].name) or visit(*args))
    await (await wake(node)).complete()
    assert visited == {"default"}
    await elapse(3)
    assert await bodies(node) == ["shop"]


async def test_a_monitor_follows_an_agent_of_another_project(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    run = await wake(node)
    await start_project(node, "shop", agents={"pm": {}}, scheduler=monitor("default/dev"))
    await run.complete()
    await elapse(3)
    assert await bodies(node) == ["shop"]


async def test_a_visit_that_was_rolled_back_is_made_again(world, autojump_clock):
    node = await world.add("alpha", config("dev", scheduler=monitor("dev")))
    with fail_commits(node.node.store, "SQLITE_FULL"):
        await elapse(2.5)
    await elapse(2)
    assert await bodies(node) == ["default"]


async def test_all_quiet_follows_reading_that_changes_no_status(world, autojump_clock):
    node = await world.add("alpha", config())
    nudging = {"allQuietNudge": {"enabled": True}}
    await add_project(node, agents={"pm": RUNS, "desk": {}}, scheduler=nudging)
    await node.send("shop/desk")
    await do(node, "project.start", name="shop")
    assert node.runs == []
    await node.recv("shop/desk")
    assert current(node, "shop/pm").signals[0]["kind"] == "scheduler.all_quiet_nudge"


async def test_a_place_follows_urgent_mail_as_it_comes_and_goes(world, autojump_clock):
    node = await world.add("alpha", config("dev", "a", "b", "c", limits=ONE_SLOT))
    await wake(node)
    for agent, priority in (("a", "P3"), ("b", "P3"), ("c", "P3"), ("b", "P1"), ("c", "P1")):
        await node.send(agent, priority=priority)
    assert [each["priority"] for each in await node.recv("b", limit=1)] == ["P1"]
    for _ in range(3):
        await node.running()[0].complete()
    assert [run.agent for run in node.runs] == ["dev", "c", "a", "b"]
