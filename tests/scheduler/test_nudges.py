import pytest
import trio

from tests.scheduler.team import NO_NUDGE, RUNS, add_project, config, current, do, wake, why
from tests.simulation.world import elapse


async def pauses(node, end, within):
    """The seconds before each activation that follows, when all end in the same way."""
    found = []
    while node.running() and len(found) < 5:
        await getattr(current(node), end)()
        ended = trio.current_time()
        while not node.running() and trio.current_time() - ended < within:
            await elapse(10)
        found += [round(run.started_at - ended) for run in node.running()]
    return found


CUSTOM = {"initialDelayMs": 1000, "backoffFactor": 3, "maxDelayMs": 20_000}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("end", "scheduler", "expected"),
    [
        ("complete", {}, [30, 60, 120]),
        ("complete", {"noEffectNudge": {"maxConsecutive": 0}}, [30, 60, 120, 240, 300]),
        ("complete", {"noEffectNudge": CUSTOM | {"maxConsecutive": 4}}, [1, 3, 9, 20]),
        ("complete", NO_NUDGE, []),
        ("fail", {}, []),
        ("fail", {"failedNudge": {"enabled": True}}, [60, 120, 240]),
        ("fail", {"failedNudge": {"enabled": True, "maxConsecutive": 0}}, [60, 120, 240, 480, 900]),
        ("fail", {"failedNudge": CUSTOM | {"enabled": True, "maxConsecutive": 4}}, [1, 3, 9, 20]),
    ],
)
async def test_nudges_back_off_up_to_their_caps(world, autojump_clock, end, scheduler, expected):
    node = await world.add("alpha", config("dev", scheduler=scheduler))
    await wake(node)
    assert await pauses(node, end, within=1000) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "args", "useful"),
    [
        ("send", {"to": "pm", "body": "x"}, 1),
        ("send", {"to": "user", "body": "x"}, 1),
        ("send", {"to": "user@beta", "body": "x"}, 1),
        ("signal", {"kind": "built", "to": "pm"}, 1),
        ("signal", {"kind": "built", "useful": True}, 1),
        ("wait", {}, 1),
        ("submit", {"report": "x"}, 1),
        ("signal", {"kind": "built"}, 0),
        ("boundary", {}, 0),
    ],
)
async def test_only_a_useful_effect_spares_the_nudge(world, autojump_clock, op, args, useful):
    node = await world.add("alpha", config("dev", agents={"pm": {}}, scheduler={}))
    await world.pair(node, await world.add("beta"))
    run = await wake(node)
    await run.call(op, **args)
    await run.complete()
    assert (await node.items("activations"))[0]["usefulEffects"] == useful
    await elapse(31)
    assert len(node.running()) == 1 - useful


async def test_a_nudge_is_a_p2_signal_that_is_announced_and_is_no_effect(world, autojump_clock):
    node = await world.add("alpha", config("dev", scheduler={}))
    await (await wake(node)).complete()
    assert await why(node) == "nothing pending; next nudge at 2027-01-15T08:00:30.000Z, in 30s"
    await elapse(31)
    [nudge] = current(node).signals
    assert (nudge["kind"], nudge["priority"]) == ("scheduler.no_effect_nudge", "P2")
    assert not nudge["usefulEffect"]


async def test_a_failed_nudge_takes_its_priority_and_template_and_brings_the_mail_back(
    world, autojump_clock
):
    message = "{{agent}} {{attempt}} {{failedMs}} {{error}}"
    nudge = {"enabled": True, "priority": "P1", "message": message}
    node = await world.add("alpha", config("dev", scheduler={"failedNudge": nudge}))
    await (await wake(node)).fail("{{now}}")
    await elapse(61)
    first, second = current(node).signals
    assert (first["priority"], first["payload"]["message"]) == ("P1", "dev 1 60000 {{now}}")
    assert second["payload"]["body"] == "work"


async def test_new_mail_calls_a_nudge_off_and_starts_the_count_again(world, autojump_clock):
    node = await world.add("alpha", config("dev", scheduler={}))
    await (await wake(node)).complete()
    await elapse(31)
    await current(node).complete()
    await wake(node)
    assert await pauses(node, "complete", within=400) == [30, 60, 120]


@pytest.mark.parametrize("upset", ["restart", "sleep", "pause"])
async def test_a_nudge_comes_once_whatever_happens_meanwhile(world, autojump_clock, upset):
    node = await world.add("alpha", config("dev", scheduler={}))
    await (await wake(node)).complete()
    if upset == "sleep":
        node.clock_offset += 3600
    elif upset == "restart":
        await elapse(28)
        await node.restart()
    else:
        await do(node, "project.stop", name="default")
        await elapse(60)
        await do(node, "project.start", name="default")
    await elapse(3)
    assert [each["kind"] for each in current(node).signals] == ["scheduler.no_effect_nudge"]


async def test_all_quiet_nudges_pm_and_then_cools_down_even_across_a_restart(world, autojump_clock):
    scheduler = NO_NUDGE | {"allQuietNudge": {"enabled": True}}
    node = await world.add("alpha", config("pm", "dev", scheduler=scheduler))
    [nudge] = current(node, "pm").signals
    assert (nudge["kind"], nudge["priority"]) == ("scheduler.all_quiet_nudge", "P2")
    await current(node, "pm").complete()
    await node.restart()
    await elapse(299)
    assert node.running() == []
    await elapse(2)
    assert len(node.running("pm")) == 1


@pytest.mark.parametrize("project", ["default", "shop"])
async def test_all_quiet_waits_for_work_failures_and_unread_mail(world, autojump_clock, project):
    nudge = {"enabled": True, "targetAgent": "lead", "cooldownMs": 1000, "message": "{{project}}!"}
    keys = {
        "agents": {"lead": RUNS, "dev": RUNS, "qa": {}},
        "scheduler": NO_NUDGE | {"allQuietNudge": nudge | {"priority": "P3"}},
    }
    node, prefix = await world.add("alpha", keys if project == "default" else {}), ""
    if project == "shop":
        await add_project(node, **keys)
        await do(node, "project.start", name="shop")
        prefix = "shop/"
    await node.send("user", "The operator's unread mail holds nothing up.")
    dev = await wake(node, f"{prefix}dev")
    await current(node, f"{prefix}lead").complete()
    await elapse(5)
    await dev.fail()
    await elapse(5)
    await node.send(f"{prefix}qa")
    await (await wake(node, f"{prefix}dev")).complete()
    await elapse(5)
    assert len(await node.items("activations", agent=f"{prefix}lead")) == 1
    await node.recv(f"{prefix}qa")
    [signal] = current(node, f"{prefix}lead").signals
    assert (signal["priority"], signal["payload"]["message"]) == ("P3", f"{project}!")
