"""The mail core with a kind that it has never heard of, and nodes that differ in their features."""

import random
import sqlite3
from contextlib import suppress

import pytest

from envelope.letter import Letter
from envelope.message import Draft, Message
from mesh.peers import peers
from meshpost import Refused
from meshpost.protocol.ids import new_id
from node.daemon import assembly
from node.mail import sending
from node.mail.handler import Handler
from node.mail.judging import Judge
from node.mail.kinds import HANDLERS
from tests.node.linked import bodies, linked
from tests.simulation.world import elapse, peer_of, settle


class VoteHandler(Handler):
    """Each sender has one vote, which is counted and then wakes its recipient."""

    feature = "votes"
    kinds = ("vote",)

    def examine(self, db, origin, message, facts):
        voted = db.execute("SELECT 1 FROM votes WHERE voter = ?", (message.source,)).fetchone()
        return facts._replace(fault="You have voted.") if voted else facts

    def deliver(self, tx, number, message, activation):
        tx.db.execute("INSERT INTO votes VALUES (?, ?)", (message.source, message.body))
        return message

    def undelivered(self, tx, number, message, end, bounce):
        return bounce and bounce._replace(what="vote for")


@pytest.fixture
def install(monkeypatch):
    """Restart a node with or without the new kind."""

    async def restart(node, votes=True):
        node.db.execute("CREATE TABLE IF NOT EXISTS votes (voter, choice)")
        with monkeypatch.context() as patch:
            patch.setattr(assembly, "HANDLERS", [*HANDLERS, VoteHandler] if votes else HANDLERS)
            await node.restart()
        await elapse(60)

    return restart


async def vote(node, *choices):
    def work(tx):
        for choice in choices:
            draft = Draft("user", "worker@beta", choice, kind="vote")
            sending.submit(tx, node.node.mail, draft, [choice])

    await node.node.store.run(work)
    await settle()


def letter(node, kind="message", to="worker", sender="user", reply_to=None, **extra):
    own_id, now = new_id(), node.now()
    heading = (own_id, kind, sender, "alpha", to, "beta", 3, now, now + 600, own_id, reply_to)
    return Letter(Message(*heading, None, 0, False, None, "text"), **extra)


async def take(node, *letters):
    peer = peers.named(node.db, "alpha")
    return await node.node.store.run(lambda tx: node.node.mailer.take(tx, peer, letters))


@pytest.mark.slow
async def test_a_new_kind_needs_only_its_handler(world, install, autojump_clock):
    alpha, beta = await linked(world)
    for node in (alpha, beta):
        await install(node)
    await vote(alpha, "yes", "no")  # In one envelope.
    assert beta.db.execute("SELECT * FROM votes").fetchall() == [("user@alpha", "yes")]
    assert bodies(await beta.recv("worker")) == ["yes"]
    [bounce] = bodies(await alpha.recv())
    assert bounce.startswith("Your vote for worker@beta was refused: You have voted.")


@pytest.mark.slow
async def test_a_peer_that_is_too_old_is_named_before_anything_is_sent(
    world, install, autojump_clock
):
    alpha, beta = await linked(world)
    await install(alpha)
    with pytest.raises(Refused, match="beta is too old for this: it lacks votes"):
        await vote(alpha, "yes")
    assert await alpha.items("outbox") == [] == await beta.recv("worker")

    draft = Draft("user", "worker@beta", "yes", kind="vote", automatic=True)
    await alpha.node.store.run(lambda tx: alpha.node.mailer.notify(tx, draft))
    [bounce] = bodies(await alpha.recv())
    assert "beta is too old for this" in bounce

    await install(beta)
    assert "votes" in (await peer_of(alpha, beta))["features"]
    await vote(alpha, "yes")
    assert bodies(await beta.recv("worker")) == ["yes"]


@pytest.mark.slow
async def test_queued_mail_bounces_if_its_peer_is_downgraded(world, install, autojump_clock):
    alpha, beta = await linked(world)
    for node in (alpha, beta):
        await install(node)
    world.partition(alpha, beta)
    await vote(alpha, "yes")
    await install(beta, votes=False)
    world.heal()
    await elapse(120)
    assert await beta.recv("worker") == []
    [bounce] = bodies(await alpha.recv())
    assert "was refused: beta is too old for this: it lacks votes" in bounce


@pytest.mark.parametrize(("accept", "state"), [(True, "delivered"), (False, "held")])
async def test_a_verdict_names_the_fields_that_were_ignored(world, autojump_clock, accept, state):
    _, beta = await linked(world)
    await beta.call("peers.set", name="alpha", standing="accept" if accept else "hold")
    odd = letter(beta, ignored=["attachments"])
    first, plain, repeat = await take(beta, odd, letter(beta), odd)
    assert first.says == plain.says == state
    assert "beta ignored" in first.reason and "'attachments'" in first.reason
    assert "ignored" not in (plain.reason or "")
    assert [repeat] == [first] == await take(beta, odd)


async def mixed_mail(world, seed):
    """Beta, and letters for it whose verdicts depend on each other."""
    _, beta = await linked(world)
    task = (await beta.call("task", to="user@alpha", body="work"))["id"]
    question = (await beta.send("user@alpha"))["id"]
    await beta.call("peers.set", name="alpha", standing=("hold", "accept")[seed % 2])
    choices = [
        {},
        {"kind": "task"},
        {"to": "user", "reply_to": question},
        {"to": "user", "reply_to": task, "kind": "timer"},
        {"to": "user", "reply_to": task, "kind": "sentinel.matched"},
        {"to": "#project", "kind": "channel.join"},
        {"to": "#project", "kind": "channel.leave"},
        {"to": "#project"},
        {"sender": "#project"},
    ]
    return beta, [letter(beta, **each) for each in random.Random(seed).choices(choices, k=40)]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.slow
async def test_a_batch_gets_the_verdicts_that_its_letters_would_alone(world, autojump_clock, seed):
    beta, letters = await mixed_mail(world, seed)
    peer, together = peers.named(beta.db, "alpha"), []

    def try_out(tx):
        together.extend(beta.node.mailer.take(tx, peer, letters))
        raise Refused("undo it")

    with suppress(Refused):
        await beta.node.store.run(try_out)
    assert [(await take(beta, each))[0] for each in letters] == together
    assert len({each.says for each in together}) >= 3


async def test_judging_writes_nothing(world, autojump_clock):
    beta, letters = await mixed_mail(world, 1)
    judge = Judge(beta.db, beta.now(), beta.node.mail, peers.named(beta.db, "alpha"))
    files = sorted(beta.home.path.rglob("*"))
    beta.db.execute("PRAGMA query_only = 1")
    try:
        chained = [each.message._replace(chain_root=new_id()) for each in letters]
        assert {judge.verdict(each).says for each in chained} == {
            "delivered",
            "refused",
            "cancelled",
        }
        with pytest.raises(sqlite3.OperationalError, match="readonly"):
            beta.db.execute("DELETE FROM chains")
    finally:
        beta.db.execute("PRAGMA query_only = 0")
    assert sorted(beta.home.path.rglob("*")) == files
