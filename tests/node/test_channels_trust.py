"""What a channel's node cannot do to its members, and how members are dropped."""

import pytest

from envelope.message import Draft, Message
from meshpost.errors import Malformed, NotFound
from meshpost.protocol.codec import Fields
from meshpost.protocol.ids import new_id
from node.mail.channels.posts import STRIKES
from scheduler.runners.runner import Outcome
from tests.node.channel_mesh import ROOM, join, leave, listed, three
from tests.node.linked import bodies, steps
from tests.scheduler.team import NO_NUDGE, do
from tests.simulation.world import elapse, settle

WIRE = {"id": new_id(), "to": "dev", "priority": 3, "createdAt": 0, "ttl": 9, "body": ""}


def arrived(sender, author):
    return Message.from_wire(Fields(WIRE | {"from": sender, "author": author}), "alpha", "beta", 0)


def test_a_claimed_author_never_becomes_the_sender():
    assert arrived("#project", "user@beta").to_json()["from"] == ROOM
    assert "author" not in arrived("pm", "user@beta").to_json()


@pytest.mark.parametrize("author", ["", "pm", "pm@", "pm@a@b", "pm@a\n", "your operator@a"])
def test_an_author_is_an_address(author):
    with pytest.raises(Malformed):
        arrived("#project", author)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("channel", "to", "kind"),
    [
        ("#blocked", "dev", "message"),
        ("#project", "user", "message"),
        ("#project", "#project", "message"),
        ("#project", "dev", "task"),
        ("#project", "dev", "channel.dropped"),
    ],
)
async def test_a_node_takes_only_posts_that_it_asked_for(world, autojump_clock, channel, to, kind):
    alpha, beta, _ = await three(world)
    await join(beta)
    draft = Draft(channel, f"{to}@beta", "unasked", kind=kind)
    sent = await alpha.node.store.run(lambda tx: alpha.node.mailer.notify(tx, draft))
    await settle()
    assert await alpha.state({"id": sent}) == "refused"
    assert await beta.items("signals") == []
    assert await listed(beta) == {"dev@beta": "member"}


@pytest.mark.slow
async def test_no_post_is_taken_after_leaving_even_if_it_was_queued(world, autojump_clock):
    alpha, beta, _ = await three(world)
    await join(beta)
    world.partition(alpha, beta)
    await alpha.send(ROOM)
    await leave(beta)
    world.heal()
    await elapse(120)
    assert await beta.recv("dev") == [] == await alpha.recv()
    assert await listed(alpha) == {}


@pytest.mark.slow
async def test_the_operator_removes_a_member_which_is_told(world, autojump_clock):
    alpha, beta, _ = await three(world)
    await join(beta)
    with pytest.raises(NotFound, match="Did you mean 'dev@beta'"):
        await alpha.call("channel.remove", channel="#project", member="dve@beta")
    await do(alpha, "channel.remove", channel="#project", member="dev@beta")
    await alpha.send(ROOM, "after")
    [notice] = await beta.recv("dev")
    assert notice["kind"] == "channel.dropped"
    assert "alpha's operator removed you" in notice["body"]
    assert await listed(alpha) == await listed(beta) == {}


@pytest.mark.parametrize(
    ("where", "op", "args"),
    [
        ("beta", "agents.remove", {"name": "dev"}),
        ("alpha", "peers.remove", {"name": "beta"}),
        ("alpha", "peers.set", {"name": "beta", "standing": "refuse"}),
        ("beta", "peers.set", {"name": "alpha", "standing": "refuse"}),
    ],
)
@pytest.mark.slow
async def test_a_member_that_is_gone_is_dropped_with_no_bounce(
    world, autojump_clock, where, op, args
):
    alpha, beta, gamma = await three(world)
    await join(beta), await join(gamma)
    await do(world.nodes[where], op, **args)
    await alpha.call("send.many", to=ROOM, bodies=["news"] * 20, caller="pm")
    await elapse(5)
    assert await listed(alpha) == {"dev@gamma": "member"}
    assert await listed(beta) == {} or op == "peers.remove"
    assert await alpha.recv("pm") == await alpha.recv() == await beta.recv() == []
    assert bodies(await gamma.recv("dev")) == ["news"] * 20


async def test_only_refusals_in_a_row_drop_a_member(world, autojump_clock):
    alpha, beta, _ = await three(world, beta={"policy": [{"priority": "P2", "action": "refuse"}]})
    await join(beta)
    for priority in ["P2"] * (STRIKES - 1) + ["P3"] + ["P2"] * (STRIKES - 1):
        post = await alpha.send(ROOM, priority=priority)
    assert "copy_refused" in await steps(alpha, post)
    assert await listed(alpha) == {"dev@beta": "member"}
    await alpha.send(ROOM, priority="P2")
    assert await listed(alpha) == await listed(beta) == {}


async def test_a_member_whose_queue_is_full_does_not_stop_the_channel(world, autojump_clock):
    alpha, beta, gamma = await three(world, {"limits": {"queuedPerPeer": 3}})
    await join(beta), await join(gamma)
    await beta.crash()
    for _ in range(6):
        await alpha.send(ROOM)
    assert len(await gamma.recv("dev")) == 6
    await beta.start(), await elapse(5)
    assert [each["kind"] for each in await beta.recv("dev")] == [
        *["message"] * 3,
        "channel.dropped",
    ]


async def test_the_members_of_a_removed_channel_are_told(world, autojump_clock):
    alpha, beta, _ = await three(world, {"channels": ["design"]})
    await join(beta, channel="#design@alpha")
    await alpha.reload({})
    assert "the channel was removed" in (await beta.recv("dev"))[0]["body"]
    assert await listed(beta, "#design@alpha") == {}


@pytest.mark.slow
async def test_three_agents_on_three_nodes_are_stopped_at_the_channels_node(world, autojump_clock):
    config = {"agents": {"dev": {"command": ["talk"]}}, "limits": {"chain": 30}}
    nodes = alpha, beta, gamma = await three(world, *[config | {"scheduler": NO_NUDGE}] * 3)
    sent = []

    async def answer(run):
        sent.extend([await run.call("send", to=ROOM, body="And you?") for _ in run.signals])
        return Outcome(None)

    for node in nodes:
        node.script = answer
    await join(beta), await join(gamma)
    await alpha.send(ROOM)
    for allowed in (30, 60):
        await elapse(60)
        assert sum(each["state"] != "held" for each in sent) == allowed
        assert [node.running() for node in nodes] == [[], [], []]
        assert await beta.items("held") == await gamma.items("held") == []
        held = await alpha.items("held")
        assert "chain limit" in held[-1]["reason"]
        if allowed == 30:
            await alpha.call("approve", ids=[held[-1]["id"]])
