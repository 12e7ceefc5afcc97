"""Mail and receipts on their way between two nodes."""

import logging

import pytest
import trio

from envelope.backoff import Backoff
from mesh.delivery.window import WINDOW_MESSAGES
from meshpost.errors import CannotStore
from meshpost.units import DAY, HOUR
from tests.mesh.bare_peer import letter
from tests.node.bad_disk import fail_commits
from tests.simulation.world import elapse, settle


def numbered(count):
    return [str(number) for number in range(count)]


async def bodies(node, agent=None):
    return [each["body"] for each in await node.recv(agent)]


def arrived(node):
    return node.db.execute("SELECT count(*) FROM mailbox").fetchone()[0]


@pytest.mark.slow
async def test_a_p0_overtakes_a_backlog(world, linked, autojump_clock):
    alpha, beta = linked
    [wire] = world.wires_between(alpha, beta)
    wire.stall(beta)  # No verdict comes back, so the window stays full.
    await alpha.call("send.many", to="user@beta", bodies=numbered(1000))
    await alpha.send("user@beta", "urgent", "P0", wait=0)
    assert arrived(beta) == WINDOW_MESSAGES + 1
    assert (await beta.recv(limit=1))[0]["body"] == "urgent"
    wire.resume()
    await settle()
    assert await bodies(beta) == numbered(1000)


async def test_later_holds_back_one_recipient_and_keeps_its_order(world, autojump_clock):
    alpha = await world.add("alpha")
    beta = await world.add("beta", {"limits": {"unreadPerAgent": 3}})
    await world.pair(alpha, beta)
    await beta.call("agents.add", name="slow")
    await alpha.call("send.many", to="slow@beta", bodies=numbered(10))
    await settle()
    assert (await alpha.send("user@beta"))["state"] == "delivered"
    got = []
    for _ in range(4):
        got.append(await bodies(beta, "slow"))
        await elapse(30)
    assert got == [["0", "1", "2"], ["3", "4", "5"], ["6", "7", "8"], ["9"]]


async def test_a_letter_is_not_stored_before_the_one_that_it_follows(bare, autojump_clock):
    alpha, peer = bare
    first = letter("first")
    second = letter("second", after=first["id"])
    for letters, says in (([second], ["later"]), ([first, second], ["delivered"] * 2)):
        await peer.post({"type": "mail", "letters": letters})
        assert [each["says"] for each in (await peer.expect("verdicts"))["receipts"]] == says
    assert await bodies(alpha) == ["first", "second"]


async def test_a_commit_that_fails_makes_the_courier_skip_nothing(
    bare, monkeypatch, autojump_clock
):
    monkeypatch.setattr("mesh.delivery.window.LATER_BACKOFF", Backoff(first=10, factor=1, cap=10))
    alpha, peer = bare
    await alpha.send("full@bare", wait=0)
    [put_off] = (await peer.expect("mail"))["letters"]
    await peer.post({"type": "verdicts", "receipts": [{"id": put_off["id"], "says": "later"}]})
    await settle()

    with fail_commits(alpha.node.store, "SQLITE_FULL"), pytest.raises(CannotStore):
        await alpha.send("full@bare", wait=0)
    await alpha.send("user@bare", "first", wait=0)
    await alpha.send("user@bare", "second", wait=0)
    mail = (await peer.expect("mail"))["letters"]
    assert [each["body"] for each in mail if each["to"] == "user"] == ["first", "second"]


@pytest.mark.slow
async def test_a_peer_down_for_days_is_tried_by_the_backoff_not_by_the_message(
    world, linked, caplog, autojump_clock
):
    alpha, beta = linked
    caplog.set_level(logging.INFO)
    await beta.crash()
    for start in range(0, 10_000, 1000):
        await alpha.call("send.many", to="user@beta", bodies=numbered(10_000)[start : start + 1000])
    await elapse(HOUR / 4)
    alpha.clock_offset += 3 * DAY
    await elapse(HOUR / 4)
    assert 60 <= len(world.dials) <= 150  # Two a minute, and up to twice that with jitter.
    assert len(caplog.records) <= 3
    assert alpha.db.execute("SELECT max(transmissions) FROM outbox").fetchone() == (0,)

    await beta.start()
    assert arrived(beta) == 10_000
    assert await bodies(beta) == numbered(1000)


