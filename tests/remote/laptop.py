"""A laptop and a node that it administers, in virtual time."""

from tests.simulation.world import elapse


async def administer(world, laptop=None, beta=None):
    """Beta accepts the laptop's mail, and the laptop holds beta's."""
    laptop, beta = await world.add("laptop", laptop), await world.add("beta", beta)
    await world.pair(beta, laptop, (True, False))
    await beta.call("peers.set", name="laptop", admin=True)
    await elapse(1)
    return laptop, beta


async def on(node, op, /, caller=None, **args):
    return await node.call("on", caller=caller, node="beta", op=op, args=args)
