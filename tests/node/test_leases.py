"""Mail that was handed over and not acked is offered again."""

import pytest
import trio

from meshpost.errors import NotFound
from tests.node.linked import bodies
from tests.simulation.world import elapse, settle


async def leased(world):
    node = await world.add("alpha")
    await node.call("agents.add", name="worker")
    sent, reader = await node.send("worker"), await node.connect("worker")
    [message] = (await reader.call("receive"))["messages"]
    assert not message["redelivered"]
    return node, sent, reader


@pytest.mark.parametrize("end", ["connection", "time", "restart", "abandon"])
async def test_the_next_reader_gets_mail_whose_lease_ended(world, autojump_clock, end):
    node, sent, reader = await leased(world)
    await elapse(299)
    assert await node.recv("worker") == []
    assert bodies(await node.items("inbox", caller="worker")) == ["hello"]
    match end:
        case "connection":
            await reader.close()
        case "time":
            await elapse(2)
        case "restart":
            await node.restart()
        case "abandon":
            await reader.call("abandon", call=2)
    await settle()
    assert await node.state(sent) == "delivered"
    [again] = await node.recv("worker")
    assert (again["id"], again["redelivered"]) == (sent["id"], True)


async def test_an_ack_is_final_needs_no_lease_and_is_the_recipients_alone(world, autojump_clock):
    node, sent, reader = await leased(world)
    await reader.close()
    for caller, read in [("other", 0), (None, 0), ("worker", 1), ("worker", 0)]:
        assert await node.call("ack", ids=[sent["id"]], caller=caller) == {"read": read}
    await node.restart()
    assert await node.recv("worker") == []


async def test_waiting_readers_share_mail_as_it_comes(world, autojump_clock):
    node, got = await world.add("alpha"), []

    async def read():
        reader = await node.connect()
        got.append(bodies((await reader.call("receive", wait=60))["messages"]))

    async with trio.open_nursery() as readers:
        readers.start_soon(read)
        readers.start_soon(read)
        await elapse(5)
        await node.send("user")
        assert got == [["hello"]]
    assert got == [["hello"], []]


async def test_the_shortest_wait_still_finds_what_is_there(world, autojump_clock):
    node = await world.add("alpha")
    await node.send("user")
    assert bodies((await node.call("receive", wait=1e-12))["messages"]) == ["hello"]


async def test_a_reader_with_a_slip_in_its_name_is_told(world, autojump_clock):
    node, _, _ = await leased(world)
    with pytest.raises(NotFound, match="Did you mean 'worker'"):
        await node.call("receive", caller="wroker", wait=60)
