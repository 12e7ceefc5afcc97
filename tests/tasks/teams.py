"""A giver and its workers, in virtual time."""

from tests.simulation.world import elapse

DEV = {"command": ["work"], "role": "dev"}
NO_NUDGES = {"noEffectNudge": {"enabled": False}}


async def team(world, **nodes):
    """Alpha, and a node for each keyword, with its number of workers: dev-1, dev-2 and so on."""
    made = [await world.add("alpha")]
    for name, count in nodes.items():
        agents = {f"dev-{number}": DEV for number in range(1, count + 1)}
        made.append(await world.add(name, {"agents": agents, "scheduler": NO_NUDGES}))
        await world.pair(made[0], made[-1])
    await elapse(1)
    return made


async def give(node, to, body="Port the parser.", **terms):
    sent = await node.call("task", to=to, body=body, **terms)
    await elapse(1)
    return sent


def task_in(run):
    return next(s["payload"] for s in run.signals if s["payload"].get("kind") == "task")


def asked(*nodes):
    """The first line of the task of each running activation."""
    running = (run for node in nodes for run in node.running())
    return sorted(task_in(run)["body"].partition("\n")[0] for run in running)


def working_on(text, *nodes):
    [run] = [r for node in nodes for r in node.running() if task_in(r)["body"].startswith(text)]
    return run


async def finish(run, report="It is ported.", **how):
    await run.call("done", run=task_in(run)["data"]["run"], report=report, **how)
    await run.complete()
    await elapse(1)


async def shown(node, sent):
    return await node.call("tasks.show", id=sent["id"])


async def state(node, sent):
    return (await shown(node, sent))["state"]
