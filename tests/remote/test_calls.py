"""A call by any route, and through a carrier that lies."""

from contextlib import suppress

import pytest
import trio

from meshpost.errors import MeshpostError, PeerDown
from meshpost.protocol.codec import encode
from tests.mesh.broker import Broker
from tests.mesh.shapes import route, star
from tests.remote.laptop import administer, on
from tests.simulation.world import elapse


@pytest.fixture
async def brokered(world):
    laptop, beta = await administer(world)
    world.partition(laptop, beta)
    await (broker := Broker(world)).connect(laptop, beta)
    await elapse(15)
    assert await route(laptop, "beta") == (broker.name, True)
    return laptop, beta, broker


async def count(beta):
    return len(await beta.items("inbox"))


async def test_a_large_answer_comes_through_a_relay_that_stores_none_of_it(world, autojump_clock):
    hub, alpha, beta = await star(world)
    await beta.call("peers.set", name="alpha", admin=True)
    await beta.call("send.many", to="user", bodies=["é" * 500_000] * 3)
    await elapse(15)
    before = hub.db.total_changes
    assert [len(each["body"]) for each in (await on(alpha, "inbox"))["items"]] == [500_000] * 3
    assert hub.db.total_changes == before


@pytest.mark.parametrize("result", [None, {"items": [{"id": 7}], "next": None}])
async def test_an_answer_of_the_wrong_shape_is_an_error(world, result, autojump_clock):
    async def misshapen(peer, request):
        return encode({"result": result})

    laptop, beta = await administer(world)
    beta.node.this_node.calls.incoming.perform = misshapen
    with pytest.raises(MeshpostError, match="beta's answer makes no sense"):
        await on(laptop, "inbox")


async def test_a_carrier_cannot_replay_a_call(brokered, autojump_clock):
    laptop, beta, broker = brokered
    await on(laptop, "send", to="user", body="once")
    for restarted in (False, True):
        if restarted:
            await beta.restart()
            await broker.connect(beta)
        for passage in list(broker.keepalives):
            for is_parcel in (False, True):
                broker.play((is_parcel, *passage[1:]))
        await elapse(30)
    assert await count(beta) == 1


@pytest.mark.parametrize("lets_others_pass", [True, False])
async def test_a_carrier_cannot_delay_a_call_into_effect(
    brokered, autojump_clock, lets_others_pass
):
    (laptop, beta, broker), held = brokered, []
    carry = broker.carry

    def hold_the_request(passage):
        if len(passage[3]) > 5_000 or (held and not lets_others_pass):
            held.append(passage)
        else:
            carry(passage)

    broker.carry = hold_the_request
    with pytest.raises(PeerDown, match="nothing was done" if lets_others_pass else "unknown"):
        await on(laptop, "send", to="user", body="x" * 5_000)
    broker.play(held[0])
    await elapse(30)
    assert await count(beta) == 0


async def test_through_a_faulty_carrier_a_call_is_done_once_or_says_what_is_known(
    brokered, autojump_clock
):
    laptop, beta, broker = brokered
    broker.faults, said = 0.15, {}
    for body in map(str, range(60)):
        try:
            await on(laptop, "send", to="user", body=body)
            said[body] = "done"
        except PeerDown as error:
            said[body] = "unknown" if "unknown" in str(error) else "not done"
            await elapse(10)
    await elapse(60)
    stored = [each["body"] for each in await beta.items("inbox")]
    assert len(stored) == len(set(stored))
    known = {body: how == "done" for body, how in said.items() if how != "unknown"}
    assert known == {body: body in stored for body in known}
    assert set(known.values()) == {True, False}


async def test_a_wait_outlasts_a_cut_link_and_not_a_restart(world, autojump_clock):
    laptop, beta = await administer(world)

    async def meanwhile(step):
        await trio.sleep(60)
        await step()
        await beta.send("user", "news")

    async def cut():
        for wire in world.wires_between(laptop, beta):
            wire.cut()

    world.nursery.start_soon(meanwhile, cut)
    [message] = (await on(laptop, "receive", wait=600))["messages"]
    await on(laptop, "ack", ids=[message["id"]])
    world.nursery.start_soon(meanwhile, beta.restart)
    with pytest.raises(PeerDown, match="outcome is unknown"):
        await on(laptop, "receive", wait=600)


async def test_a_wait_whose_caller_has_gone_takes_no_mail(world, autojump_clock):
    laptop, beta = await administer(world)
    with trio.move_on_after(5), suppress(PeerDown):
        await on(laptop, "receive", wait=600)
    await elapse(1)
    await beta.send("user", "news")
    assert [each["redelivered"] for each in await beta.recv()] == [False]
