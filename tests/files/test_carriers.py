"""Files through a relay, and through a carrier that misbehaves, in virtual time."""

from pathlib import Path

import pytest

from envelope.transfer import MAX_CHUNK
from meshpost.units import HOUR, KIB, MIB
from tests.files.samples import (
    contents,
    done,
    stored,
    throttle,
    throttle_new_wires,
    until_swept,
    write,
)
from tests.mesh.broker import Broker
from tests.mesh.shapes import bodies, parcels_at, star
from tests.node.linked import linked
from tests.simulation.world import elapse

pytestmark = pytest.mark.slow


def uploaded(world, node):
    return sum(len(wire.carried) for wire in world.wires if wire.ends == {"hub", node.name})


async def away(node):
    await node.crash()
    await elapse(1)


async def test_files_pass_with_the_two_ends_never_up_together(world, autojump_clock, tmp_path):
    hub, alpha, beta = await star(world)
    await away(beta)
    path = write(tmp_path / "big", 3 * MIB)
    sent = await alpha.send("pm@beta", "first", attach=[path])
    await alpha.send("pm@beta", "second")
    await alpha.send("pm@beta", "third", attach=[write(tmp_path / "empty", 0)])
    await elapse(120)
    await alpha.restart()
    await elapse(600)
    assert await alpha.state(sent) == "relayed"
    assert uploaded(world, alpha) < 3.2 * MIB
    kept = b"".join(row[0] for row in hub.db.execute("SELECT sealed FROM parcels"))
    assert Path(path).read_bytes()[:64] not in kept
    await alpha.crash()

    await beta.start()
    await elapse(10)
    messages = await beta.recv("pm")
    assert [each["body"] for each in messages] == ["first", "second", "third"]
    assert contents(messages[0]) == {"big": Path(path).read_bytes()}
    await away(beta)
    await alpha.start()
    await elapse(10)
    assert await alpha.state(sent) == "read"


async def test_a_peer_that_is_online_refuses_before_any_chunk(world, autojump_clock, tmp_path):
    _, alpha, beta = await star(world)
    await beta.reload({"agents": {"pm": {}}, "policy": [{"attachments": True, "action": "refuse"}]})
    sent = await alpha.send("pm@beta", attach=[write(tmp_path / "big", MIB)])
    assert sent["state"] == "refused"
    assert uploaded(world, alpha) < 50 * KIB


async def test_a_peer_that_was_away_stores_none_of_what_it_refuses(world, autojump_clock, tmp_path):
    _, alpha, beta = await star(world)
    await away(beta)
    beta.write_config({"node": {"listen": "none"}, "policy": [{"action": "refuse"}]})
    await alpha.send("pm@beta", attach=[write(tmp_path / "big", MIB)])
    await away(alpha)
    await beta.start()
    await elapse(0.5)
    assert not beta.home.files.exists()
    await away(beta)
    await alpha.start()
    await elapse(10)
    [bounce] = await alpha.recv()
    assert "was refused: policy rule 1" in bounce["body"]


async def test_a_relay_that_is_full_of_files_still_takes_words(world, autojump_clock, tmp_path):
    _, alpha, beta = await star(world, {"limits": {"relayedFilesPerPair": "1m"}})
    await away(beta)
    await alpha.send("pm@beta", "big", attach=[write(tmp_path / "big", 4 * MIB)])
    await elapse(5)
    [row] = await alpha.items("outbox")
    assert row["lastError"] == "the relay hub is full of files for beta"
    assert (await alpha.send("pm@beta", "words", "P2"))["state"] == "relayed"
    await beta.start()
    await elapse(120)
    assert await bodies(beta, "pm") == ["words", "big"]


async def test_words_pass_the_files_that_a_relay_keeps(world, autojump_clock, tmp_path):
    _, alpha, beta = await star(world)
    await away(beta)
    await alpha.send("pm@beta", "big", attach=[write(tmp_path / "big", 8 * MIB)])
    await elapse(5)
    throttle_new_wires(world, MIB)
    await beta.start()
    await alpha.send("pm@beta", "words", "P2", wait=0)
    await elapse(3)
    assert await bodies(beta, "pm") == ["words"]
    await elapse(20)
    assert await bodies(beta, "pm") == ["big"]
    assert uploaded(world, alpha) < 8.2 * MIB


async def test_what_a_relay_lost_is_sent_again(world, autojump_clock, tmp_path):
    hub, alpha, beta = await star(world)
    await away(beta)
    await alpha.send("pm@beta", attach=[write(tmp_path / "big", 2 * MIB)])
    await elapse(5)
    with hub.db:
        hub.db.execute("DELETE FROM parcels WHERE slot GLOB 'xc*' AND number % 5 = 0")
    await beta.start()
    await elapse(120)
    assert len(await beta.recv("pm")) == 1
    assert uploaded(world, alpha) < 3 * MIB
    assert parcels_at(hub) == 0


async def test_a_change_of_route_sends_nothing_that_was_acked(world, autojump_clock, tmp_path):
    alpha, beta = await linked(world)
    await (broker := Broker(world)).connect(alpha, beta)
    throttle(world.wires_between(alpha, beta)[0], MIB)
    await alpha.send("worker@beta", attach=[write(tmp_path / "big", 4 * MIB)], wait=0)
    await elapse(3)
    acked = await done(alpha)
    world.partition(alpha, beta)
    broker.sees = True
    await elapse(60)
    assert len(await beta.recv("worker")) == 1
    assert acked > 2 * MIB
    assert sum(len(each[3]) for each in broker.handed) < 4 * MIB - acked + 100 * KIB


async def test_a_shared_carrier_is_left_room(world, autojump_clock, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.mesh.broker.End.file_room", MIB)
    alpha, beta = await linked(world)
    world.partition(alpha, beta)
    broker = Broker(world)
    broker.drops = True
    await broker.connect(alpha, beta)
    for name, size in (("a", 800 * KIB), ("b", 2 * MIB)):
        await alpha.send("worker@beta", attach=[write(tmp_path / name, size)])
    await elapse(HOUR)
    assert sum(len(each[3]) for each in broker.handed) < 1.1 * MIB + MAX_CHUNK
    rows = await alpha.items("outbox")
    assert rows[1]["lastError"] == "broker has as much of its files as it may keep"
    broker.drops = False
    await elapse(HOUR)
    assert len(await beta.recv("worker")) == 2


@pytest.mark.parametrize("seed", range(4))
async def test_a_carrier_may_drop_repeat_reorder_and_alter(world, autojump_clock, tmp_path, seed):
    alpha, beta = await linked(world)
    world.partition(alpha, beta)
    broker = Broker(world, seed=seed)
    await broker.connect(alpha, beta)
    broker.faults = 0.15
    paths = [Path(write(tmp_path / name, 400 * KIB)) for name in "abc"]
    for path in paths:
        await alpha.send("worker@beta", attach=[str(path)], wait=0)
    for _ in range(120):
        await elapse(30)
        if not await alpha.items("outbox"):
            break
    arrived = [contents(each) for each in await beta.recv("worker")]
    assert arrived == [{path.name: path.read_bytes()} for path in paths]
    await until_swept()
    assert stored(beta) == [400 * KIB] * 3
