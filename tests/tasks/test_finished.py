"""A task that its worker has finished is not run again, however that activation ends."""

from pathlib import Path

import pytest

from tests.simulation.world import elapse
from tests.tasks.teams import give, state, task_in, team


@pytest.mark.parametrize("how", ["the node dies", "the worker fails", "DONE while it is down"])
async def test_a_finished_task_is_not_run_again(world, autojump_clock, how):
    alpha, beta = await team(world, beta=1)
    sent = await give(alpha, "dev-1@beta")
    [run] = beta.running()
    if how == "DONE while it is down":
        await beta.crash()
        Path(task_in(run)["data"]["runDir"], "DONE").write_text('{"status": "done"}')
        run.scope.cancel()
        await beta.start()
    else:
        await run.call("done", run=sent["id"])
        await (beta.reboot() if how == "the node dies" else run.fail())
    await elapse(60)
    await beta.call("send", to="dev-1", body="Hello.")
    await elapse(1)
    [run] = beta.running()
    assert [each["payload"]["body"] for each in run.signals] == ["Hello."]
    assert await state(alpha, sent) == "done"
