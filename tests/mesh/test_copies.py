"""A home that is copied, with both copies running."""

from collections import Counter

import pytest

from mesh.peers.copies import LASTS, Starts
from node.admin.doctor.finding import BROKEN
from node.admin.doctor.network import judge_peer
from tests.mesh.shapes import bodies, known, numbered, star
from tests.simulation.world import elapse

pytestmark = pytest.mark.slow

WARNING = "Two copies of beta's home are running"


async def start_copy(world, node):
    await elapse(1)
    copy = await world.add("copy", start=False)
    copy.name, copy.keys = node.name, node.keys
    copy.home.config.write_text(node.home.config.read_text())
    node.db.backup(copy.db)
    return await copy.start()


async def errors(node):
    return " ".join(each["error"] or "" for each in await node.call("peers"))


async def test_all_three_name_the_cause_and_one_copy_gets_the_mail(
    world, linked, autojump_clock, caplog
):
    alpha, beta = linked
    copy = await start_copy(world, beta)
    await elapse(3)
    [wire] = world.wires_between(alpha, beta)
    waiting = await copy.send("user@alpha", "from the copy")
    for body in numbered(40):
        await alpha.send("user@beta", body)
        await elapse(7)

    assert (await bodies(beta), await bodies(copy)) == (numbered(40), [])
    assert (wire.is_cut, await copy.state(waiting)) == (False, "queued")
    for node in (alpha, beta, copy):
        [peer] = await node.call("peers")
        assert WARNING in peer["error"]
        assert judge_peer(peer)[:2] == (BROKEN, peer["error"])
    logged = Counter(each for each in caplog.messages if WARNING in each)
    assert set(logged.values()) == {1}

    await copy.crash()
    await elapse(LASTS + 1)
    assert (await errors(alpha), await errors(beta)) == ("", "")


async def test_the_copy_that_is_left_gets_what_was_unread(world, linked, autojump_clock):
    alpha, beta = linked
    copy = await start_copy(world, beta)
    await elapse(3)
    await alpha.send("user@beta", "unread")
    await beta.crash()
    await elapse(2 * LASTS)
    assert (await bodies(copy))[-1] == "unread"
    assert (await errors(alpha), await errors(copy)) == ("", "")


async def test_a_peer_behind_a_relay_hears_of_it_too(world, autojump_clock):
    hub, alpha, beta = await star(world)
    copy = await start_copy(world, beta)
    await elapse(30)
    for body in numbered(10):
        await alpha.send("user@beta", body)
        await elapse(7)
    assert (await bodies(beta), await bodies(copy)) == (numbered(10), [])
    for node in (hub, alpha, beta, copy):
        assert WARNING in await errors(node)


async def test_restarts_crashes_and_a_move_are_not_copies(world, linked, autojump_clock, caplog):
    alpha, beta = linked
    for pause in (0, 0.1, 1, 30):
        beta.clock_offset -= 100
        await beta.restart()
        await elapse(pause)
    for wire in world.wires_between(alpha, beta):  # Its machine dies, and closes nothing.
        wire.stall()
        world.wires.remove(wire)
    await beta.crash()
    await start_copy(world, beta)
    await elapse(1)
    assert (await known(alpha))["beta"]["addresses"] == ["copy:7411"]
    assert not [each for each in caplog.messages if "copies" in each]


def test_a_dead_start_s_late_greeting_proves_nothing():
    starts = Starts()
    assert not starts.linked(issued=2, greeted=11, now=12)
    assert not starts.linked(issued=1, greeted=10, now=13)
    assert not starts.linked(issued=2, greeted=14, now=15)
    assert starts.linked(issued=1, greeted=16, now=17)
