from datetime import datetime

import pytest

from meshpost.units import DAY
from tests.simulation.world import elapse, peer_of, settle

WORKER = {"agents": {"worker": {"command": ["work"]}}}


@pytest.fixture
async def watching(world):
    alpha, beta = await world.add("alpha"), await world.add("beta", WORKER, start=False)
    beta.clock_offset = DAY
    await world.pair(alpha, await beta.start())
    return alpha, beta


def age(node, shown):
    return node.now() - datetime.fromisoformat(shown).timestamp()


async def seen_on(node, name):
    addresses = [each["address"] for each in await node.items("agents")]
    return [each for each in addresses if each.endswith(f"@{name}")]


async def test_an_agent_shows_as_busy_while_it_runs_by_the_watcher_s_clock(
    watching, autojump_clock
):
    alpha, beta = watching
    assert (await alpha.agent("worker@beta"))["status"] == "idle"
    await alpha.send("worker@beta")
    await elapse(60)
    busy = await alpha.agent("worker@beta")
    assert busy["status"] == "busy"
    assert age(alpha, busy["since"]) == pytest.approx(60, abs=3)
    await beta.running()[0].complete()
    assert (await alpha.agent("worker@beta"))["status"] == "idle"


async def test_a_lost_peer_s_agents_are_offline_with_the_time_last_seen(watching, autojump_clock):
    alpha, beta = watching
    await elapse(100)
    await beta.crash()
    await elapse(200)
    await alpha.restart()
    agent = await alpha.agent("worker@beta")
    assert agent["status"] == "offline"
    assert 200 <= age(alpha, agent["lastSeen"]) <= 206
    await beta.start()
    assert (await alpha.agent("worker@beta"))["status"] == "idle"


@pytest.mark.slow
async def test_last_seen_is_recent_after_the_watcher_itself_is_killed(
    world, watching, autojump_clock
):
    alpha, beta = watching
    await elapse(1000)
    await alpha.crash()
    await beta.crash()
    await alpha.start()
    assert age(alpha, (await peer_of(alpha, beta))["lastSeen"]) <= 306


async def test_a_refused_peer_sees_no_agents_until_that_changes(watching, autojump_clock):
    alpha, beta = watching
    await beta.call("peers.set", name="alpha", standing="refuse")
    await beta.call("agents.add", name="newcomer")
    await settle()
    assert await seen_on(alpha, "beta") == []
    await beta.restart()
    assert await seen_on(alpha, "beta") == []
    await beta.call("peers.set", name="alpha", standing="hold")
    await settle()
    assert {"worker@beta", "newcomer@beta"} <= set(await seen_on(alpha, "beta"))


async def test_a_removed_agent_and_a_removed_peer_leave_the_list(watching, autojump_clock):
    alpha, beta = watching
    await beta.call("agents.add", name="guest")
    await settle()
    assert "guest@beta" in await seen_on(alpha, "beta")
    await beta.call("agents.remove", name="guest")
    await settle()
    assert "guest@beta" not in await seen_on(alpha, "beta")
    await alpha.call("peers.remove", name="beta")
    await elapse(5)
    assert await seen_on(alpha, "beta") == []
    assert not (await peer_of(beta, alpha))["online"]
