from meshpost.protocol.codec import frame
from tests.simulation.world import elapse, settle


async def test_a_p0_cancels_an_activation_that_is_waiting_for_mail(world, autojump_clock):
    node = await world.add("alpha", {"agents": {"dev": {"command": ["dev"]}}})
    await node.send("dev", "work")
    [first] = node.running()
    session = await node.connect(token=first.launch.token)
    await session.stream.send_all(frame({"id": 99, "op": "receive", "args": {"wait": 50}}))
    await settle()
    await node.send("dev", "stop", "P0")
    await elapse(1)
    assert not first.alive
    assert [run.bodies for run in node.running()] == [["stop"]]
