"""A channel lives on one node, and agents anywhere are its members."""

import pytest

from meshpost.errors import BadInput, NotFound, Refused
from node.mail.channels import members
from tests.node.channel_mesh import ROOM, join, leave, listed, three
from tests.node.linked import bodies, steps
from tests.scheduler.team import add_project, do
from tests.simulation.world import elapse, settle

HOLDING = {"policy": [{"kind": "channel.join", "action": "hold"}]}


@pytest.mark.slow
async def test_each_member_gets_each_post_once_and_its_author_never(world, autojump_clock):
    alpha, beta, gamma = await three(world)
    readers = [(beta, "dev"), (beta, "qa"), (gamma, "dev"), (gamma, "user"), (alpha, "user")]
    for node, agent in [*readers, (beta, "dev")]:
        assert (await join(node, agent))["state"] == "member"
    readers.append((alpha, "pm"))
    for node, agent in readers:
        await node.send(ROOM, f"{agent}@{node.name}", caller=agent)
    everything = [f"{agent}@{node.name}" for node, agent in readers]
    for node, agent in readers:
        own = f"{agent}@{node.name}"
        assert bodies(await node.recv(agent)) == [each for each in everything if each != own]


async def test_a_copy_is_from_the_channel_with_its_author_beside_it(world, autojump_clock):
    alpha, beta, gamma = await three(world)
    await join(beta)
    post = await gamma.send(ROOM, "news", "P2", caller="dev", data={"n": 1})
    [copy], [original] = await beta.recv("dev"), await alpha.recv("pm")
    assert (copy["from"], copy["channel"], copy["to"]) == (ROOM, ROOM, "dev@beta")
    assert (copy["author"], copy["vouchedBy"]) == ("dev@gamma", "alpha")
    assert (copy["priority"], copy["data"], copy["thread"]) == ("P2", {"n": 1}, post["id"])
    assert (original["from"], original["to"]) == ("dev@gamma", ROOM)


@pytest.mark.slow
async def test_a_reply_goes_to_the_channel_and_names_the_post(world, autojump_clock):
    alpha, beta, gamma = await three(world)
    await join(beta), await join(gamma)
    post = await gamma.send(ROOM, "Ready?", caller="dev")
    [copy] = await beta.recv("dev")
    assert (await beta.send(None, "Yes.", replyTo=copy["id"], caller="dev"))["to"] == ROOM
    for answer in (await gamma.recv("dev"))[-1], (await alpha.recv("pm"))[-1]:
        assert (answer["body"], answer["replyTo"]) == ("Yes.", post["id"])
        assert answer["thread"] == post["id"]


@pytest.mark.slow
@pytest.mark.parametrize("asker", ["alpha", "gamma"])
async def test_ask_takes_a_members_answer(world, autojump_clock, nursery, asker):
    _, beta, gamma = await three(world)
    await join(beta), await join(gamma, "pm")
    results = []

    async def ask():
        node = world.nodes[asker]
        results.append(await node.call("ask", to=ROOM, body="Ready?", wait=0.4, caller="pm"))

    nursery.start_soon(ask)
    await settle()
    [copy] = await beta.recv("dev")
    await beta.send(None, "Yes.", replyTo=copy["id"], caller="dev")
    assert results[0]["reply"]["body"] == "Yes."


@pytest.mark.slow
async def test_joining_and_leaving_wake_nobody(world, autojump_clock):
    alpha, beta, _ = await three(world, {"agents": {"pm": {"command": ["pm"]}}})
    await join(beta), await leave(beta)
    assert alpha.runs == [] == await alpha.items("signals") == await beta.items("signals")


@pytest.mark.slow
async def test_a_held_join_says_what_it_asks_and_counts_once_approved(world, autojump_clock):
    alpha, beta, _ = await three(world, HOLDING)
    first, again = await join(beta), await join(beta)
    assert (first["state"], again["id"]) == ("held", first["id"])
    [held] = await alpha.items("held")
    assert held["body"] == f"dev@beta asks to join {ROOM}, and so to get every later post."
    assert await listed(alpha) == await listed(beta) == {"dev@beta": "held"}
    await alpha.send(ROOM, "before")
    await do(alpha, "approve", all=True)
    await alpha.send(ROOM, "after")
    assert bodies(await beta.recv("dev")) == ["after"]
    assert (await join(beta))["state"] == "member"


async def test_a_denied_join_bounces(world, autojump_clock):
    alpha, beta, _ = await three(world, HOLDING)
    await join(beta)
    await do(alpha, "deny", all=True, reason="No.")
    [bounce] = await beta.recv("dev")
    assert bounce["body"].startswith(f"Your request to join {ROOM} was refused")
    assert await listed(alpha) == await listed(beta) == {}


async def test_a_refused_join_is_told_at_once(world, autojump_clock):
    alpha, beta, _ = await three(world)
    wrong = await join(beta, channel="#projcet@alpha")
    assert wrong["state"] == "refused"
    assert "Did you mean '#project'" in wrong["reason"]
    await do(alpha, "peers.set", name="beta", standing="refuse")
    assert (await join(beta))["state"] == "refused"
    assert await beta.recv("dev") == []
    assert await listed(alpha) == await listed(beta) == {}


