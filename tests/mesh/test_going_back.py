"""A home that goes back to an earlier state: its peers send again what it has lost."""

import sqlite3

import pytest

import mesh.delivery.restoring
from envelope.card import Card
from envelope.marks import Mark, Progress
from mesh.delivery import marks
from node.mail import messages
from tests.mesh.broker import Broker
from tests.mesh.shapes import HIDDEN, bodies, join, known, star
from tests.simulation.world import elapse

pytestmark = pytest.mark.slow

PM = {"agents": {"pm": {}}}


def copy_of(node):
    node.db.backup(copy := sqlite3.connect(":memory:"))
    return copy


async def put_back(node, copy):
    await node.crash()
    copy.backup(node.db)


async def inbox(node, agent=None):
    return [(each["body"], each["redelivered"]) for each in await node.recv(agent)]


@pytest.fixture(params=["link", "relay"])
async def pair(request, world, autojump_clock):
    """A sender, and the node that goes back."""
    if request.param == "relay":
        return (await star(world))[1:]
    alpha, beta = await world.add("alpha", PM), await world.add("beta", PM)
    await world.pair(alpha, beta)
    return alpha, beta


@pytest.mark.parametrize("restarts", [0, 2])
async def test_lost_mail_comes_again_once_and_ahead_of_later_mail(pair, autojump_clock, restarts):
    alpha, beta = pair
    await alpha.send("pm@beta", "kept")
    await elapse(1)
    copy = copy_of(beta)
    for _ in range(restarts):
        await beta.restart()
    await alpha.send("user@beta", "read")
    lost = [await alpha.send("pm@beta", body) for body in ("one", "two")]
    await elapse(5)
    assert await bodies(beta) == ["read"]
    await elapse(1)
    await put_back(beta, copy)
    await alpha.send("pm@beta", "new")
    await beta.start()
    await elapse(10)

    expected = [("kept", True), ("one", True), ("two", True), ("new", False)]
    assert await inbox(beta, "pm") == expected
    [notice] = await bodies(beta)
    assert "no longer has mail that it took from alpha" in notice
    await elapse(5)
    assert [await alpha.state(each) for each in lost] == ["read"] * 2
    assert ((await known(alpha))["beta"]["queued"], await bodies(alpha)) == (0, [])


async def test_it_needs_no_new_mail_and_restore_needs_no_notice(pair, autojump_clock):
    alpha, beta = pair
    copy = copy_of(beta)
    await alpha.send("pm@beta", "lost")
    await elapse(1)
    await put_back(beta, copy)
    mesh.delivery.restoring.resume(beta.db, beta.now())
    await beta.start()
    await elapse(10)
    assert (await inbox(beta, "pm"), await bodies(beta)) == ([("lost", True)], [])


async def test_a_restart_sends_nothing_again(pair, autojump_clock):
    alpha, beta = pair
    sent = []
    for node in (beta, alpha, beta, beta):
        sent.append(await alpha.send("pm@beta"))
        await elapse(1)
        node.clock_offset -= 60
        await node.restart()
        await elapse(40)
    assert (await inbox(beta, "pm"), await bodies(beta)) == ([("hello", False)] * 4, [])
    assert alpha.db.execute("SELECT sum(losses) FROM peers").fetchone() == (0,)


async def test_held_mail_is_held_again_even_if_it_was_approved(pair, autojump_clock):
    alpha, beta = pair
    await beta.call("peers.set", name="alpha", standing="hold")
    approved = await alpha.send("pm@beta", "approved since")
    await elapse(1)
    copy = copy_of(beta)
    held = await alpha.send("pm@beta", "held since")
    await beta.call("approve", ids=[approved["id"]])
    await elapse(1)
    assert await alpha.state(approved) == "delivered"
    await put_back(beta, copy)
    await beta.start()
    await elapse(10)
    assert [each["id"] for each in await beta.items("held")] == [approved["id"], held["id"]]
    assert [await alpha.state(each) for each in (approved, held)] == ["held"] * 2
    assert await bodies(beta, "pm") == []


async def test_news_of_its_own_mail_comes_again(pair, autojump_clock):
    alpha, beta = pair
    read = await beta.send("pm@alpha")
    await elapse(1)
    await alpha.call("peers.set", name="beta", standing="hold")
    denied = await beta.send("pm@alpha")
    await elapse(1)
    copy = copy_of(beta)
    await alpha.recv("pm")
    await alpha.call("deny", ids=[denied["id"]])
    await alpha.send("pm@beta")
    await elapse(1)
    await put_back(beta, copy)
    await beta.start()
    await elapse(10)
    assert [await beta.state(each) for each in (read, denied)] == ["read", "refused"]


