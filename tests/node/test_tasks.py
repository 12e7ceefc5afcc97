"""The DONE contract, and that the giver hears exactly one end."""

import json
from pathlib import Path

import pytest

from meshpost.errors import BadInput, NotFound, Refused
from meshpost.protocol.codec import MAX_MAP
from tests.node.linked import linked
from tests.scheduler.team import config, current, do
from tests.simulation.world import elapse

A_LOOK = 40  # Seconds: longer than any pause between two looks at a folder.
LIFETIME = 100
HOLD_TASKS = {"policy": [{"kind": "task", "action": "hold"}]}


@pytest.fixture(params=["across nodes", "on one node"])
def pair(request, world):
    """The giver's node, and the worker's with this node.yaml."""

    async def make(config=None):
        if request.param == "across nodes":
            return await linked(world, beta=config, accept=(False, True))
        node = await world.add("beta", config)
        if "agents" not in (config or {}):
            await do(node, "agents.add", name="worker")
        return node, node

    return make


async def give(node, to="worker@beta", lifetime=LIFETIME, **args):
    return await do(node, "task", to=to, body="Build it.", caller="pm", **{"for": lifetime}, **args)


def finish(task, report=None, /, **fields):
    folder = Path(task["data"]["runDir"])
    if report:
        (folder / "report.md").write_text(report)
    (folder / "DONE.tmp").write_text(json.dumps({"status": "done"} | fields))
    (folder / "DONE.tmp").rename(folder / "DONE")


async def the_end(node, seconds=LIFETIME + 30):
    """All that the giver has heard by the time that nothing more can come."""
    await elapse(seconds)
    [end] = await node.recv("pm")
    assert (await node.items("tasks"), await node.items("held")) == ([], [])
    return end


async def state(node):
    [task] = await node.items("tasks", all=True)
    return task["state"]


@pytest.mark.slow
@pytest.mark.parametrize("status", ["done", "blocked"])
async def test_done_wakes_the_giver_with_its_fields_and_report(world, autojump_clock, pair, status):
    giver, taker = await pair()
    sent = await give(giver)
    [task] = await taker.recv("worker")
    assert (task["kind"], task["body"][:9]) == ("task", "Build it.")
    assert task["data"]["runDir"] in task["body"]
    [listed], [taken] = await giver.items("tasks"), await taker.items("tasks", taken=True)
    assert (listed["workerStatus"], listed["body"]) == ("idle", "Build it.")
    assert taken["run"] == task["data"]["run"]
    await taker.restart()
    finish(task, "All green.", status=status, batch=3, task="forged")
    end = await the_end(giver)
    assert (end["kind"], end["from"]) == ("sentinel.matched", "worker@beta")
    assert (end["replyTo"], end["data"]["task"]) == (sent["id"], sent["id"])
    assert (end["data"]["status"], end["data"]["batch"]) == (status, 3)
    assert ("All green." in end["body"], await state(giver)) == (True, status)
    with pytest.raises(Refused, match="already ended"):
        await taker.call("done", run=sent["id"])


@pytest.mark.slow
async def test_each_task_has_its_own_folder_and_only_its_worker_ends_it(world, autojump_clock):
    alpha, beta = await linked(world)
    await give(alpha)
    finish(*await beta.recv("worker"))
    await elapse(A_LOOK)
    await alpha.recv("pm")
    sent = await give(alpha)
    with pytest.raises(NotFound):
        await beta.call("done", run=sent["id"], caller="other")
    assert (await the_end(alpha))["kind"] == "sentinel.exhausted"


async def test_heartbeats_tell_the_status_and_none_outlives_the_task(world, autojump_clock, pair):
    giver, taker = await pair()
    sent = await give(giver, lifetime=300, heartbeat=10)
    [task] = await taker.recv("worker")
    await do(taker, "agents.set", name="worker", status="busy")
    await elapse(35)
    [beat] = await giver.recv("pm")
    assert (beat["kind"], beat["replyTo"]) == ("timer", sent["id"])
    assert beat["data"]["workerStatus"] == "busy"
    await elapse(15)
    finish(task)
    assert (await the_end(giver))["kind"] == "sentinel.matched"


