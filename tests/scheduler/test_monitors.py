import pytest

from meshpost.units import show_time
from node.daemon import assembly
from scheduler.config import template
from tests.scheduler.team import NO_NUDGE, bodies, config, current, do, wake
from tests.simulation.world import EPOCH, elapse

QUICK = {"initialDelayMs": 60_000, "repeatDelayMs": 20_000, "message": "{{attempt}}"}


def watching(kind="quiet", agent="dev", **rule):
    monitor = {"enabled": True, "rules": [{"agent": agent, **rule}]}
    return config("dev", agents={"pm": {}}, scheduler=NO_NUDGE | {f"{kind}AgentMonitor": monitor})


@pytest.mark.parametrize("kind", ["quiet", "failed"])
@pytest.mark.slow
async def test_by_default_pm_hears_after_30_minutes_and_then_every_15(world, autojump_clock, kind):
    node = await world.add("alpha", watching(kind))
    if kind == "failed":
        await (await wake(node)).fail()
    for seconds in (1799, 898):
        await elapse(seconds)
        assert await node.recv("pm") == []
        await elapse(2)
        [told] = await node.recv("pm")
        assert (told["kind"], told["from"], told["priority"]) == ("message", "monitor@alpha", "P2")
    assert [each["address"] for each in await node.items("agents")] == ["dev@alpha", "pm@alpha"]


async def test_every_template_name_is_filled_in(world, autojump_clock):
    message = "|".join(f"{{{{{name}}}}}" for name in template.NAMES)
    keys = QUICK | {"id": "r", "sender": "eye", "recipient": "user", "priority": "P1"}
    for kind in ("quiet", "failed"):
        node = await world.add(kind, watching(kind, **keys | {"message": message}))
        run, began = await wake(node), node.now()
        await (run.fail("boom") if kind == "failed" else run.complete())
        await elapse(61)
        [mail] = await node.recv()
        assert (mail["from"], mail["priority"]) == (f"eye@{kind}", "P1")
        told = dict(zip(template.NAMES, mail["body"].split("|"), strict=True))
        assert {name: value for name, value in told.items() if value} == {
            "project": "default",
            "agent": "dev",
            "recipient": "user",
            "sender": "eye",
            "ruleId": "r",
            "attempt": "1",
            "now": show_time(began + 60),
            "initialDelayMs": "60000",
            "repeatDelayMs": "20000",
            f"{kind}Ms": "60000",
            f"{kind}Minutes": "1",
            f"{kind}Since": show_time(began),
            "activationId": run.input["activation"],
            **({"error": "boom"} if kind == "failed" else {}),
        }


@pytest.mark.parametrize(("kind", "end"), [("quiet", "complete"), ("failed", "fail")])
@pytest.mark.slow
async def test_each_spell_is_counted_afresh_and_a_running_agent_is_left_alone(
    world, autojump_clock, kind, end
):
    node = await world.add("alpha", watching(kind, **QUICK))
    for _ in range(2):
        await wake(node)
        await elapse(100)
        while node.running("dev"):  # A batch that fails is tried again a signal at a time.
            await getattr(current(node), end)()
        await elapse(81)
        assert await bodies(node, "pm") == ["1", "2"]


async def test_a_disabled_rule_and_a_stopped_project_send_nothing(world, autojump_clock):
    off = await world.add("off", watching(**QUICK, enabled=False))
    paused = await world.add("paused", watching(**QUICK))
    await do(paused, "project.stop", name="default")
    await elapse(100)
    await do(paused, "project.start", name="default")
    await elapse(59)
    assert (await bodies(off, "pm"), await bodies(paused, "pm")) == ([], [])


async def test_a_restart_repeats_nothing_and_a_sleep_sends_one(world, autojump_clock):
    node = await world.add("alpha", watching(**QUICK))
    await elapse(61)
    await node.restart()
    assert await bodies(node, "pm") == ["1"]
    node.clock_offset += 3600
    await elapse(5)
    assert await bodies(node, "pm") == ["2"]
    sends = [e for e in (await node.call("events"))["items"] if e["event"] == "monitor.quiet"]
    assert [(each["subject"], each["detail"]["since"]) for each in sends] == [
        ("dev", show_time(EPOCH))
    ] * 2


@pytest.mark.parametrize("skew", [0, 200, -200])
@pytest.mark.parametrize(("kind", "end"), [("quiet", "complete"), ("failed", "fail")])
@pytest.mark.slow
async def test_a_monitor_watches_and_tells_across_nodes(world, autojump_clock, kind, end, skew):
    alpha = await world.add("alpha", watching(kind, "dev@beta", recipient="user@beta", **QUICK))
    beta = await world.add("beta", config("dev"), start=False)
    beta.clock_offset = skew
    await beta.start()
    await world.pair(alpha, beta)
    await getattr(await wake(beta), end)()
    await elapse(58)
    assert await bodies(beta) == []
    await elapse(4)
    await alpha.restart()
    await elapse(10)
    assert await bodies(beta) == ["1"]
    world.partition(alpha, beta)
    await elapse(100)
    assert await alpha.items("outbox") == []  # Of an offline agent nothing is known.


async def test_the_tick_keeps_its_order_and_rests_when_nothing_is_due(
    world, autojump_clock, monkeypatch
):
    def rule(agent):
        return {"enabled": True, "rules": [{"agent": agent, "recipient": "user", **QUICK}]}

    ticks, tick = [], assembly.tick
    monkeypatch.setattr(assembly, "tick", lambda *args: ticks.append(1) or tick(*args))
    scheduler = {
        "intervalMs": 10,
        "quietAgentMonitor": rule("qa"),
        "failedAgentMonitor": rule("dev"),
        "failedNudge": {"enabled": True},
    }
    node = await world.add("alpha", config("dev", "qa", scheduler=scheduler))
    await (await wake(node)).fail()
    start, ticks[:] = (await node.call("events"))["last"], []
    await elapse(59)
    assert ticks == []
    await elapse(2)
    events = [each["event"] for each in (await node.call("events", after=start))["items"]]
    assert [each for each in events if each.startswith(("scheduler", "monitor", "activation"))] == [
        *("scheduler.failed_nudge", "monitor.failed", "monitor.quiet", "activation.started")
    ]
    assert len(ticks) < 5
