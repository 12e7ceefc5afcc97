"""Orders of events that could leave a lane waiting for good, or stop a node."""

import errno
import sqlite3
from pathlib import Path

import pytest
import trio

from envelope.transfer import Chunk
from mesh.peers import peers
from mesh.transfer.lineup import IN_A_LANE
from meshpost.units import MIB
from node.files.blobs import Blobs
from node.files.partial import Partial
from tests.files.samples import stored, throttle, until_swept, write
from tests.files.test_bad_input import chunk, joined, offer, refusal, with_files
from tests.mesh.bare_peer import letter
from tests.mesh.shapes import star
from tests.node.linked import bodies, linked
from tests.simulation.world import elapse, settle, without_a_thread

QUOTA = {"limits": {"unreadBytesPerAgent": 10_000}}


async def read_for(node, agent, seconds):
    got = []
    for _ in range(seconds // 10):
        await elapse(10)
        got += bodies(await node.recv(agent))
    return got


async def send_each(node, to, folder, names):
    for name in names:
        await node.send(to, name, attach=[write(folder / name, 6_000)], wait=0)


def failing(times, code, function):
    errors = [OSError(code, "it failed")] * times

    def fail_at_first(*args, **terms):
        if errors:
            raise errors.pop()
        return function(*args, **terms)

    return fail_at_first


@pytest.mark.slow
async def test_a_letter_that_is_put_off_is_not_shut_out_by_those_behind_it(
    world, autojump_clock, tmp_path
):
    alpha, beta = await linked(world, beta={"limits": QUOTA["limits"] | {"unreadPerAgent": 1}})
    await beta.crash()
    texts, names = list("abcdefghijkl"), [str(at) for at in range(IN_A_LANE + 1)]
    for text in texts:
        await alpha.send("worker@beta", text, wait=0)
    await send_each(alpha, "worker@beta", tmp_path, names)
    await beta.start()
    assert await read_for(beta, "worker", 1_200) == texts + names


async def test_files_that_are_sent_again_get_the_room_that_later_ones_took(
    world, autojump_clock, tmp_path
):
    alpha, beta = await linked(world, beta=QUOTA)
    beta.db.backup(copy := sqlite3.connect(":memory:"))
    await send_each(alpha, "worker@beta", tmp_path, ["lost"])
    await beta.crash()
    copy.backup(beta.db)
    await send_each(alpha, "worker@beta", tmp_path, ["later"])
    await beta.start()
    assert await read_for(beta, "worker", 120) == ["lost", "later"]


@pytest.mark.slow
async def test_files_left_with_a_relay_do_not_take_the_room_of_earlier_ones(
    world, autojump_clock, tmp_path
):
    _, alpha, beta = await star(world)
    await beta.reload({"node": {"listen": "none"}, "agents": {"pm": {}}} | QUOTA)
    await send_each(alpha, "pm@beta", tmp_path, ["unread"])
    await beta.crash()
    await elapse(1)
    await alpha.send("pm@beta", "large", attach=[write(tmp_path / "large", 9_000)])
    await alpha.send("pm@beta", "small", attach=[write(tmp_path / "small", 2_000)])
    await beta.start()
    assert await read_for(beta, "pm", 200) == ["unread", "large", "small"]


async def test_urgent_files_do_not_wait_for_other_mail_that_has_them_too(
    world, autojump_clock, tmp_path
):
    alpha, beta = await linked(world)
    throttle(world.wires_between(alpha, beta)[0], MIB)
    big, shared = write(tmp_path / "big", 8 * MIB), write(tmp_path / "shared", MIB)
    await alpha.send("worker@beta", attach=[big, shared], wait=0)
    sent = await alpha.send("worker@beta", "urgent", "P1", attach=[shared], wait=3)
    assert sent["state"] == "delivered"


async def test_a_lack_of_descriptors_is_waited_out(world, autojump_clock, tmp_path, monkeypatch):
    monkeypatch.setattr(Blobs, "read", failing(2, errno.EMFILE, Blobs.read))
    alpha, beta = await linked(world)
    await send_each(alpha, "worker@beta", tmp_path, ["one"])
    assert await read_for(beta, "worker", 20) == ["one"]


async def test_a_sweep_that_fails_is_tried_again(world, autojump_clock, tmp_path, monkeypatch):
    alpha, beta = await linked(world, accept=False)
    sent = await alpha.send("worker@beta", attach=[write(tmp_path / "one")])
    await until_swept()
    monkeypatch.setattr(Blobs, "discard", failing(1, errno.EMFILE, Blobs.discard))
    await beta.call("deny", ids=[sent["id"]])
    await elapse(120)
    assert stored(beta) == []


async def test_a_full_disk_does_not_keep_blobs_from_going(
    world, autojump_clock, tmp_path, monkeypatch
):
    alpha, beta = await linked(world, accept=False)
    sent = await alpha.send("worker@beta", attach=[write(tmp_path / "one")])
    monkeypatch.setattr(Path, "replace", failing(9, errno.ENOSPC, Path.replace))
    await beta.call("deny", ids=[sent["id"]])
    await until_swept()
    assert stored(beta) == []


async def test_a_verdict_on_files_needs_no_new_file_on_the_disk(world, autojump_clock, monkeypatch):
    alpha, peer = await joined(world)
    monkeypatch.setattr(Path, "touch", failing(9, errno.ENOSPC, Path.touch))
    await peer.post({"type": "mail+files", "letters": [with_files("x")]})
    assert (await peer.expect("verdicts"))["receipts"][0]["says"] == "later"
    ignores_case = (alpha.home.path / "NODE.YAML").exists()
    assert alpha.node.mailer.copier.blobs.ignores_case == ignores_case


@pytest.fixture
def slow_check(monkeypatch):
    """The check of a transfer's hashes takes ten seconds."""

    async def offload(work):
        if getattr(work, "__func__", None) is Partial.first_wrong:
            await trio.sleep(10)
        return await without_a_thread(work)

    monkeypatch.setattr("tests.simulation.world.without_a_thread", offload)


async def test_wrong_bytes_do_not_count_against_a_new_offer_of_other_files(
    world, autojump_clock, slow_check
):
    alpha, peer = await joined(world)
    await offer(peer, wire := with_files("x"))
    await chunk(peer, wire, b"evil")
    await elapse(1)
    await offer(peer, other := with_files("y") | {"id": wire["id"]})
    await chunk(peer, other, b"data")
    await elapse(11)
    await peer.post({"type": "mail+files", "letters": [other]})
    await settle()
    assert len(await alpha.recv()) == 1


async def test_wrong_bytes_for_a_letter_that_came_without_its_files_are_dropped(
    world, autojump_clock
):
    alpha, peer = await joined(world)
    await offer(peer, wire := with_files("x"))
    await peer.expect("transfer")
    await peer.post({"type": "mail", "letters": [wire | {"files": None}]})
    await peer.expect("verdicts")
    await chunk(peer, wire, b"evil")
    await until_swept()
    assert ([each["attachments"] for each in await alpha.recv()], stored(alpha)) == ([[]], [])


async def test_a_chunk_may_come_while_the_node_stops(world, autojump_clock):
    alpha, peer = await joined(world)
    await offer(peer, wire := with_files("x"))
    await elapse(1)
    receiver, sender = alpha.node.this_node.local_files, peers.by_name(alpha.db, "bare")
    await alpha.crash()
    answers = []
    await receiver.take(sender, Chunk(wire["id"], 1, 0, b"data"), answers.append, False)
    await elapse(1)
    assert answers == []


async def test_a_withdrawal_during_the_check_leaves_nothing(world, autojump_clock, slow_check):
    alpha, peer = await joined(world)
    await offer(peer, wire := with_files("x", data=b""))
    await elapse(1)
    withdrawal = {"id": wire["id"], "says": "withdraw"}
    await peer.post({"type": "receipts", "receipts": [withdrawal], "last": 1})
    await elapse(60)
    assert stored(alpha) == []


async def test_a_letter_refused_at_its_offer_lets_none_pass_an_earlier_one(world, autojump_clock):
    _, peer = await joined(world)
    first, refused = letter("first"), with_files("../bad")
    await offer(peer, refused)
    await refusal(peer)
    letters = [refused | {"after": first["id"]}, letter("third", after=refused["id"])]
    await peer.post({"type": "mail+files", "letters": letters})
    assert (await peer.expect("verdicts"))["receipts"][1]["says"] == "later"
    await peer.post({"type": "mail+files", "letters": [first, *letters]})
    says = [each["says"] for each in (await peer.expect("verdicts"))["receipts"]]
    assert says == ["delivered", "refused", "delivered"]
