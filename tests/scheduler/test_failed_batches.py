"""A batch that fails is tried one message at a time, so good mail never bounces for bad."""

from scheduler.runners.runner import Outcome
from tests.scheduler.team import RUNS, config, current, do, status
from tests.simulation.world import elapse

REPLIES = RUNS | {"reply": "stdout"}


async def chokes_on_poison(run):
    return Outcome("It choked.") if "poison" in run.bodies else Outcome(None, "done")


async def always_fails(run):
    return Outcome("The provider is down.")


async def test_only_the_bad_message_of_a_batch_bounces(world, autojump_clock):
    node = await world.add("alpha", config(agents={"dev": REPLIES}))
    node.script = chokes_on_poison
    sent = await do(node, "send.many", to="dev", bodies=["one", "poison", "two"])
    one, poison, two = sent["ids"]
    batch, *alone = (run.bodies for run in node.runs)
    assert (batch, alone) == (["one", "poison", "two"], [["one"], ["poison"], ["two"], ["poison"]])
    three = (await node.send("dev", "three"))["id"]
    got = {each["replyTo"]: each["kind"] for each in await node.recv()}
    assert got == {one: "message", two: "message", three: "message", poison: "bounce"}


async def test_a_batch_that_fails_only_together_is_all_handled(world, autojump_clock):
    async def takes_one(run):
        return Outcome("Too long.") if len(run.bodies) > 1 else Outcome(None, "done")

    node = await world.add("alpha", config(agents={"dev": REPLIES}))
    node.script = takes_one
    sent = await do(node, "send.many", to="dev", bodies=["a", "b", "c"])
    assert [each["replyTo"] for each in await node.recv()] == sent["ids"]
    assert [each["redelivered"] for run in node.runs[1:] for each in run.signals] == [True] * 3
    assert "will try it alone" in str(await node.call("trace", id=sent["ids"][0]))


async def test_one_outage_bounces_nothing_and_does_not_spin(world, autojump_clock):
    for name, size in (("alpha", 1), ("beta", 300_000)):
        node = await world.add(name, config("dev"))
        node.script = always_fails
        await do(node, "send.many", to="dev", bodies=[letter * size for letter in "abc"])
        await elapse(60)
        assert [len(run.bodies) for run in node.runs] == [3] * (size == 1) + [1, 1, 1]
        assert (await node.recv(), await status(node)) == ([], "failed")


async def test_a_retry_takes_no_other_suspect_at_a_boundary(world, autojump_clock):
    node = await world.add("alpha", config("dev"))
    await do(node, "send.many", to="dev", bodies=["good", "poison"], priority="P1")
    await current(node).fail()
    await node.restart()
    await elapse(1)
    await node.send("dev", "news", "P1")
    assert current(node).bodies == ["good"]
    assert [each["payload"]["body"] for each in await current(node).call("boundary")] == ["news"]
