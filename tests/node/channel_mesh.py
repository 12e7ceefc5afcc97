"""A channel on alpha, and two nodes that are paired with alpha and not with each other."""

from tests.scheduler.team import do

ROOM = "#project@alpha"


async def three(world, alpha=None, beta=None, gamma=None):
    home = await world.add("alpha", {"agents": {"pm": {}}} | (alpha or {}))
    others = await world.add("beta", beta), await world.add("gamma", gamma)
    for other in others:
        await world.pair(home, other)
    return home, *others


async def join(node, agent="dev", channel=ROOM):
    return await do(node, "channel.join", channel=channel, caller=agent)


async def leave(node, agent="dev", channel=ROOM):
    return await do(node, "channel.leave", channel=channel, caller=agent)


async def listed(node, channel=ROOM):
    """The state of each that has asked to join."""
    rows = await node.items("channel.list")
    return {r["member"]: r["state"] for r in rows if r["channel"] == channel and r["since"]}
