import pytest

from meshpost.errors import BadInput, NotFound, Refused
from tests.node.linked import bodies, linked
from tests.scheduler.team import RUNS, config, current, do, wake
from tests.simulation.world import elapse


async def every(node, schedule="10s", to="user", **args):
    return await do(node, "every", schedule=schedule, to=to, body="beat", **args)


async def heard(node, seconds, agent=None):
    await elapse(seconds)
    return await node.recv(agent)


async def test_a_beat_is_mail_from_its_owner_until_it_is_cancelled(world, autojump_clock):
    node = await world.add("alpha")
    timer = await every(node, caller="pm", priority="P1")
    assert await heard(node, 9) == []
    [first], [second] = await heard(node, 2), await heard(node, 10)
    assert (first["kind"], first["from"], first["priority"]) == ("timer", "pm@alpha", "P1")
    assert (second["data"]["timer"], second["data"]["beat"]) == (timer["id"], 2)
    await do(node, "timers.cancel", id=timer["id"][-6:].lower(), caller="pm")
    assert await heard(node, 30) == []


async def test_a_reminder_fires_once_and_is_gone(world, autojump_clock):
    node = await world.add("alpha")
    await do(node, "at", when="20s", body="tea")
    await node.restart()
    assert await heard(node, 19) == []
    assert bodies(await heard(node, 2)) == ["tea"]
    await node.restart()
    assert (await heard(node, 30), await node.items("timers")) == ([], [])


@pytest.mark.parametrize("down", [False, True])
async def test_an_hours_sleep_fires_each_timer_once(world, autojump_clock, down):
    node = await world.add("alpha")
    await every(node, "1m")
    await every(node, "*/5 * * * *", zone="UTC")
    await do(node, "at", when="10m", body="tea")
    node.clock_offset += 3610
    if down:
        await node.restart()
    assert sorted(bodies(await heard(node, 3))) == ["beat", "beat", "tea"]
    assert await heard(node, 40) == []
    assert bodies(await heard(node, 10)) == ["beat"]


@pytest.mark.parametrize("down", [False, True])
async def test_a_clock_set_back_repeats_no_time_and_silences_no_heartbeat(
    world, autojump_clock, down
):
    node = await world.add("alpha")
    await every(node, "* * * * *", zone="UTC")
    assert len(await heard(node, 61)) == 1
    heartbeat = await every(node, "1m")
    node.clock_offset -= 3600
    if down:
        await node.restart()
    for _ in range(2):
        assert [each["data"]["timer"] for each in await heard(node, 75)] == [heartbeat["id"]]


@pytest.mark.slow
async def test_no_second_beat_comes_while_one_is_unread(world, autojump_clock):
    alpha, beta = await linked(world)
    await every(alpha)
    await every(alpha, to="worker@beta")
    for node, agent in [(alpha, None), (beta, "worker")] * 2:
        assert len(await heard(node, 45, agent)) == 1
    world.partition(alpha, beta)
    await elapse(45)
    assert len(await alpha.items("outbox")) == 1


async def test_held_beats_do_not_pile_up_and_a_denial_ends_them(world, autojump_clock):
    alpha, beta = await linked(world, accept=False)
    await every(alpha, to="worker@beta")
    await elapse(45)
    [held] = await beta.items("held")
    await do(beta, "deny", ids=[held["id"]])
    [bounce] = await heard(alpha, 45)
    assert "is cancelled" in bounce["body"]
    assert await beta.items("held") == []


@pytest.mark.slow
@pytest.mark.parametrize("to", ["worker", "worker@beta"])
async def test_a_recipient_that_has_gone_ends_the_timer_with_one_bounce(world, autojump_clock, to):
    alpha, beta = await linked(world)
    await do(alpha, "agents.add", name="worker")
    timer = await every(alpha, to=to)
    for node in (alpha, beta):
        await do(node, "agents.remove", name="worker")
    [bounce] = await heard(alpha, 60)
    assert f"The timer {timer['id']} is cancelled" in bounce["body"]
    assert await alpha.items("timers") == []


@pytest.mark.slow
async def test_beats_that_keep_failing_bounce_once_and_go_on(world, autojump_clock):
    alpha, beta = await linked(world, {"limits": {"lifetime": "5s"}})
    await every(alpha, to="worker@beta")
    for _ in range(2):
        world.partition(alpha, beta)
        [bounce] = await heard(alpha, 45)
        assert "goes on" in bounce["body"]
        world.heal()
        assert len(await heard(beta, 90, "worker")) == 1
    await do(alpha, "peers.remove", name="beta")
    assert len(await heard(alpha, 60)) == 1


async def test_an_agent_has_only_its_own_timers_and_they_go_with_it(world, autojump_clock):
    node = await world.add("alpha")
    timer = await every(node, caller="pm")
    assert await node.items("timers", caller="dev") == []
    with pytest.raises(NotFound):
        await node.call("timers.cancel", id=timer["id"], caller="dev")
    await do(node, "agents.remove", name="pm")
    assert (await heard(node, 30), await node.items("timers")) == ([], [])


async def test_a_timer_is_a_useful_effect_for_those_who_may_set_one(world, autojump_clock):
    barred = {"qa": RUNS | {"tools": ["messages.*"]}}
    node = await world.add("alpha", config("dev", scheduler={}, agents=barred))
    run = await wake(node)
    await run.call("at", when="100s", body="look again")
    await run.complete()
    await elapse(101)
    assert (len(node.runs), current(node).bodies) == (2, ["look again"])
    with pytest.raises(Refused, match=r"timers\.set"):
        await every(node, caller="qa")


async def test_a_timer_that_cannot_work_is_refused_when_it_is_set(world, autojump_clock):
    node = await world.add("alpha", {"limits": {"timers": 1, "body": "1k"}})
    for to in ("nobody", "worker@nowhere", "#nothing"):
        with pytest.raises(NotFound):
            await every(node, to=to)
    with pytest.raises(BadInput, match="the limit is 1 KiB"):
        await node.call("at", when="1m", body="x" * 2000)
    await every(node)
    with pytest.raises(Refused, match="Cancel some first"):
        await every(node)