@pytest.mark.slow
@pytest.mark.parametrize("standing", ["accept", "hold", "refuse"])
async def test_leaving_works_whatever_the_standing(world, autojump_clock, standing):
    alpha, beta, _ = await three(world)
    await join(beta)
    await do(alpha, "peers.set", name="beta", standing=standing)
    assert (await leave(beta))["wasMember"]
    assert await listed(alpha) == await listed(beta) == {}
    assert await alpha.items("held") == [] == await beta.recv("dev")
    assert not (await leave(beta))["wasMember"]


async def test_leaving_withdraws_a_held_join(world, autojump_clock):
    alpha, beta, _ = await three(world, HOLDING)
    await join(beta), await leave(beta)
    assert await alpha.items("held") == [] == await beta.recv("dev")
    assert await listed(alpha) == {}


@pytest.mark.slow
@pytest.mark.parametrize("config", [{}, HOLDING], ids=["accepting", "holding"])
@pytest.mark.parametrize("was_member", [False, True])
@pytest.mark.parametrize("moves", ["jl", "jlj", "lj", "ljl", "ljlj"])
async def test_joins_and_leaves_made_offline_keep_their_order(
    world, autojump_clock, config, was_member, moves
):
    alpha, beta = await world.add("alpha", config), await world.add("beta")
    await world.pair(alpha, beta)
    if was_member:
        await join(beta), await do(alpha, "approve", all=True)
    await alpha.crash()
    await settle()
    for move in moves:
        await (join if move == "j" else leave)(beta)
    await beta.restart(), await alpha.start(), await elapse(5)
    expected = {"dev@beta": "held" if config else "member"} if moves[-1] == "j" else {}
    assert await listed(alpha) == await listed(beta) == expected
    assert len(await alpha.items("held")) == bool(config and expected)
    assert await beta.recv("dev") == []


async def test_posts_wait_for_an_offline_member_in_order(world, autojump_clock):
    alpha, beta, _ = await three(world)
    await join(beta)
    await beta.crash()
    posts = [str(number) for number in range(30)]
    await alpha.call("send.many", to=ROOM, bodies=posts)
    await alpha.restart(), await beta.start(), await elapse(5)
    assert bodies(await beta.recv("dev")) == posts


async def test_a_members_own_policy_judges_each_copy(world, autojump_clock):
    rules = [{"from": ROOM, "to": "qa", "action": "hold"}]
    alpha, beta, _ = await three(world, beta={"policy": rules})
    await join(beta), await join(beta, "qa")
    await alpha.send(ROOM, "Stop.", "P0")
    assert [each["priority"] for each in await beta.recv("dev")] == ["P1"]
    assert [(m["to"], m["author"]) for m in await beta.items("held")] == [("qa@beta", "user@alpha")]


async def test_a_post_that_nobody_here_reads_says_so(world, autojump_clock):
    alpha, beta, _ = await three(world)
    alone = await alpha.send(ROOM, caller="pm")
    assert alone["reason"] == f"Nobody heard it: {ROOM} has no other member."
    await join(beta)
    passed = await alpha.send(ROOM, caller="pm")
    assert "passed on to 1 member on other nodes" in passed["reason"]
    assert "passed_on" in await steps(alpha, passed)


async def test_an_agent_of_another_project_on_the_same_node_can_join(world, autojump_clock):
    alpha = await world.add("alpha", {"agents": {"pm": {}}})
    await add_project(alpha, agents={"dev": {}})
    await join(alpha, "pm", "shop/#project")
    post = await alpha.send("shop/#project", "news")
    assert bodies(await alpha.recv("pm")) == ["news"]
    assert (await alpha.call("trace", id=post["id"], caller="pm"))["state"] == "delivered"
    await leave(alpha, "pm", "shop/#project")
    await alpha.send("shop/#project", "more")
    assert await alpha.recv("pm") == []
    with pytest.raises(Refused, match="because it is in the project default"):
        await leave(alpha, "pm")


async def test_an_agent_lists_only_its_own_memberships(world, autojump_clock):
    alpha, beta, _ = await three(world)
    await join(beta), await join(beta, "qa")
    own = [(r["channel"], r["member"]) for r in await beta.items("channel.list", caller="qa")]
    assert own == [("#blocked@beta", "qa@beta"), (ROOM, "qa@beta"), ("#project@beta", "qa@beta")]
    with pytest.raises(Refused, match="Only the operator"):
        await alpha.call("channel.remove", channel=ROOM, member="dev@beta", caller="pm")


async def test_a_full_channel_refuses_the_next_join(world, autojump_clock, monkeypatch):
    monkeypatch.setattr(members, "MAX_MEMBERS", 1)
    alpha, beta, gamma = await three(world, HOLDING)
    await join(beta), await join(gamma)
    await do(alpha, "approve", all=True)
    assert await listed(alpha) == {"dev@beta": "member"}
    assert "limit of 1 members" in (await gamma.recv("dev"))[0]["body"]
    assert (await join(gamma))["state"] == "refused"


async def test_a_bad_address_says_what_to_write(world, autojump_clock):
    _, beta, _ = await three(world)
    with pytest.raises(BadInput, match="Write '#project@alpha'"):
        await join(beta, channel="project@alpha")
    with pytest.raises(NotFound, match="Did you mean 'alpha'"):
        await join(beta, channel="#project@alhpa")
    assert (await join(beta, channel=" #Project@ALPHA "))["channel"] == ROOM
