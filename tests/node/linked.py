"""The two nodes that most tests of mail start from, in virtual time."""


async def linked(world, alpha=None, beta=None, accept=True):
    """Each is given its node.yaml. Beta has `worker`, which is attached unless the file has it."""
    nodes = await world.add("alpha", alpha), await world.add("beta", beta)
    if "agents" not in (beta or {}):
        await nodes[1].call("agents.add", name="worker")
    await world.pair(*nodes, accept=accept)
    return nodes


def bodies(messages):
    return [each["body"] for each in messages]


async def steps(node, sent):
    return [each["event"] for each in (await node.call("trace", id=sent["id"]))["events"]]
