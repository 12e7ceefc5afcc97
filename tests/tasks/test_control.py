"""Cancelling, retrying and resuming a task."""

import re
from pathlib import Path

import pytest

from meshpost.errors import NotFound, Refused
from meshpost.protocol.ids import new_id
from node.cli.terminal.task_story import next_step
from node.mail.tasks.handler import TaskHandler
from scheduler.sentinels import registry
from scheduler.sentinels.registry import SentinelSpec
from tests.node.linked import linked
from tests.simulation.world import elapse
from tests.tasks.teams import asked, finish, give, shown, state, task_in, team


async def test_a_notice_reads_like_news(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta", "Port the parser.\nKeep its tests.")
    await elapse(239)
    await finish(*beta.running(), report="First.\n\nSecond.", notes="two\n\nparts")
    [notice] = await alpha.recv()
    assert re.match(r"Done: Port the parser \(4m(\ds)?, dev-1@beta\)\n", notice["body"])
    story = await shown(alpha, sent)
    assert (story["state"], story["report"]) == ("done", "First.\n\nSecond.")
    assert story["body"] == "Port the parser.\nKeep its tests."
    [taken] = await beta.items("tasks", taken=True, all=True)
    assert (taken["id"], taken["state"], taken["title"]) == (sent["id"], "done", "Port the parser")
    assert (await shown(beta, sent))["report"].endswith("Second.")


@pytest.mark.slow
@pytest.mark.parametrize("where", ["beta", "alpha"])
async def test_cancelling_ends_the_activation_and_wakes_nobody(world, autojump_clock, where):
    alpha, beta = await team(world, beta=1)
    giver = alpha if where == "alpha" else beta
    sent = await give(giver, "dev-1@beta")
    cancelled = await giver.call("tasks.cancel", id=sent["id"])
    assert (cancelled["state"], cancelled["waitingFor"]) == ("cancelled", None)
    await elapse(600)
    assert (len(beta.runs), beta.running(), await giver.recv()) == (1, [], [])
    assert await beta.items("tasks", taken=True) == []
    with pytest.raises(Refused, match=r"already ended \(cancelled\)"):
        await giver.call("tasks.cancel", id=sent["id"])


async def test_cancelling_reaches_a_node_that_is_offline_now(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    started = await give(alpha, "dev-1@beta")
    world.partition(alpha, beta)
    await elapse(1)
    unsent = await give(alpha, "dev-1@beta", "Never.")
    told = [await alpha.call("tasks.cancel", id=each["id"]) for each in (started, unsent)]
    assert [each["waitingFor"] for each in told] == [
        "dev-1@beta to stop, once its node is back",
        None,
    ]
    await alpha.restart()
    world.heal()
    await elapse(60)
    assert (len(beta.runs), beta.running(), await alpha.recv()) == (1, [], [])


@pytest.mark.slow
async def test_cancelling_leaves_the_workers_other_work(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    await give(alpha, "dev-1@beta", "First.")
    second = await give(alpha, "dev-1@beta", "Second.")
    await alpha.call("tasks.cancel", id=second["id"])
    await elapse(1)
    assert asked(beta) == ["First."]
    await finish(*beta.running())
    assert len(beta.runs) == 1


async def test_an_attached_worker_is_told_only_if_it_has_seen_the_task(world, autojump_clock):
    alpha, beta = await linked(world)
    seen = await give(alpha, "worker@beta")
    await beta.recv("worker")
    for each in (seen, await give(alpha, "worker@beta")):
        await alpha.call("tasks.cancel", id=each["id"])
    [word] = await beta.recv("worker")
    assert (word["kind"], word["data"]) == ("task.cancel", {"task": seen["id"], "final": True})


async def test_a_held_task_can_be_cancelled(world, autojump_clock):
    alpha, beta = await linked(world, accept=False)
    sent = await give(alpha, "worker@beta")
    await alpha.call("tasks.cancel", id=sent["id"])
    await elapse(1)
    assert (await beta.items("held"), await alpha.recv()) == ([], [])


async def test_only_its_giver_and_the_operator_control_a_task(world, autojump_clock):
    alpha, _ = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta", caller="pm")
    with pytest.raises(NotFound):
        await alpha.call("tasks.cancel", id=sent["id"], caller="other")
    await alpha.call("tasks.cancel", id=sent["id"])
    [notice] = await alpha.recv("pm")
    assert notice["body"].startswith("Cancelled: Port the parser (")
    assert "alpha's operator cancelled it" in notice["body"]


async def test_a_retry_keeps_the_id_and_starts_anew(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta")
    await (first := beta.running()[0]).fail()
    await elapse(1)
    await alpha.recv()
    again = await alpha.call("tasks.retry", id=sent["id"])
    assert (again["id"], again["state"]) == (sent["id"], "open")
    [second] = beta.running()
    assert len(second.signals) == 1
    assert task_in(second)["data"]["runDir"] != task_in(first)["data"]["runDir"]
    await second.call("done", run=sent["id"])
    await elapse(1)
    [notice] = await alpha.recv()
    assert (notice["replyTo"], notice["thread"], notice["data"]["task"]) == (sent["id"],) * 3
    with pytest.raises(Refused, match="is done"):
        await alpha.call("tasks.retry", id=sent["id"])


@pytest.mark.slow
async def test_a_retry_waits_until_the_last_attempt_has_stopped(world, autojump_clock):
    alpha, beta, gamma = await team(world, beta=1, gamma=1)
    sent = await give(alpha, "dev-1@beta")
    beta.slow_to_die = 10
    moved = await alpha.call("tasks.retry", id=sent["id"], to="dev-1@gamma")
    assert moved["waitingFor"] == "dev-1@beta to stop its last attempt"
    while beta.running():
        assert gamma.running() == []
        await elapse(1)
    await elapse(1)
    await finish(*gamma.running())
    assert [each["from"] for each in await alpha.recv()] == ["dev-1@gamma"]


@pytest.mark.slow
async def test_the_report_of_a_replaced_attempt_is_not_lost(world, autojump_clock):
    alpha, beta, gamma = await team(world, beta=1, gamma=1)
    sent = await give(alpha, "dev-1@beta")
    world.partition(alpha, beta)
    await elapse(1)
    await alpha.call("tasks.retry", id=sent["id"], to="dev-1@gamma")
    await finish(*beta.running(), report="From the first.")
    world.heal()
    await elapse(60)
    [late] = await alpha.recv()
    assert (late["kind"], late["body"].endswith("From the first.")) == ("message", True)
    assert (await state(alpha, sent), len(gamma.running())) == ("open", 1)


async def test_a_blocked_task_is_resumed_in_its_folder_and_thread(world, autojump_clock):
    alpha, beta = await team(world, beta=2)
    sent = await give(alpha, "any:dev", queue=True)
    [first] = beta.running()
    folder = Path(task_in(first)["data"]["runDir"])
    (folder / "notes").write_text("so far")
    await finish(first, "Which grammar?", blocked=True)
    [notice] = await alpha.recv()
    assert f"meshpost tasks resume {sent['id']}" in notice["body"]
    await alpha.call("tasks.resume", id=sent["id"], body="The new one.")
    await elapse(1)
    [second] = beta.running()
    answer = task_in(second)
    assert (second.agent, answer["thread"]) == (first.agent, sent["id"])
    assert (answer["body"].startswith("The new one.\n"), answer["data"]["runDir"]) == (
        True,
        str(folder),
    )
    assert (folder / "task.md").read_text() == "Port the parser."
    assert (await state(alpha, sent), (folder / "notes").exists()) == ("open", True)
    await second.call("done", run=task_in(first)["data"]["run"])
    await elapse(1)
    story = await shown(alpha, sent)
    assert (story["state"], story["report"]) == ("done", "")
    with pytest.raises(Refused, match="not blocked or stalled"):
        await alpha.call("tasks.resume", id=sent["id"], body="More.")


@pytest.mark.slow
@pytest.mark.parametrize("is_old", [False, True])
async def test_resume_is_advised_only_where_it_works(world, autojump_clock, monkeypatch, is_old):
    if is_old:
        monkeypatch.setattr(TaskHandler, "more_features", ())
    alpha, beta = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta")
    await finish(*beta.running(), "Which grammar?", blocked=True)
    story = await shown(alpha, sent)
    for advice in (story["notice"]["body"], next_step(story)):
        assert ("tasks resume" not in advice, "Give a new task" in advice) == (is_old, is_old)


async def test_a_stalled_task_is_resumed_too(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta")
    await (first := beta.running()[0]).fail()
    await elapse(1)
    await alpha.recv()
    await alpha.call("tasks.resume", id=sent["id"], body="The disk has room now.")
    [second] = beta.running()
    assert len(second.signals) == 1
    assert task_in(second)["data"]["runDir"] == task_in(first)["data"]["runDir"]
    await finish(second)
    assert [each["kind"] for each in await alpha.recv()] == ["sentinel.matched"]


@pytest.mark.parametrize("state", ["blocked", "stalled"])
async def test_only_an_a2a_agent_is_woken_by_the_cancel_of_a_task_at_rest(
    world, autojump_clock, state
):
    agents = {"dev": {"command": ["work"]}, "far": {"a2a": "http://127.0.0.1:1"}}
    alpha, beta = await world.add("alpha"), await world.add("beta", {"agents": agents})
    await world.pair(alpha, beta)
    for worker in agents:
        sent = await give(alpha, f"{worker}@beta")
        for step in ("tasks.resume", "tasks.cancel"):
            [run] = beta.running()
            assert task_in(run)["data"]["task"] == sent["id"]
            await (finish(run, blocked=True) if state == "blocked" else run.fail())
            await elapse(1)
            answer = {"body": "Go on."} if step == "tasks.resume" else {}
            await alpha.call(step, id=sent["id"], **answer)
            await elapse(1)
        woken = [each["payload"]["kind"] for run in beta.running() for each in run.signals]
        assert woken == (["task.cancel"] if worker == "far" else [])
    assert "bounce" not in [each["kind"] for each in await alpha.recv()]


async def test_a_retry_has_its_whole_time_after_the_clock_was_set_back(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta", **{"for": 3_600})
    await finish(*beta.running(), blocked=True)
    alpha.clock_offset -= 3_500
    await alpha.call("tasks.retry", id=sent["id"])
    await elapse(200)
    [watching] = await beta.items("watch.list")
    assert watching["state"] == "armed"


async def test_a_run_that_starts_at_its_last_moment_is_exhausted(world, autojump_clock):
    [alpha] = await team(world)
    spec = SentinelSpec("done", {"dir": str(alpha.home.path)}, "user@alpha", 2, 0, "/")
    await alpha.node.store.run(lambda tx: registry.add(tx, new_id(), "user", spec, "DONE", {}))
    await elapse(5)
    assert [each["kind"] for each in await alpha.recv()] == ["sentinel.exhausted"]
