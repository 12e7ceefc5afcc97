"""Files between two linked nodes, in virtual time."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import pytest
import trio

from mesh.transfer.pace import Pace
from meshpost.errors import CannotStore
from meshpost.units import DAY, KIB, MIB
from node.mail import messages
from tests.files.samples import contents, done, stored, throttle, until_swept, write
from tests.node.bad_disk import fail_commits
from tests.node.linked import bodies, linked
from tests.simulation.world import elapse


async def slow_pair(world, rate=MIB, **configs):
    alpha, beta = await linked(world, **configs)
    [wire] = world.wires_between(alpha, beta)
    throttle(wire, rate)
    return alpha, beta, wire


def carried(world):
    return sum(len(wire.carried) for wire in world.wires)


async def test_files_and_folders_arrive_with_their_names_and_modes(world, autojump_clock, tmp_path):
    alpha, beta = await linked(world)
    names = ["tree/a b/ünï 文.txt", "tree/README", "tree/readme", "tree/empty", "tree/run.sh"]
    for name in names:
        write(tmp_path / name, 0 if "empty" in name else 70_000)
    (tmp_path / "tree/run.sh").chmod(0o755)
    write(tmp_path / "plot.png", 3 * MIB)
    expected = {name: (tmp_path / name).read_bytes() for name in [*names, "plot.png"]}

    sent = await alpha.send("worker@beta", attach=["tree/", "plot.png"], cwd=str(tmp_path))
    assert sent["state"] == "delivered"
    [message] = await beta.recv("worker")
    assert contents(message) == expected
    for each in message["attachments"]:
        data = expected[each["name"]]
        assert (each["size"], each["sha256"]) == (len(data), hashlib.sha256(data).hexdigest())
        mode = Path(each["path"]).stat().st_mode & 0o777
        assert mode == (0o555 if each["name"].endswith(".sh") else 0o444)


async def test_the_original_may_change_once_the_id_is_returned(world, autojump_clock, tmp_path):
    alpha, beta = await linked(world)
    await beta.crash()
    original = Path(write(tmp_path / "log"))
    data = original.read_bytes()
    await alpha.send("worker@beta", attach=[str(original)])
    original.write_bytes(b"other")
    await alpha.restart()
    await beta.start()
    await elapse(60)
    assert [contents(each) for each in await beta.recv("worker")] == [{"log": data}]


@pytest.mark.slow
async def test_only_its_own_lane_waits_for_a_file(world, autojump_clock, tmp_path):
    alpha, beta, _ = await slow_pair(world, 100 * KIB)
    await alpha.send("worker@beta", "big", attach=[write(tmp_path / "big", 4 * MIB)], wait=0)
    await alpha.send("worker@beta", "behind", wait=0)
    await elapse(10)
    for how in ({"priority": "P1"}, {"caller": "other"}):
        began = trio.current_time()
        assert (await alpha.send("worker@beta", "past", **how))["state"] == "delivered"
        assert trio.current_time() - began < 1
    small = [write(tmp_path / "small")]
    sent = await alpha.send("worker@beta", "small", caller="third", attach=small, wait=5)
    assert sent["state"] == "delivered"
    assert bodies(await beta.recv("worker")) == ["past", "past", "small"]
    assert 0 < (await alpha.items("outbox"))[0]["progress"]["done"] < 4 * MIB
    await elapse(60)
    assert bodies(await beta.recv("worker")) == ["big", "behind"]


@pytest.mark.slow
async def test_a_very_slow_link_finishes_with_nothing_sent_twice(world, autojump_clock, tmp_path):
    alpha, beta, wire = await slow_pair(world, 6 * KIB)
    await alpha.send("worker@beta", attach=[write(tmp_path / "big", 2 * MIB)], wait=0)
    await elapse(420)
    assert len(await beta.recv("worker")) == 1
    assert not wire.is_cut
    assert len(wire.carried) < 2.1 * MIB


@pytest.mark.slow
@pytest.mark.parametrize("blow", ["sender", "receiver", "link"])
async def test_what_was_acked_is_not_sent_again(world, autojump_clock, tmp_path, blow):
    alpha, beta, wire = await slow_pair(world)
    path = write(tmp_path / "big", 4 * MIB)
    await alpha.send("worker@beta", attach=[path], wait=0)
    await elapse(3)
    acked = await done(alpha)
    assert 2 * MIB < acked < 4 * MIB
    assert await beta.recv("worker") == []
    wire.cut()
    if blow != "link":
        await (alpha if blow == "sender" else beta).restart()
    await elapse(10)
    [message] = await beta.recv("worker")
    assert contents(message) == {"big": Path(path).read_bytes()}
    assert sum(len(w.carried) for w in world.wires if w is not wire) < 4 * MIB - acked + 50 * KIB


async def test_a_blob_is_sent_and_stored_once_for_many_messages(world, autojump_clock, tmp_path):
    alpha, beta = await linked(world)
    await beta.crash()
    path = write(tmp_path / "big", 2 * MIB)
    for sender in ("one", "two", "two"):
        await alpha.send("worker@beta", attach=[path], caller=sender)
    await beta.start()
    await elapse(60)
    await alpha.send("worker@beta", attach=[path])
    await until_swept()
    assert [len(contents(each)["big"]) for each in await beta.recv("worker")] == [2 * MIB] * 4
    assert carried(world) < 2.1 * MIB
    assert stored(alpha) == stored(beta) == [2 * MIB]


@pytest.mark.slow
async def test_a_peer_cannot_tell_what_another_has_sent(world, autojump_clock, tmp_path):
    alpha, beta = await linked(world)
    await world.pair(beta, gamma := await world.add("gamma"))
    path = write(tmp_path / "secret", MIB)
    await alpha.send("worker@beta", attach=[path])
    await gamma.send("worker@beta", attach=[path])
    await until_swept()
    assert len(world.wires_between(beta, gamma)[0].carried) > MIB
    assert stored(beta) == [MIB]


async def test_a_blob_that_was_written_through_its_link_is_sent_again(
    world, autojump_clock, tmp_path
):
    alpha, beta = await linked(world)
    path = write(tmp_path / "data")
    await alpha.send("worker@beta", attach=[path])
    [first] = await beta.recv("worker")
    (view := Path(first["attachments"][0]["path"])).chmod(0o644)
    view.write_bytes(bytes(1_000))
    await alpha.send("worker@beta", attach=[path])
    [second] = await beta.recv("worker")
    assert contents(second) == {"data": Path(path).read_bytes()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("beta_has", "why"),
    [
        ({"policy": [{"attachments": True, "action": "refuse"}]}, "attachments: true"),
        ({"policy": [{"largerThan": "1m", "action": "refuse"}]}, "largerThan: 1 MiB"),
        ({"limits": {"filesSize": "1m"}}, "beta takes up to 1 MiB of files"),
        ({"limits": {"files": 1}}, "beta takes up to 1 files"),
        (
            {
                "policy": [{"attachments": True, "action": "hold"}],
                "limits": {"heldBytesPerPeer": "1m"},
            },
            "holds at most 1 MiB of files",
        ),
    ],
)
async def test_a_refused_message_transfers_nothing(world, autojump_clock, tmp_path, beta_has, why):
    alpha, beta = await linked(world, beta=beta_has)
    files = [write(tmp_path / name, MIB) for name in "ab"]
    sent = await alpha.send("worker@beta", attach=files)
    assert (sent["state"], why in sent["reason"]) == ("refused", True), sent
    assert carried(world) < 20 * KIB
    assert stored(beta) == []
    assert (await alpha.send("worker@beta", "words"))["state"] == "delivered"


async def test_held_files_are_for_the_operator_alone_until_approved(
    world, autojump_clock, tmp_path
):
    alpha, beta = await linked(world, accept=False)
    path = write(tmp_path / "patch")
    sent = await alpha.send("worker@beta", attach=[path])
    assert sent["state"] == "held"
    [held] = await beta.items("held")
    await until_swept()
    assert contents(held) == {"patch": Path(path).read_bytes()}
    assert await beta.recv("worker") == []
    assert not (beta.home.attachments / "default/worker").exists()
    await beta.call("approve", ids=[sent["id"]])
    [message] = await beta.recv("worker")
    assert contents(message) == contents(held)


async def test_an_approval_that_cannot_be_stored_leaves_no_file_with_the_agent(
    world, autojump_clock, tmp_path, nursery
):
    alpha, beta = await linked(world, accept=False)
    sent = await alpha.send("worker@beta", attach=[write(tmp_path / "patch")])
    await until_swept()
    reader = await beta.connect("worker")

    async def wait():
        with suppress(CannotStore):
            await reader.call("receive", wait=60)

    nursery.start_soon(wait)
    await elapse(1)
    with fail_commits(beta.node.store, "SQLITE_FULL"), pytest.raises(CannotStore):
        await beta.call("approve", ids=[sent["id"]])
    assert list((beta.home.attachments / "default/worker").iterdir()) == []


async def test_an_approval_that_a_crash_cut_off_leaves_no_file_with_the_agent(
    world, autojump_clock, tmp_path
):
    alpha, beta = await linked(world, accept=False)
    await alpha.send("worker@beta", attach=[write(tmp_path / "patch")])
    await until_swept()
    [held] = await beta.items("held")
    # What the approval's transaction does for a reader that waits, before its commit.
    shown = beta.node.mailer.show(beta.db, messages.get(beta.db, 1), "worker", False)
    assert contents(shown) == contents(held)

    await beta.restart()
    assert list((beta.home.attachments / "default/worker").iterdir()) == []
    assert Path(held["attachments"][0]["path"]).exists()


async def test_held_files_wait_for_room_in_the_quota_and_go_when_denied(
    world, autojump_clock, tmp_path
):
    alpha, beta = await linked(world, beta={"limits": {"heldBytesPerPeer": "1m"}}, accept=False)
    first = await alpha.send("worker@beta", attach=[write(tmp_path / "a", 700_000)])
    second = await alpha.send("worker@beta", attach=[write(tmp_path / "b", 700_001)])
    assert second["waitingFor"] == "beta holds too many files from alpha"
    assert (await alpha.send("worker@beta", "words", "P2"))["state"] == "held"
    assert stored(beta) == [700_000]
    await beta.call("deny", ids=[first["id"]])
    await elapse(60)
    assert await alpha.state(second) == "held"
    assert stored(beta) == [700_001]


async def test_unread_files_over_the_quota_keep_neither_words_nor_small_files_out(
    world, autojump_clock, tmp_path
):
    alpha, beta = await linked(world, beta={"limits": {"unreadBytesPerAgent": "1m"}})
    for name, size in (("huge", 2 * MIB), ("small", 1_000)):
        sent = await alpha.send("worker@beta", attach=[write(tmp_path / name, size)])
        assert sent["state"] == "delivered"
    assert (await alpha.send("worker@beta", "words"))["state"] == "delivered"
    sent = await alpha.send("worker@beta", attach=[write(tmp_path / "again", 2 * MIB)])
    assert sent["waitingFor"] == "worker@beta has too many unread files"
    assert len(await beta.recv("worker")) == 3
    await elapse(60)
    assert await alpha.state(sent) == "delivered"


@pytest.mark.slow
async def test_a_full_disk_puts_files_off_and_says_so(world, autojump_clock, tmp_path):
    alpha, beta, _ = await slow_pair(world)
    beta.free_disk = 65 * MIB
    sent = await alpha.send("worker@beta", attach=[write(tmp_path / "big", 4 * MIB)])
    assert sent["waitingFor"] == "beta's disk has no room for 4 MiB of files"
    beta.free_disk = 100 * MIB
    await elapse(2)
    [row] = await alpha.items("outbox")
    assert (row["lastError"], row["progress"]["done"] > 0) == (None, True)
    beta.free_disk = 0
    await elapse(30)
    [row] = await alpha.items("outbox")
    assert "beta cannot write the files to its disk" in row["lastError"]
    assert await beta.recv("worker") == []
    beta.free_disk = 100 * MIB
    await elapse(60)
    assert len(await beta.recv("worker")) == 1
    assert carried(world) < 5 * MIB  # Only what was on its way then went twice.


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "why"),
    [
        (lambda blob: blob.write_bytes(bytes(1_000)), "'data' does not have the SHA-256"),
        (lambda blob: os.truncate(blob, 10), "alpha cannot read its own copy"),
        (Path.unlink, "alpha cannot read its own copy"),
    ],
)
async def test_a_damaged_copy_bounces_and_is_never_handed_over(
    world, autojump_clock, tmp_path, damage, why
):
    alpha, beta = await linked(world)
    await beta.crash()
    await alpha.send("worker@beta", attach=[write(tmp_path / "data")])
    await alpha.send("worker@beta", "next")
    [blob] = (alpha.home.files / "blobs").iterdir()
    blob.chmod(0o644)
    damage(blob)
    await beta.start()
    await elapse(60)
    [bounce] = await alpha.recv()
    assert why in bounce["body"]
    assert bounce["attachments"] == []
    assert bodies(await beta.recv("worker")) == ["next"]
    assert stored(beta) == []


@pytest.mark.slow
@pytest.mark.parametrize("end", ["cancelled", "expired"])
async def test_a_transfer_that_ends_early_leaves_nothing_and_frees_its_lane(
    world, autojump_clock, tmp_path, end
):
    alpha, beta, wire = await slow_pair(world, 100 * KIB)
    big = [write(tmp_path / "big", 4 * MIB)]
    sent = await alpha.send("worker@beta", attach=big, wait=0, ttl=10)
    await alpha.send("worker@beta", "next", wait=0)
    await elapse(5)
    assert stored(beta)
    if end == "cancelled":
        await alpha.call("cancel", id=sent["id"])
    await elapse(60)
    assert await alpha.state(sent) == end
    assert bodies(await beta.recv("worker")) == ["next"]
    assert stored(beta) == []
    assert len(wire.carried) < 1.5 * MIB


@pytest.mark.slow
async def test_a_blob_is_pruned_with_the_last_message_that_uses_it(world, autojump_clock, tmp_path):
    alpha = await world.add("alpha", {"limits": {"retention": "10m"}})
    for name in ("one", "two"):
        await alpha.call("agents.add", name=name)
        await alpha.send(name, attach=[write(tmp_path / "data")])
    [first] = await alpha.recv("one")
    await elapse(DAY / 24)
    assert stored(alpha) == [1_000]
    assert not Path(first["attachments"][0]["path"]).exists()
    [second] = await alpha.recv("two")
    assert len(contents(second)["data"]) == 1_000
    await elapse(DAY / 24)
    assert stored(alpha) == []
    assert not list(alpha.home.attachments.glob("*/*/*"))


@pytest.mark.slow
async def test_many_messages_with_files_keep_their_order(world, autojump_clock, tmp_path):
    alpha, beta = await linked(world)
    await beta.crash()
    for at in range(60):
        files = [write(tmp_path / str(at), 50_000 - 800 * at)] if at % 3 else []
        await alpha.send("worker@beta", str(at), attach=files)
    await beta.start()
    await elapse(60)
    assert bodies(await beta.recv("worker")) == list(map(str, range(60)))


@pytest.mark.slow
async def test_a_transfer_is_stuck_only_when_it_does_not_move(
    world, autojump_clock, tmp_path, monkeypatch
):
    alpha, _, _ = await slow_pair(world, 10 * KIB)
    await alpha.send("worker@beta", attach=[write(tmp_path / "big", 2 * MIB)], wait=0)
    await elapse(100)
    assert (await alpha.call("status"))["stuck"] == []
    monkeypatch.setattr(Pace, "next_size", 0)
    await elapse(100)
    [stall] = (await alpha.call("status"))["stuck"]
    assert "worker@beta" in stall["what"]
