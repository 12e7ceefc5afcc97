"""Who may run a job, and what a job means for its agent's task."""

import pytest

from meshpost.errors import Refused
from tests.scheduler.team import RUNS, config, wake
from tests.simulation.world import elapse
from tests.tasks.teams import give, state, team

CONTAINER = {"docker": {"image": "any"}}


@pytest.mark.parametrize("entry", [{"client": "claude"}, {"model": "openai:any"}, CONTAINER])
async def test_a_confined_agent_runs_a_job_only_if_that_is_named(world, autojump_clock, entry):
    node = await world.add("alpha", config(agents={"dev": entry | {"tools": ["*", "jobs.*"]}}))
    run = await wake(node)
    assert "must go on" not in run.stdin
    with pytest.raises(Refused, match=r'"\*", jobs.run'):
        await run.call("jobs.run", command=["true"])
    await node.reload(config(agents={"dev": entry | {"tools": ["*", "jobs.run"]}}))
    (node.home.path / "workspaces/default/dev").mkdir(parents=True, exist_ok=True)
    assert (await run.call("jobs.run", command=["true"]))["owner"] == "dev"
    await run.complete()
    assert "must go on" in (await wake(node)).stdin


async def test_a_containers_job_runs_in_the_same_folder_on_the_host(world, autojump_clock):
    node = await world.add(
        "alpha", config(agents={"dev": RUNS | CONTAINER | {"tools": "jobs.run"}})
    )
    (folder := node.home.path / "workspaces/default/dev/src").mkdir(parents=True)
    run, there = await wake(node), {"cwd": "/workspace/src", "env": {"PATH": "/only/in/it"}}
    assert (await run.call("jobs.run", command=["true"], **there))["cwd"] == str(folder)
    with pytest.raises(Refused, match="own folders"):
        await run.call("jobs.run", command=["true"], cwd="/etc")


async def test_a_task_waits_for_its_workers_job_and_takes_it_along_when_cancelled(
    world, autojump_clock
):
    alpha, beta = await team(world, beta=1)
    await beta.call("jobs.run", caller="dev-1", command=["true"], name="its own")
    sent = await give(alpha, "dev-1@beta")
    [run] = beta.running()
    await run.call("jobs.run", command=["true"], name="for the task")
    await run.complete()
    await elapse(600)
    assert await state(alpha, sent) == "open"
    await alpha.call("tasks.cancel", id=sent["id"])
    await elapse(1)
    listed = await beta.items("jobs", all=True)
    assert [(each["state"], each["reason"]) for each in listed] == [
        ("running", None),
        ("cancelled", "Its task was cancelled."),
    ]