async def test_an_open_task_is_given_again_and_a_finished_one_is_not(pair, autojump_clock):
    alpha, beta = pair
    copy = copy_of(beta)
    for body in ("finished", "open"):
        await alpha.call("task", to="pm@beta", body=body)
    await elapse(1)
    finished, _ = await beta.recv("pm")
    await beta.call("done", run=finished["data"]["run"])
    await elapse(10)
    await put_back(beta, copy)
    await beta.start()
    await elapse(10)
    [again] = await beta.recv("pm")
    assert (again["body"].split()[0], again["redelivered"]) == ("open", True)
    await beta.call("done", run=again["data"]["run"])
    await elapse(10)
    assert await alpha.items("tasks") == []


async def test_a_channel_gets_its_member_back(linked, autojump_clock):
    alpha, beta = linked
    copy = copy_of(beta)
    await alpha.call("channel.join", channel="#project@beta")
    await elapse(1)
    await put_back(beta, copy)
    await beta.start()
    await elapse(10)
    await beta.send("#project", "a post")
    assert await bodies(alpha) == ["a post"]


async def test_lost_mail_that_cannot_come_again_bounces(pair, autojump_clock):
    alpha, beta = pair
    kept = await alpha.send("pm@beta", "kept", ttl=60)
    await elapse(1)
    copy = copy_of(beta)
    late, pruned = await alpha.send("pm@beta", "late", ttl=60), await alpha.send("pm@beta", "x")
    await elapse(100)
    number = messages.numbers_of(alpha.db, [pruned["id"]], 0)[pruned["id"]]
    await alpha.node.store.run(lambda tx: messages.drop_contents(tx, [number]))
    await put_back(beta, copy)
    await beta.start()
    await elapse(10)
    states = [await alpha.state(each) for each in (kept, late, pruned)]
    assert states == ["delivered", "expired", "failed"]
    assert {each["replyTo"] for each in await alpha.recv()} == {late["id"], pruned["id"]}
    assert await bodies(beta, "pm") == ["kept"]


async def test_a_verdict_from_before_does_not_pass_for_delivery(world, autojump_clock):
    hub = await world.add("hub")
    alpha, beta = await world.add("alpha", HIDDEN), await world.add("beta", HIDDEN)
    for node in (alpha, beta):
        await join(hub, node)
    await (broker := Broker(world)).connect(alpha, beta)
    copy = copy_of(beta)
    sent = await alpha.send("pm@beta", "lost")
    await elapse(1)
    verdicts = [each for each in broker.handed if each[1] == beta.keys.public]
    await put_back(beta, copy)
    beta.free_disk = 0  # So that the message stays queued.
    await broker.connect(await beta.start())
    await elapse(30)
    for each in verdicts:
        broker.play(each)
    await elapse(1)
    assert await alpha.state(sent) in ("queued", "relayed")
    beta.free_disk = 1 << 40
    await elapse(120)
    assert await bodies(beta, "pm") == ["lost"]


async def test_the_operator_hears_which_peers_are_too_old_to_send_again(world, autojump_clock):
    alpha, beta, old = [await world.add(name) for name in ("alpha", "beta", "old")]
    for node in (alpha, old):
        await world.pair(beta, node)
    await old.crash()
    card = Card.issue(old.keys, "old", [], 1)
    beta.db.execute("UPDATE peers SET card = ? WHERE name = 'old'", (card.signed,))
    copy = copy_of(beta)
    await alpha.send("user@beta")
    await put_back(beta, copy)
    await beta.start()
    await elapse(10)
    notice, _ = await bodies(beta)
    assert "came since from old is lost" in notice


async def test_old_marks_are_forgotten(linked, autojump_clock, monkeypatch):
    alpha, beta = linked
    monkeypatch.setattr(marks, "KEPT_STARTS", 2)
    for _ in range(4):
        await alpha.send("user@beta")
        await elapse(5)
        await beta.restart()
    assert beta.db.execute("SELECT count(*) FROM marks").fetchone() == (2,)


@pytest.mark.parametrize(
    ("progress", "is_loss", "continues"),
    [
        (Progress(), False, True),
        (Progress(Mark(1, 7), Mark(1, 6)), False, True),
        (Progress(Mark(2, 10), Mark(1, 9)), False, True),
        (Progress(Mark(2, 10), Mark(1, 5)), True, False),
        (Progress(Mark(1, 6), Mark(1, 5), lost=True), True, False),
        (Progress(Mark(2, 10)), False, False),
    ],
    ids=["first release", "late", "restart", "older question", "same start", "unknown"],
)
def test_what_an_answer_proves(progress, is_loss, continues):
    heard = Mark(1, 9)
    assert (progress.shows_loss_of(heard), progress.continues(heard)) == (is_loss, continues)
