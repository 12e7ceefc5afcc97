"""A node on a disk that really has no byte left, and then has room again."""

import json
import re
import time
from contextlib import ExitStack

import pytest

from meshpost.errors import CannotStore
from meshpost.units import MIB
from tests.namespaces import SmallDiskNode
from tests.system.harness import eventually, has_ended, pair

DISK = 48 * MIB
# Each is too large for what is left of a block that the database already has.
BODIES = [f"{n} ".ljust(10_000, ".") for n in range(20)]
FLOORS = pytest.mark.parametrize("floor", ["8m", 0], ids=["with a floor", "with no floor"])


@pytest.fixture(scope="module")
def nodes(make_shared_node, tmp_path_factory):
    with ExitStack() as stack:
        small = SmallDiskNode("small", tmp_path_factory.mktemp("disk"), stack, DISK)
        small.configure()
        roomy = make_shared_node("roomy")
        pair(roomy, small.up())
        yield small, roomy
        assert "Traceback (most recent call last)" not in small.log, small.log[-8000:]


@pytest.fixture
def linked(nodes, floor):
    small, roomy = nodes
    small.configure({"limits": {"freeDisk": floor}})
    if has_ended(small.daemon):
        small.up()
    small.call("reload")
    eventually(lambda: small.sees(roomy) and roomy.sees(small))
    yield nodes
    small.free_disk()


def unread(node, agent):
    return [each.id for each in node.client(agent).inbox()]


def await_verdicts(node):
    eventually(lambda: not node.call("status")["counts"]["queued"], 60)


def assert_rests(*nodes):
    """A node that spins gets far more than this, even on a busy machine."""

    def used():
        return [sum(node.daemon.cpu_times()[:2]) for node in nodes]

    def is_resting():
        before = used()
        time.sleep(1.2)  # Longer than the writer's pause between tries.
        return all(now - then < 0.06 for now, then in zip(used(), before, strict=True))

    eventually(is_resting, 10)


@FLOORS
def test_a_full_receiver_acks_nothing_and_gets_it_all_once_it_has_room(linked, new_agent, floor):
    small, roomy = linked
    worker, sender = new_agent(small), roomy.client(new_agent(roomy))
    early = sender.send(f"{worker}@small", "early", wait=30).id
    small.fill_disk()
    ids = sender.send_many(f"{worker}@small", BODIES)
    why = "small's disk is nearly full" if floor else "small cannot write to its disk"
    eventually(lambda: sender.outbox()[0]["lastError"] == why)
    assert_rests(small, roomy)
    assert [(each["id"], each["state"]) for each in sender.outbox()] == [(i, "queued") for i in ids]
    assert unread(small, worker) == [early]
    assert small.call("trace", id=early)["state"] == "delivered"

    small.free_disk()
    await_verdicts(roomy)
    assert [each.id for each in small.client(worker).receive(limit=100)] == [early, *ids]
    assert sender.inbox() == []


@FLOORS
def test_a_full_sender_gives_no_id_and_keeps_what_it_had_promised(linked, new_agent):
    small, roomy = linked
    to, sender = f"{(worker := new_agent(roomy))}@roomy", small.client(new_agent(small))
    roomy.daemon.suspend()
    try:
        ids = sender.send_many(to, BODIES)
        small.fill_disk()
    finally:
        roomy.daemon.resume()  # Its verdicts come when they cannot be recorded.
    eventually(lambda: unread(roomy, worker) == ids)
    [said] = small.run("send", to, BODIES[0], code=1).stderr.splitlines()
    assert "disk" in said
    assert "Free some" in said
    with pytest.raises(CannotStore):
        sender.send(to, BODIES[0], key="again")
    assert_rests(small, roomy)
    assert [each["id"] for each in sender.outbox()] == ids

    small.free_disk()
    ids.append(sender.send(to, BODIES[0], key="again").id)
    await_verdicts(small)
    assert unread(roomy, worker) == ids
    assert sender.inbox() == []


@pytest.mark.parametrize("floor", ["8m"])
def test_below_the_floor_agents_still_take_and_ack_their_mail(linked, new_agent):
    small, roomy = linked
    worker = new_agent(small)
    sent = roomy.client().send(f"{worker}@small", "early", wait=30)
    small.fill_disk(leaving=4 * MIB)
    with pytest.raises(CannotStore, match="under 8 MiB free"):
        small.client().send(worker, "late")
    assert [each["id"] for each in small.json("recv", "--as", worker)] == [sent.id]
    eventually(lambda: roomy.call("trace", id=sent.id)["state"] == "read")


@pytest.mark.parametrize("floor", ["8m"])
def test_a_reader_that_waits_on_a_full_disk_gets_its_mail_once_there_is_room(linked, new_agent):
    small, _ = linked
    worker = new_agent(small)
    ids = small.client().send_many(worker, BODIES)
    small.fill_disk()
    with pytest.raises(CannotStore, match="Free some disk space"):
        small.client(worker).receive()  # A lease is a write.
    waiting = small.start("--json", "recv", "--as", worker, "--wait", "1m")
    assert_rests(small)
    small.free_disk()
    out, err = waiting.communicate(timeout=60)
    assert waiting.returncode == 0, err
    assert [each["id"] for each in json.loads(out)] == ids


@pytest.mark.parametrize("floor", ["8m"])
@pytest.mark.parametrize("ending", ["kill", "down"])
def test_a_start_on_a_full_disk_serves_or_says_why_not(linked, new_agent, ending):
    """It can serve only if SQLite's working files are still there, and it has nothing to record."""
    small, roomy = linked
    worker, sender = new_agent(small), roomy.client()
    ids = [sender.send(f"{worker}@small", "early", wait=30).id]
    getattr(small, ending)()
    small.fill_disk()
    ids += sender.send_many(f"{worker}@small", BODIES)
    start = small.run("up", "-d", code=None)
    if start.returncode:
        assert re.fullmatch(r"meshpost: .*disk is full.* Free some disk space.*\n", start.stderr)
    else:
        assert unread(small, worker) == ids[:1]
    small.free_disk()
    small.up()  # Which leaves a running node alone.
    await_verdicts(roomy)
    assert unread(small, worker) == ids
