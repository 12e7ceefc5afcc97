"""Short ways to set up, and look at, a node whose agents the test plays."""

import json

from tests.simulation.world import settle

RUNS = {"command": ["agent"], "timeoutMs": "none"}
NO_NUDGE = {"noEffectNudge": {"enabled": False}}


def config(*names, scheduler=NO_NUDGE, agents=None, **sections):
    roster = dict.fromkeys(names, RUNS) | (agents or {})
    return {"agents": roster, "scheduler": scheduler, **sections}


async def do(node, op, /, **args):
    result = await node.call(op, **args)
    await settle()
    return result


async def add_project(node, name="shop", **keys):
    path = node.home.path / f"{name}.yaml"
    path.write_text(json.dumps({"name": name, "scheduler": NO_NUDGE, **keys}))
    return await do(node, "project.add", file=str(path))


async def wake(node, agent="dev", body="work", priority=None):
    await node.send(agent, body, priority)
    return current(node, agent)


def current(node, agent="dev"):
    [run] = node.running(agent)
    return run


async def states(node, agent=None):
    return [each["state"] for each in await node.items("activations", agent=agent)]


async def status(node, agent="dev"):
    return (await node.agent(agent))["status"]


async def why(node, agent="dev"):
    return (await node.agent(agent))["why"]


async def bodies(node, agent=None):
    return [each["body"] for each in await node.recv(agent)]
