"""Small meshes, and what their operators see."""

from tests.simulation.world import elapse

HIDDEN = {"node": {"listen": "none"}, "agents": {"pm": {}}}


async def join(inviter, joiner, introduced="accept"):
    ticket = (await inviter.call("invite", introduce=True, accept=True))["ticket"]
    await joiner.call("join", ticket=ticket, accept=True, introduced=introduced)
    await elapse(1)


async def star(world, relay=None, name="hub"):
    """A relay, and two nodes that cannot reach each other."""
    hub = await world.add(name, {"node": {"relay": True}, **(relay or {})})
    spokes = [await world.add(name, HIDDEN) for name in ("alpha", "beta")]
    for spoke in spokes:
        await join(hub, spoke)
    return hub, *spokes


async def known(node):
    return {each["name"]: each for each in await node.call("peers")}


async def route(node, name):
    peer = (await known(node))[name]
    return peer["route"], peer["online"]


async def bodies(node, agent=None):
    return [each["body"] for each in await node.recv(agent, limit=1000)]


async def steps(node, sent):
    """Each event of its trace, with the carrier that it names."""
    events = (await node.call("trace", id=sent["id"]))["events"]
    return [(each["event"], each["detail"].get("via")) for each in events]


def numbered(count, start=0):
    return [str(number) for number in range(start, start + count)]


def parcels_at(relay):
    return relay.db.execute("SELECT count(*) FROM parcels").fetchone()[0]
