"""Keeping a link: dialling, crossing, dying quietly, and sleeping."""

from itertools import pairwise

import pytest
import trio

from envelope.card import Card
from envelope.endpoint import Endpoint
from envelope.keys import Keys
from mesh.connector import HEALTHY_AGE, LOGGED_FLAPS, replaces
from mesh.link.greeting import DEADLINE, MAX_STRANGERS, Greeted, Strangers
from meshpost.units import HOUR
from tests.simulation.world import are_linked, elapse, peer_of, settle

DIALS_OUT = {"node": {"listen": None}}


@pytest.fixture
async def roaming(world):
    """A server, and a laptop that only dials out."""
    server, laptop = await world.add("server"), await world.add("laptop", DIALS_OUT)
    await world.pair(server, laptop)
    await elapse(10)
    return server, laptop


async def test_a_node_that_only_dials_out_gets_its_mail(world, roaming, autojump_clock):
    server, laptop = roaming
    await laptop.crash()
    await server.send("user@laptop", "waiting")
    await elapse(60)
    await laptop.start()
    assert [each["body"] for each in await laptop.recv()] == ["waiting"]
    assert {caller for _, caller, _ in world.dials} == {"laptop"}


async def test_dials_back_off_to_a_cap_and_a_new_link_resets_that(world, roaming, autojump_clock):
    server, laptop = roaming
    world.dials.clear()
    world.partition(server, laptop)
    await elapse(400)
    pauses = [later[0] - earlier[0] for earlier, later in pairwise(world.dials)]
    assert pauses[0] < 0.5
    assert all(15 <= pause <= 30 for pause in pauses[-5:])
    assert len(set(pauses[-5:])) == 5
    world.heal()
    await elapse(35)
    world.wires_between(server, laptop)[0].cut()
    await elapse(0.25)
    assert await are_linked(server, laptop)


async def test_when_both_dial_at_once_the_lower_key_s_link_stays(world, linked, autojump_clock):
    alpha, beta = linked
    await alpha.crash()
    await beta.crash()
    both_ready, connect = trio.Event(), world.connect

    async def connect_together(caller, endpoint):
        await both_ready.wait()
        return await connect(caller, endpoint)

    world.connect = connect_together
    await alpha.start()
    await beta.start()
    world.dials.clear()
    both_ready.set()
    await elapse(60)
    assert len(world.dials) == 2
    assert len(world.wires_between(alpha, beta)) == 1
    lower, higher = sorted(linked, key=lambda node: node.keys.public)
    assert lower.node.router.link(higher.node.card).dialled
    assert (await alpha.send("user@beta"))["state"] == "delivered"


@pytest.mark.slow
async def test_a_flapping_link_is_logged_a_few_times_and_again_once_it_lasts(
    world, roaming, caplog, autojump_clock
):
    def logged():
        return [line.partition(":")[0] for line in caplog.messages if line.startswith("server ")]

    async def cut_and_await_the_next():
        world.wires_between(*roaming)[0].cut()
        await settle()
        while not await are_linked(*roaming):
            await elapse(0.1)

    caplog.set_level("INFO", "mesh.connector")
    caplog.clear()
    await cut_and_await_the_next()  # The end of a link that lasted.
    for _ in range(LOGGED_FLAPS + 4):
        await cut_and_await_the_next()
    flapping = ["server is offline", *["server is online", "server is offline"] * LOGGED_FLAPS]
    assert logged() == flapping
    await elapse(HEALTHY_AGE)
    await cut_and_await_the_next()
    assert logged()[len(flapping) :] == [
        f"server is online, after {LOGGED_FLAPS + 4} links that broke at once",
        "server is offline",
        "server is online",
    ]


async def test_a_quiet_link_stays_up(world, linked, autojump_clock):
    wires = world.wires_between(*linked)
    await elapse(300)
    assert world.wires_between(*linked) == wires


