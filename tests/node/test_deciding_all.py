"""`approve --all` and `deny --all` work in steps, and other things happen between them."""

from contextlib import asynccontextmanager

import pytest
import trio

from meshpost.errors import MeshpostError
from node.mail import approval
from tests.node.bad_disk import fail_commits
from tests.node.linked import bodies, linked
from tests.simulation.world import elapse, settle

pytestmark = pytest.mark.slow

HELD = list("abcdefg")


@pytest.fixture
async def holding(world, autojump_clock, monkeypatch):
    monkeypatch.setattr(approval, "AT_ONCE", 2)
    alpha, beta = await linked(world, accept=False)
    sent = [await alpha.send("worker@beta", body) for body in HELD]
    return alpha, beta, [each["id"] for each in sent]


@asynccontextmanager
async def after_first_step(node, decision):
    """The pause lasts until the block ends or lets time pass. The list then gets the outcome."""

    async def decide():
        try:
            outcome.append(await node.call(decision, all=True))
        except MeshpostError as error:
            outcome.append(str(error))

    outcome = []
    async with trio.open_nursery() as tasks:
        tasks.start_soon(decide)
        await settle()
        yield outcome


@pytest.mark.parametrize("decision", ["approve", "deny"])
async def test_it_decides_what_was_held_when_it_began_in_order(holding, autojump_clock, decision):
    alpha, beta, ids = holding
    async with after_first_step(beta, decision) as outcome:
        assert bodies(await beta.items("held")) == HELD[2:]
        await beta.send("user", "other mail")
        assert bodies(await beta.recv()) == ["other mail"]
        await alpha.send("worker@beta", "late")
        await beta.call("deny", ids=[ids.pop(3)])
    assert outcome == [{"ids": ids, "count": 6}]
    assert bodies(await beta.items("held")) == ["late"]
    assert bodies(await beta.recv("worker")) == list("abcefg" if decision == "approve" else "")


async def test_two_at_once_decide_each_message_once_and_in_order(holding, autojump_clock):
    _, beta, _ = holding
    async with after_first_step(beta, "approve") as outcome:
        second = await beta.call("approve", all=True)
    assert outcome[0]["count"] + second["count"] == len(HELD)
    assert bodies(await beta.recv("worker")) == HELD


async def test_a_step_of_large_messages_has_fewer(holding, autojump_clock, monkeypatch):
    _, beta, ids = holding
    monkeypatch.setattr(approval, "STEP_BYTES", 1)
    async with after_first_step(beta, "approve") as outcome:
        assert bodies(await beta.items("held")) == HELD[1:]
    assert outcome[0]["ids"] == ids


async def test_a_full_disk_stops_it_and_it_says_how_far_it_got(holding, autojump_clock):
    _, beta, _ = holding
    async with after_first_step(beta, "deny") as outcome:
        with fail_commits(beta.node.store, "SQLITE_FULL"):
            await elapse(0.1)
    assert outcome[0].startswith("Denied the oldest 2 messages, and stopped. The node cannot write")
    assert bodies(await beta.items("held")) == HELD[2:]


async def test_a_revocation_stops_it_so_that_nothing_passes_what_is_held_again(
    holding, autojump_clock
):
    _, beta, _ = holding
    async with after_first_step(beta, "approve") as outcome:
        await beta.call("peers.revoke", name="alpha")
    assert outcome[0].startswith("Approved the oldest 2 messages, and stopped. alpha was revoked")
    assert bodies(await beta.items("held")) == HELD


async def test_a_caller_that_hangs_up_leaves_the_rest_held(holding, autojump_clock):
    _, beta, _ = holding
    with trio.move_on_after(0.0001):
        await beta.call("approve", all=True)
    await elapse(0.1)
    assert bodies(await beta.recv("worker")) == HELD[:2]
    assert bodies(await beta.items("held")) == HELD[2:]
