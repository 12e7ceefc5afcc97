"""A clock that is wrong for a while silences no timer, and ends no wait early."""

from collections import Counter
from datetime import datetime

import pytest

from envelope.ports import NEVER
from meshpost.units import DAY, HOUR
from scheduler.timers.firing import TimerLoop
from scheduler.timers.steady_clock import DOUBT
from tests.node.linked import linked
from tests.scheduler.team import do
from tests.simulation.world import elapse

pytestmark = pytest.mark.slow


async def heard(node, seconds):
    await elapse(seconds)
    return sorted(
        each["body"] if each["kind"] == "timer" else each["kind"] for each in await node.recv()
    )


async def jump(node, step, lasting):
    node.clock_offset += step
    during = await heard(node, lasting)
    node.clock_offset -= step
    return during


def watch(node, path, lifetime):
    return do(node, "watch", kind="file", params={"path": str(path)}, **{"for": lifetime})


@pytest.mark.parametrize("step", [30 * DAY, 2 * HOUR])
@pytest.mark.parametrize("lasting", [3, 12, 2 * DOUBT])
async def test_timers_that_repeat_go_on_after_a_jump(world, autojump_clock, step, lasting):
    node = await world.add("alpha")
    await do(node, "every", schedule="* * * * *", zone="UTC", body="cron")
    await do(node, "every", schedule="1m", body="interval")
    await jump(node, step, lasting)
    for _ in range(2):
        assert await heard(node, 75) == ["cron", "interval"]


async def test_a_cron_timer_goes_on_if_the_clock_is_put_right_while_down(world, autojump_clock):
    node = await world.add("alpha")
    await do(node, "every", schedule="* * * * *", zone="UTC", body="cron")
    assert await jump(node, 30 * DAY, 2 * DOUBT) == ["cron"]
    await node.restart()
    assert await heard(node, 61) == ["cron"]


@pytest.mark.parametrize("step", [30 * DAY, -30 * DAY])
async def test_a_short_jump_brings_nothing_early(world, autojump_clock, tmp_path, step):
    node = await world.add("alpha")
    await do(node, "at", when="200s", body="tea")
    await do(node, "every", schedule="@yearly", zone="UTC", body="new year")
    await watch(node, tmp_path / "never", "200s")
    assert await jump(node, step, 12) == []
    assert await heard(node, 185) == []
    assert await heard(node, 5) == ["sentinel.exhausted", "tea"]


async def test_a_tasks_heartbeat_keeps_its_pace_through_a_jump(world, autojump_clock):
    node = await world.add("alpha")
    await do(node, "agents.add", name="worker")
    await do(node, "task", to="worker", body="Work.", heartbeat="10s", **{"for": "60d"})
    assert len(await jump(node, 30 * DAY, 12)) == 1
    assert len(await heard(node, 20)) == 1


async def test_what_was_set_during_the_jump_keeps_its_length(world, autojump_clock, tmp_path):
    node = await world.add("alpha")
    node.clock_offset += 30 * DAY
    await do(node, "at", when="100s", body="tea")
    await watch(node, tmp_path / "never", "100s")
    await elapse(5)
    node.clock_offset -= 30 * DAY
    assert await heard(node, 90) == []
    assert await heard(node, 30) == ["sentinel.exhausted", "tea"]
    [ended] = await node.items("watch.list", all=True)
    assert datetime.fromisoformat(ended["expiresAt"]).timestamp() < node.now()


async def test_a_step_that_lasts_is_believed(world, autojump_clock, tmp_path):
    node = await world.add("alpha")
    await do(node, "at", when="1d", body="tea")
    await watch(node, tmp_path / "never", "1d")
    node.clock_offset += 2 * DAY
    assert await heard(node, DOUBT + 5) == ["sentinel.exhausted", "tea"]


async def test_the_owner_of_a_paused_timer_is_told_once(world, autojump_clock):
    node = await world.add("alpha")
    timer = await do(
        node, "every", schedule="@yearly", zone="UTC", to="user", body="x", caller="pm"
    )
    await node.crash()
    node.db.execute("UPDATE timers SET zone = 'Mars/Olympus'")
    await node.start()
    await elapse(1)
    [word] = await node.recv("pm")
    assert (word["kind"], word["data"]["timer"]) == ("message", timer["id"])
    assert "lacks the time zone 'Mars/Olympus'" in word["body"]
    await node.restart()
    assert (await heard(node, 1), await node.recv("pm")) == ([], [])


@pytest.mark.parametrize(("lasting", "ended"), [(12, 0), (2 * DOUBT, 3)])
async def test_mail_and_tasks_expire_only_by_a_jump_that_lasts(
    world, autojump_clock, lasting, ended
):
    alpha, beta = await linked(
        world, {"policy": [{"to": "pm", "action": "hold"}], "agents": {"pm": {}}}
    )
    await alpha.call("task", to="worker@beta", body="open", **{"for": 600})
    await beta.crash()
    for to in ("pm", "user@beta"):
        await alpha.send(to, ttl=600)
    assert len(await jump(alpha, 30 * DAY, lasting)) == ended
    assert len(await heard(alpha, 610)) == 3 - ended


@pytest.mark.parametrize("delay", [0.1, 0.343, 0.7, 3.843])
async def test_the_timers_do_not_spin_on_a_wait_that_is_too_short_for_a_wall_time(
    world, autojump_clock, monkeypatch, delay
):
    passes, fire = Counter(), TimerLoop._fire

    def counted(loop, tx):
        passes[tx.now] += 1
        return fire(loop, tx) if passes[tx.now] < 50 else NEVER

    monkeypatch.setattr(TimerLoop, "_fire", counted)
    await elapse(delay)
    node = await world.add("alpha")
    await do(node, "every", schedule="7s", body="beat")
    await jump(node, 4 * HOUR + delay, 2 * DOUBT)
    assert max(passes.values()) < 10
