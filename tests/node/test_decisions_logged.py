"""Whatever the operator decides about who gets in is in the event log."""

import pytest

from tests.simulation.world import settle


async def logged(node, event):
    return [each for each in await node.items("events") if each["event"] == event]


@pytest.mark.slow
async def test_every_approval_and_denial_is_logged(world, autojump_clock):
    alpha = await world.add("alpha", {"policy": [{"from": "local@*", "action": "hold"}]})
    beta = await world.add("beta")
    await world.pair(alpha, beta, accept=False)
    for verb, event, more in (
        ("approve", "message.approved", {}),
        ("deny", "message.denied", {"reason": "Not now."}),
    ):
        ids = await beta.call("send.many", to="user@alpha", bodies=["a", "b", "c"])
        await settle()
        ids = [*ids["ids"], (await alpha.send("user", caller="local"))["id"]]
        await alpha.call(verb, ids=ids[:1], **more)
        await alpha.call(verb, all=True, **more)
        await alpha.restart()
        await beta.restart()
        events = await logged(alpha, event)
        assert [(each["message"]["id"], each["detail"]) for each in events] == [
            (each, more) for each in ids
        ]


async def test_every_change_of_standing_is_logged(world, autojump_clock):
    alpha, beta = await world.add("alpha"), await world.add("beta")
    await world.pair(alpha, beta, accept=False)
    for standing in ("refuse", "hold"):
        await alpha.call("peers.set", name="beta", standing=standing)
    await world.pair(alpha, beta, accept=True)  # A second ticket changes it, too.
    await alpha.call("peers.set", name="beta", introduced="accept")
    await alpha.call("peers.remove", name="beta")

    def story(events):
        kinds = ("peer.paired", "peer.standing", "peer.introduces", "peer.removed")
        return [each["detail"].get("standing") for each in events if each["event"] in kinds]

    standings = ["hold", "refuse", "hold", "accept", "accept", None]
    assert story(await alpha.items("events")) == standings
    assert story(await beta.items("events")) == ["hold", "accept"]
    first = (await logged(alpha, "peer.standing"))[0]
    assert (first["subject"], first["detail"]) == ("beta", {"standing": "refuse", "was": "hold"})


async def test_a_projects_approval_is_logged(world, autojump_clock):
    alpha = await world.add("alpha", {"agents": {"worker": {"command": ["work"]}}})
    await alpha.send("worker")
    await alpha.runs[0].call("submit", report="Done.")
    await alpha.runs[0].complete()
    await alpha.call("project.approve", name="default")
    assert [each["subject"] for each in await logged(alpha, "project.completed")] == ["default"]