async def test_a_heartbeat_that_the_end_overtook_is_dropped(world, autojump_clock):
    alpha, beta = await linked(world, accept=(False, True))
    await give(alpha, lifetime=600, heartbeat=10)
    [task] = await beta.recv("worker")
    await alpha.crash()
    await elapse(15)
    finish(task)
    await elapse(A_LOOK)
    await alpha.start()
    assert (await the_end(alpha))["kind"] == "sentinel.matched"
    assert await beta.recv("worker") == []


async def test_a_held_task_starts_nothing_until_it_is_approved(world, autojump_clock, pair):
    giver, taker = await pair(HOLD_TASKS)
    assert (await give(giver, heartbeat=5))["state"] == "held"
    await elapse(20)
    assert (await taker.items("watch.list"), await giver.recv("pm")) == ([], [])
    assert not (taker.home.path / "tasks").exists()
    await do(taker, "approve", all=True)
    finish(*await taker.recv("worker"))
    assert (await the_end(giver))["kind"] == "sentinel.matched"


async def test_a_task_that_is_never_approved_runs_out(world, autojump_clock, pair):
    giver, _ = await pair(HOLD_TASKS)
    await give(giver)
    end = await the_end(giver)
    assert (end["kind"], "approved it in time" in end["body"]) == ("sentinel.exhausted", True)


async def test_a_denied_task_bounces(world, autojump_clock, pair):
    giver, taker = await pair(HOLD_TASKS)
    await do(taker, "deny", ids=[(await give(giver))["id"]], reason="not today")
    assert "not today" in (await the_end(giver))["body"]
    assert await state(giver) == "refused"


@pytest.mark.slow
@pytest.mark.parametrize("to", ["wroker@beta", "#project@beta"])
async def test_a_refusal_that_the_giver_was_shown_is_the_end(world, autojump_clock, pair, to):
    giver, taker = await pair()
    assert (await give(giver, to))["state"] == "refused"
    await elapse(LIFETIME + 30)
    assert {each["kind"] for each in await giver.recv("pm")} <= {"bounce"}
    assert (await state(giver), await taker.items("watch.list", all=True)) == ("refused", [])


@pytest.mark.slow
@pytest.mark.parametrize(("by", "expected"), [("pm", []), ("user", ["bounce"])])
async def test_a_withdrawn_task_is_news_only_if_another_withdrew_it(
    world, autojump_clock, pair, by, expected
):
    giver, _ = await pair(HOLD_TASKS)
    await do(giver, "cancel", id=(await give(giver))["id"], caller=by)
    await elapse(LIFETIME + 30)
    assert [each["kind"] for each in await giver.recv("pm")] == expected
    assert await state(giver) == "cancelled"


@pytest.mark.slow
async def test_cancelling_the_run_tells_the_giver(world, autojump_clock, pair):
    giver, taker = await pair()
    await give(giver, heartbeat=10)
    [task] = await taker.recv("worker")
    await do(taker, "watch.cancel", id=task["data"]["run"], caller="worker")
    finish(task)
    assert (await the_end(giver))["kind"] == "sentinel.killed"


@pytest.mark.slow
@pytest.mark.parametrize("has_read", [False, True])
async def test_a_removed_worker_is_one_end(world, autojump_clock, pair, has_read):
    giver, taker = await pair()
    await give(giver)
    if has_read:
        await taker.recv("worker")
    await do(taker, "agents.remove", name="worker")
    assert "worker was removed" in (await the_end(giver))["body"]


@pytest.mark.slow
async def test_a_worker_that_keeps_failing_is_one_end(world, autojump_clock, pair):
    giver, taker = await pair(config("worker"))
    await give(giver)
    for _ in range(3):
        await current(taker, "worker").fail()
        await do(taker, "agents.retry", name="worker")
    assert "failed on it 3 times" in (await the_end(giver))["body"]
    assert await taker.items("tasks", taken=True) == []