@pytest.mark.slow
async def test_a_sender_whose_peer_cannot_write_keeps_its_mail_and_does_not_spin(
    world, linked, caplog, autojump_clock
):
    alpha, beta = linked
    caplog.set_level(logging.INFO)
    beta.db.execute("PRAGMA max_page_count=1")
    sent = await alpha.send("user@beta", "x" * 100_000, wait=0)
    await elapse(600)
    assert await alpha.state(sent) == "queued"
    assert len(world.dials) <= 120
    assert len(caplog.records) <= 20

    beta.db.execute("PRAGMA max_page_count=1000000")
    await elapse(35)
    assert len(await beta.recv()) == 1
    assert "is offline" not in caplog.text


async def test_a_lost_verdict_makes_no_second_copy(world, linked, autojump_clock):
    alpha, beta = linked
    [wire] = world.wires_between(alpha, beta)
    wire.stall(beta)
    sent = await alpha.send("user@beta", wait=0)
    assert (arrived(beta), await alpha.state(sent)) == (1, "queued")
    wire.cut()
    await elapse(1)
    assert (arrived(beta), await alpha.state(sent)) == (1, "delivered")


@pytest.mark.parametrize("lost", ["the receipt", "its confirmation"])
async def test_a_receipt_outlasts_a_cut_and_a_crash(world, linked, lost, autojump_clock):
    alpha, beta = linked
    sent = await alpha.send("user@beta")
    world.wires_between(alpha, beta)[0].stall(beta if lost == "the receipt" else alpha)
    await beta.recv()
    assert beta.db.execute("SELECT count(*) FROM receipts").fetchone() == (1,)
    await beta.restart()
    await elapse(1)
    events = [each["event"] for each in (await alpha.call("trace", id=sent["id"]))["events"]]
    assert events == ["queued", "delivered", "read"]
    assert beta.db.execute("SELECT count(*) FROM receipts").fetchone() == (0,)


async def test_a_confirmed_receipt_is_not_sent_again(bare, autojump_clock):
    alpha, peer = bare
    await peer.post({"type": "mail", "letters": [letter()]})
    await peer.expect("verdicts")
    await alpha.recv()
    await peer.post({"type": "confirm", "last": (await peer.expect("receipts"))["last"]})
    with trio.move_on_after(5) as quiet:
        await peer.expect("receipts")
    assert quiet.cancelled_caught


@pytest.mark.parametrize("skew", [-30 * DAY, 30 * DAY])
async def test_a_lifetime_holds_between_clocks_that_disagree(world, skew, autojump_clock):
    alpha, beta = await world.add("alpha"), await world.add("beta", start=False)
    beta.clock_offset = skew
    await world.pair(alpha, await beta.start(), accept=False)
    sent = await alpha.send("user@beta", ttl=60)
    await elapse(59)
    assert await alpha.state(sent) == "held"
    await elapse(2)
    assert await alpha.state(sent) == "expired"


async def test_order_does_not_come_from_the_clock(world, linked, autojump_clock):
    alpha, beta = linked
    world.partition(alpha, beta)
    for body in numbered(3):
        await alpha.send("user@beta", body)
        alpha.clock_offset -= HOUR
    world.heal()
    await elapse(5)
    assert await bodies(beta) == numbered(3)


async def test_a_clock_that_is_set_back_does_not_lengthen_a_lifetime(world, linked, autojump_clock):
    alpha, beta = linked
    await beta.call("peers.set", name="alpha", standing="hold")
    world.partition(alpha, beta)
    await alpha.send("user@beta", ttl=300, wait=0)
    alpha.clock_offset -= HOUR
    world.heal()
    await elapse(100)
    assert len(await beta.items("held")) == 1
    await elapse(300)
    assert await beta.items("held") == []
