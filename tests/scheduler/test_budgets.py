"""A spent budget starts nothing, says so once, loses no mail, and ends by itself."""

import json

import pytest

from meshpost.errors import BadInput
from meshpost.units import HOUR
from node.config.load import load_node
from scheduler.config.stored import read_project
from tests.scheduler.team import RUNS, add_project, bodies, config, current, do, wake, why
from tests.simulation.world import elapse
from tests.tasks.teams import DEV, NO_NUDGES, finish, give, state


def limited(**budget):
    return config("other", agents={"dev": RUNS | {"budget": {"per": "10m"} | budget}})


async def spend(node, agent="dev", tokens=100, usd=None):
    run = await wake(node, agent)
    await run.call("step", inputTokens=tokens, usd=usd)
    await run.complete()


async def test_mail_waits_until_the_period_frees_room_and_the_operator_hears_once(
    world, autojump_clock
):
    node = await world.add("alpha", limited(tokens=100))
    await spend(node, tokens=60)
    assert await bodies(node) == []
    await elapse(300)
    await spend(node, tokens=60)
    await node.send("dev", "later")
    await spend(node, "other")
    [told] = await bodies(node)
    assert "The budget of dev, 100 tokens per 10m, is spent: 120 tokens" in told
    [budget] = await node.call("budgets", spent=True)
    assert f"1 waiting; the budget of dev is spent until {budget['spentUntil']}" in await why(node)

    await node.restart()
    await elapse(290)
    assert not node.running()
    assert (await node.call("status"))["stuck"] == []
    await elapse(20)
    assert [each["payload"]["body"] for each in current(node).signals] == ["later"]
    assert await node.call("budgets", spent=True) == []

    await current(node).call("step", inputTokens=60)
    assert await node.call("budgets", spent=True)
    assert await bodies(node) == []  # It is the same spell.
    await current(node).complete()
    await elapse(601)
    await spend(node)
    assert len(await bodies(node)) == 1


async def test_a_reload_that_lowers_raises_or_removes_it_acts_at_once(world, autojump_clock):
    node = await world.add("alpha", limited(usd=5))
    await spend(node, usd=2.0)
    for looser in (limited(usd=3), config("dev")):
        await node.reload(limited(usd="$2"))
        await node.send("dev")
        assert not node.running()
        await node.reload(looser)
        await elapse(0.1)
        await current(node).complete()
    assert await node.call("budgets") == []


async def test_a_projects_agents_share_its_budget_and_one_that_runs_is_not_ended(
    world, autojump_clock
):
    node = await world.add("alpha", config("dev"))
    await add_project(node, agents={"a": RUNS, "b": RUNS}, budget={"usd": 1})
    await do(node, "project.start", name="shop")
    running = await wake(node, "shop/b")
    await spend(node, "shop/a", usd=1.0)
    assert node.running() == [running]
    await running.complete()
    await node.send("shop/b")
    assert not node.running()
    assert "the budget of the project shop is spent" in await why(node, "shop/b")
    [own] = (await node.call("attention"))["nodes"]
    assert [each["id"] for each in own["needs"] if each["kind"] == "budget"] == ["project shop"]
    await wake(node)


async def test_dollars_that_cannot_be_counted_are_told_of_once(world, autojump_clock):
    node = await world.add("alpha", config("dev", budget={"usd": 1}))
    await spend(node)
    await spend(node)
    [told] = await bodies(node)
    assert "cannot count the dollars of 100 tokens" in told and "add `tokens`" in told


async def test_a_task_is_told_as_stalled_and_goes_on_and_a_role_prefers_another(
    world, autojump_clock
):
    agents = {"dev-1": DEV | {"budget": {"tokens": 1, "per": 60}}, "dev-2": DEV}
    node = await world.add("alpha", {"agents": agents, "scheduler": NO_NUDGES})
    await spend(node, "dev-1")
    await node.recv()
    for _ in range(2):
        await node.send("any:dev")
        await current(node, "dev-2").complete()

    sent = await give(node, "dev-1")
    [notice] = await node.recv()
    assert notice["kind"] == "task.stalled" and "budget of dev-1 is spent until" in notice["body"]
    await elapse(60)
    assert await state(node, sent) == "open"
    await finish(current(node, "dev-1"))
    assert await state(node, sent) == "done"


async def test_what_a_fast_clock_stamped_holds_for_one_period_only(world, autojump_clock):
    node = await world.add("alpha", limited(tokens=100))
    node.clock_offset = 1000 * HOUR
    await elapse(5)
    await spend(node)
    node.clock_offset = 0
    await elapse(5)
    await node.send("dev")
    await elapse(610)
    assert node.running()


@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("budget: {per: 1d}", "It limits nothing"),
        ("budget:", "It has no value"),
        ("budget: 20", "key: value"),
        ("budget: {usd: 0}", "budget.usd"),
        ("budget: {usd: .nan}", "budget.usd"),
        ("budget: {tokens: 2m}", "whole number"),
        ("budget: {usd: 1, per: day}", "not a duration"),
        ("budget: {usd: 1, per: 365d}", "at most 92d"),
        ("agents: {me: {budget: {usd: 1}}}", "Nothing runs this agent"),
    ],
)
def test_a_bad_budget_is_refused_with_advice(tmp_path, written, advice):
    (path := tmp_path / "node.yaml").write_text(written)
    with pytest.raises(BadInput, match=advice):
        load_node(path)


def test_a_stored_budget_is_kept_and_one_that_cannot_be_read_runs_nobody():
    def read(budget):
        stored = {"name": "shop", "agents": {"a": {"command": ["x"]}}, "budget": budget}
        return read_project("shop", json.dumps(stored), {"a": "process"})

    newer = read({"usd": 2, "rollOver": True})
    assert (newer.spec.budget.usd, newer.unusable) == (2, {})
    assert "'budget' is refused" in read({"euros": 2}).unusable["a"]