@pytest.mark.slow
async def test_a_worker_that_finished_in_plain_shell_is_not_nudged(world, autojump_clock, pair):
    giver, taker = await pair(
        config("worker", scheduler={"noEffectNudge": {"initialDelayMs": 60_000}})
    )
    await give(giver)
    run = current(taker, "worker")
    finish(run.signals[0]["payload"])
    await run.complete()
    assert (await the_end(giver))["kind"] == "sentinel.matched"
    assert taker.runs == [run]


@pytest.mark.slow
async def test_a_task_that_nobody_finishes_runs_out(world, autojump_clock, pair):
    giver, _ = await pair()
    await give(giver, heartbeat=10)
    end = await the_end(giver)
    assert (end["kind"], "by" in end["data"]) == ("sentinel.exhausted", False)


@pytest.mark.slow
@pytest.mark.parametrize("arrived", [False, True])
async def test_the_givers_node_ends_the_wait_when_the_workers_is_gone(
    world, autojump_clock, arrived
):
    alpha, beta = await linked(world, accept=(False, True))
    if arrived:
        await give(alpha)
    await beta.crash()
    if not arrived:
        await give(alpha)
    await alpha.restart()
    end = await the_end(alpha)
    assert (end["kind"], end["from"]) == ("sentinel.exhausted", "worker@beta")
    await beta.start()
    await elapse(60)
    assert (await alpha.recv("pm"), await alpha.items("held")) == ([], [])


async def test_a_late_done_brings_its_report_but_no_second_end(world, autojump_clock):
    alpha, beta = await linked(world, accept=(False, True))
    sent = await give(alpha)
    [task] = await beta.recv("worker")
    await beta.crash()
    finish(task, "All green.")
    assert (await the_end(alpha))["kind"] == "sentinel.exhausted"
    await beta.start()
    late = await the_end(alpha, 60)
    assert (late["kind"], late["replyTo"], await state(alpha)) == ("message", sent["id"], "done")
    assert "All green." in late["body"]


async def test_a_node_that_was_down_looks_before_it_calls_time(world, autojump_clock):
    node = await world.add("beta")
    await do(node, "agents.add", name="worker")
    await give(node)
    [task] = await node.recv("worker")
    await node.crash()
    finish(task)
    node.clock_offset += 3600
    await node.start()
    assert (await the_end(node, 10))["kind"] == "sentinel.matched"


async def test_a_report_over_the_givers_limit_still_ends_the_task(world, autojump_clock):
    alpha, beta = await linked(world, {"limits": {"body": "1k"}}, {"limits": {"body": "4k"}})
    await give(alpha)
    finish(*await beta.recv("worker"), "é" * 9000)
    end = await the_end(alpha)
    assert (end["kind"], end["body"].endswith("a message's body]")) == ("sentinel.matched", True)


async def test_a_task_waits_for_room_among_the_sentinels(world, autojump_clock):
    alpha, beta = await linked(world, beta={"limits": {"sentinels": 1}})
    await give(alpha)
    assert "too many tasks" in (await give(alpha, lifetime=600))["reason"]
    finish(*await beta.recv("worker"))
    await elapse(LIFETIME)
    assert len(await beta.recv("worker")) == 1


async def test_a_task_with_no_time_or_too_fast_a_heartbeat_is_refused(world, autojump_clock):
    node = await world.add("beta")
    for odd in ({"lifetime": 0}, {"lifetime": "soon"}, {"heartbeat": 0.1}, {"heartbeat": []}):
        with pytest.raises(BadInput):
            await give(node, "user", **odd)
    assert await node.items("tasks", all=True) == []


@pytest.mark.slow
async def test_blocked_is_heard_even_when_the_other_fields_do_not_fit(world, autojump_clock):
    alpha, beta = await linked(world)
    await give(alpha)
    finish(*await beta.recv("worker"), status="blocked", **{str(n): 0 for n in range(MAX_MAP - 1)})
    end = await the_end(alpha)
    assert (end["data"]["status"], await state(alpha)) == ("blocked", "blocked")
