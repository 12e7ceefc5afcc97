"""G10: a task's giver is told when nothing is left that would move it on, and only then."""

from pathlib import Path

import pytest

from scheduler.shim.files import LOG
from tests.simulation.world import elapse
from tests.tasks.teams import DEV, finish, give, state, task_in, team


async def test_a_crash_is_told_at_once_with_the_end_of_the_log(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta")
    [run] = beta.running()
    (run.launch.folder / LOG).write_text("early\n" * 10_000 + "KeyError: 'x'\n")
    await run.fail()
    await elapse(1)
    [notice] = await alpha.recv()
    assert (notice["kind"], notice["replyTo"]) == ("task.stalled", sent["id"])
    assert notice["body"].startswith("Stalled: Port the parser (1s, dev-1@beta)\n")
    data = notice["data"]
    assert (data["task"], data["error"]) == (sent["id"], "The command exited with status 1.")
    assert data["log"].endswith("KeyError: 'x'")
    assert len(data["log"]) < 5_000
    assert [each["state"] for each in await alpha.items("tasks")] == ["stalled"]
    await beta.restart()
    await elapse(600)
    assert await alpha.recv() == []

    await beta.call("agents.retry", name="dev-1")
    await elapse(1)
    assert await state(alpha, sent) == "open"
    await finish(*beta.running())
    assert [each["kind"] for each in await alpha.recv()] == ["sentinel.matched"]


async def test_a_worker_that_leaves_is_nudged_first(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    await beta.reload({"agents": {"dev-1": DEV}})
    sent = await give(alpha, "dev-1@beta")
    for _ in range(3):
        await beta.running()[0].complete()
        while not beta.running():
            await elapse(10)
            assert await state(alpha, sent) == "open"
    await beta.running()[0].complete()
    await elapse(1)
    [notice] = await alpha.recv()
    assert "ended its turn without finishing" in notice["data"]["error"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        ("watch", {"kind": "file", "params": {"path": "/nowhere/x"}, "for": "5m"}),
        ("at", {"when": "5m", "body": "look again"}),
        ("send", {"to": "user@beta", "body": "Which database?", "ttl": "5m"}),
        ("ask", {"to": "user@beta", "body": "Name the database.", "ttl": "5m"}),
        ("task", {"to": "user@beta", "body": "A part of it.", "for": "5m"}),
    ],
)
async def test_a_worker_that_waits_for_something_has_not_stalled(
    world, autojump_clock, op, arguments
):
    alpha, beta = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta")
    [run] = beta.running()
    await run.call(op, **arguments)
    await run.complete()
    await elapse(290)
    assert await state(alpha, sent) == "open"
    if op in ("send", "ask"):
        await beta.send(None, "Postgres.", replyTo=(await beta.recv())[0]["id"])
    await elapse(20)
    await beta.running()[0].complete()
    await elapse(1)
    assert await state(alpha, sent) == "stalled"


async def test_news_of_progress_is_no_question(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta")
    await beta.running()[0].call("send", to="user@alpha", body="Half is ported.")
    await beta.running()[0].complete()
    await elapse(1)
    assert await state(alpha, sent) == "stalled"
    await alpha.send(None, "Go on.", replyTo=(await alpha.recv())[-1]["id"])
    await elapse(1)
    assert await state(alpha, sent) == "open"


@pytest.mark.slow
async def test_a_done_that_is_written_as_the_turn_ends_is_no_stall(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    await give(alpha, "dev-1@beta", **{"for": "10m"})
    [run] = beta.running()
    Path(task_in(run)["data"]["runDir"], "DONE").write_text('{"status": "done"}')
    await run.complete()
    await elapse(700)
    assert [each["kind"] for each in await alpha.recv()] == ["sentinel.matched"]


async def test_a_stopped_worker_is_named(world, autojump_clock):
    alpha, beta = await team(world, beta=1)
    await beta.call("agents.stop", name="dev-1")
    sent = await give(alpha, "dev-1@beta")
    [notice] = await alpha.recv()
    assert "dev-1 is stopped" in notice["body"]
    await beta.call("agents.start", name="dev-1")
    await elapse(1)
    assert await state(alpha, sent) == "open"


async def test_a_stall_passes_a_standing_of_hold(world, autojump_clock):
    alpha, beta = await world.add("alpha"), await world.add("beta", {"agents": {"dev": DEV}})
    await world.pair(alpha, beta, accept=(False, True))
    await give(alpha, "dev@beta")
    await beta.running()[0].fail()
    await elapse(1)
    assert [each["kind"] for each in await alpha.recv()] == ["task.stalled"]
