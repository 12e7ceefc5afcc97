"""Waiting for tasks: in a call, and with a sentinel."""

import pytest
import trio

from meshpost.errors import BadInput, NotFound
from tests.files.samples import contents
from tests.simulation.world import elapse
from tests.tasks.teams import DEV, NO_NUDGES, finish, give, team, working_on

LEAD = {"agents": {"lead": {"command": ["plan"]}}, "scheduler": NO_NUDGES}


async def watch(caller, *sent, **terms):
    ids = [each["id"][-10:] for each in sent]
    return await caller.call("watch", kind="tasks", params={"ids": ids}, **terms)


@pytest.mark.slow
async def test_twenty_results_cost_the_lead_one_turn_across_restarts(world, autojump_clock):
    alpha = await world.add("alpha", LEAD)
    beta = await world.add("beta", {"agents": {"dev-1": DEV, "dev-2": DEV}})
    await world.pair(alpha, beta)
    await alpha.send("lead", "Plan it.")
    await elapse(2)
    [lead] = alpha.running()
    bodies = [f"Chore {number}." for number in range(20)]
    ids = (await lead.call("task.many", to="any:dev", bodies=bodies, queue=True, quiet=True))["ids"]
    await lead.call("watch", kind="tasks", params={"ids": ids})
    await lead.complete()
    for number, body in enumerate(bodies):
        await elapse(200)  # Together, past a heartbeat and a sentinel's usual time.
        assert not alpha.running()
        if number in (5, 19):
            await alpha.restart()
            await elapse(60)
        await finish(working_on(body, beta), f"Report {number}.")
    [lead] = alpha.running()
    [notice] = [each["payload"] for each in lead.signals]
    assert notice["body"].startswith("Results of 20 tasks: 20 done.")
    assert all(f"\n\nReport {number}." in notice["body"] for number in range(20))
    assert [(each["id"], each["state"]) for each in notice["data"]["tasks"]] == [
        (each, "done") for each in ids
    ]
    await lead.complete()
    await elapse(3600)
    assert len([a for a in await alpha.items("activations") if a["agent"] == "lead"]) == 2


@pytest.mark.slow
async def test_the_notice_has_every_state_and_file_within_the_limit(
    world, autojump_clock, tmp_path
):
    alpha, beta = await team(world, beta=3)
    names = ("long", "short", "left")
    sent = [await give(alpha, f"dev-{n}@beta", b, quiet=True) for n, b in enumerate(names, 1)]
    sent.append(await give(alpha, "dev-1@beta", "behind", after=[sent[2]["id"]]))
    armed = await watch(alpha, *sent)
    (plot := tmp_path / "plot.txt").write_text("a curve")
    await finish(working_on("long", beta), "é" * 524_000)
    await finish(working_on("short", beta), "x" * 2_000, attach=[str(plot)])
    assert "2 of 4 to go" in (await alpha.items("watch.list"))[0]["lastSeen"]
    await working_on("left", beta).complete()
    await elapse(2)
    notice = (await alpha.call("watch.wait", id=armed["id"]))["notice"]
    assert [t["state"] for t in notice["data"]["tasks"]] == ["done", "done", "stalled", "waiting"]
    assert "x" * 2_000 in notice["body"]
    assert notice["body"].count("[cut at") == 1
    assert notice["body"].endswith("It comes after one that is blocked or stalled.")
    assert contents(notice) == {f"{sent[1]['id']}/plot.txt": b"a curve"}


async def test_a_sentinel_reaches_only_its_owners_tasks(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta")
    for stranger in (await alpha.connect("other"), beta.running()[0]):
        with pytest.raises(NotFound):
            await watch(stranger, sent)
        with pytest.raises(NotFound):
            await stranger.call("tasks.wait", ids=[sent["id"]])
    with pytest.raises(BadInput, match="ids"):
        await watch(alpha)


@pytest.mark.slow
async def test_a_wait_keeps_done_notices_from_others_but_not_trouble(world, autojump_clock):
    alpha, beta = await team(world, beta=3)
    sent = [await give(alpha, f"dev-{number}@beta", str(number)) for number in (1, 2, 3)]
    waiter, reader, ended = await alpha.connect("user"), await alpha.connect("user"), {}

    async def wait():
        while ended.get("waitingFor", True):
            seen = ended.get("waitingFor")
            ids = [each["id"] for each in sent]
            ended.update(await waiter.call("tasks.wait", ids=ids, wait=1_500, seen=seen))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(wait)
        await finish(working_on("1", beta))
        await finish(working_on("2", beta), blocked=True)
        await elapse(1_000)  # Longer than a lease.
        assert f"{sent[1]['id']} is blocked" in ended["waitingFor"]
        [trouble] = (await reader.call("receive"))["messages"]
        assert trouble["replyTo"] == sent[1]["id"]
        await reader.call("ack", ids=[trouble["id"]])
        await finish(working_on("3", beta))
    assert list(ended["states"].values()) == ["done", "blocked", "done"]
    assert set(ended["notices"]) == {sent[0]["id"], sent[2]["id"]}


async def test_a_lead_that_has_waited_is_not_woken_by_what_it_saw(world, autojump_clock):
    alpha = await world.add("alpha", LEAD | {"agents": LEAD["agents"] | {"dev": DEV}})
    await alpha.send("lead", "Plan it.")
    await elapse(2)
    [lead] = alpha.running()
    sent = await give(lead, "dev")
    await finish(next(run for run in alpha.running() if run is not lead))
    ended = await lead.call("tasks.wait", ids=[sent["id"]])
    await lead.call("ack", ids=ended["notices"][sent["id"]])
    await lead.complete()
    await elapse(600)
    assert not alpha.running()
