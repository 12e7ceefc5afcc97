import trio

from tests.scheduler.team import config
from tests.simulation.world import ScriptedRunner, elapse

PULL = 10  # Seconds before a runner starts, as when its image must be fetched.


async def test_mail_is_not_read_if_a_p0_came_before_its_runner_started(
    world, autojump_clock, monkeypatch
):
    async def start_slowly(self, launch, remember, start=ScriptedRunner.start):
        await trio.sleep(PULL)
        return await start(self, launch, remember)

    monkeypatch.setattr(ScriptedRunner, "start", start_slowly)
    node = await world.add("alpha", config("dev"))
    work = await node.send("dev", "work")
    await node.send("dev", "stop", "P0")
    await node.send("dev", "stop now", "P0")
    assert await node.state(work) == "delivered"

    for _ in range(2):
        await elapse(PULL + 1)
        await node.running()[0].complete()
    assert [run.bodies for run in node.runs] == [["stop", "stop now"], ["work"]]
    assert [run.input["interrupted"] for run in node.runs] == [[], []]
    assert await node.state(work) == "read"