@pytest.mark.slow
@pytest.mark.parametrize("stalled", [[0], [1], [0, 1]])
async def test_a_half_open_link_is_replaced_and_its_mail_sent_again(
    world, linked, stalled, autojump_clock
):
    alpha, beta = linked
    [wire] = world.wires_between(alpha, beta)
    wire.stall(*(linked[index] for index in stalled))
    sent = await alpha.send("user@beta", wait=0)
    await elapse(21)
    assert await alpha.state(sent) == "delivered"
    assert len(await beta.recv()) == 1


async def test_a_short_stall_is_outwaited(world, linked, autojump_clock):
    [wire] = world.wires_between(*linked)
    wire.stall()
    await elapse(9)
    wire.resume()
    await elapse(30)
    assert world.wires_between(*linked) == [wire]


@pytest.mark.slow
async def test_a_laptop_that_slept_for_an_hour_is_back_within_seconds(
    world, roaming, autojump_clock
):
    server, laptop = roaming
    world.wires_between(server, laptop)[0].stall()
    sent = await server.send("user@laptop", wait=0)
    server.clock_offset = laptop.clock_offset = HOUR
    await elapse(3)
    assert await server.state(sent) == "delivered"


async def test_a_laptop_whose_network_wakes_after_it_does_not_sit_out_an_old_backoff(
    world, roaming, autojump_clock
):
    server, laptop = roaming
    world.partition(server, laptop)
    await elapse(300)
    laptop.clock_offset += HOUR
    await elapse(3)
    world.heal()
    await elapse(4)
    assert await are_linked(server, laptop)


async def test_a_clock_set_back_neither_drops_a_link_nor_hides_its_death(
    world, roaming, autojump_clock
):
    server, laptop = roaming
    [wire] = world.wires_between(server, laptop)
    laptop.clock_offset -= HOUR
    await elapse(30)
    assert world.wires_between(server, laptop) == [wire]
    wire.stall()
    laptop.clock_offset -= HOUR
    await elapse(21)
    assert (await laptop.send("user@server"))["state"] == "delivered"


@pytest.mark.parametrize("same_link_key", [False, True])
async def test_another_node_at_a_peer_s_address_is_not_taken_for_it(
    world, roaming, same_link_key, autojump_clock
):
    server, laptop = roaming
    await server.crash()
    keys = Keys(b"another".ljust(32))
    if same_link_key:
        keys.link = server.keys.link
    server.keys = keys
    await server.start()
    await elapse(5)
    peer = await peer_of(laptop, server)
    assert not peer["online"]
    assert "another node answers there" in peer["error"]
    [(card,)] = laptop.db.execute("SELECT card FROM peers")
    assert Card.verify(card).key != keys.public


@pytest.mark.slow
async def test_a_silent_caller_is_hung_up_on_at_the_deadline(world, linked, autojump_clock):
    alpha, beta = linked
    stream = await world.connect(beta, Endpoint(alpha.name, 7411))
    start = trio.current_time()
    assert await stream.receive_some() == b""
    assert trio.current_time() - start == pytest.approx(DEADLINE)


async def test_the_oldest_stranger_of_the_busiest_host_makes_room(nursery, autojump_clock):
    strangers, evicted = Strangers(), []

    async def wait(number, host):
        with strangers.greeting(host):
            await trio.sleep_forever()
        evicted.append(number)

    for number, host in enumerate(["slow peer", *["crowd"] * (MAX_STRANGERS + 1)]):
        nursery.start_soon(wait, number, host)
        await settle()
    assert evicted == [1, 2]


@pytest.mark.parametrize("own_key", [bytes(32), b"\xff" * 32])
@pytest.mark.parametrize("dialled", [False, True])
def test_of_two_links_that_cross_the_direct_one_stays_before_ssh(own_key, dialled):
    card = Card.issue(Keys(bytes(32)), "host", [], 0)
    direct = Greeted(None, card, dialled, b"boot", 0, 0)
    ssh = direct._replace(dialled=not dialled, over_ssh=True)
    assert replaces(direct, ssh, 1, own_key) and not replaces(ssh, direct, 1, own_key)
