"""Users and runners start jobs, and cancel some."""

import math
from contextlib import suppress

import trio

from meshpost.errors import NotFound, Refused
from tests.simulation.client import Client, Outlasting
from tests.simulation.history import Job


async def run_some(mesh, node, chance, moment):
    """As `pm`, one after another. One that is to be cancelled may have no end of its own."""
    await trio.sleep_until(moment)
    async with trio.open_nursery() as later:
        for _ in range(chance.choice([1, 2, 4])):
            notify = f"pm@{chance.choice([node.name, *mesh.reachable(node.name)])}"
            job = _drawn(node, chance, "pm", notify)
            if is_unwanted := chance.random() < 0.3:
                job.seconds = chance.choice([job.seconds, math.inf])
            await _run(Outlasting(node, "pm"), mesh, job)
            if is_unwanted:
                later.start_soon(_cancel, node, chance, job, chance.choice([0, 0.5, 3]))


async def run_as_runner(node, chance, client, agent):
    """`aide` may be removed, and would then hear nothing."""
    job = _drawn(node, chance, agent, f"{'bot' if agent == 'bot' else 'pm'}@{node.name}")
    with suppress(Refused):  # Its token is void.
        await _run(client, node.world, job)


def _drawn(node, chance, owner, notify):
    jobs = node.history.jobs
    name, slot = f"job-{len(jobs)}", chance.choice([None, "gpu", "gpu", "gpu", "disk"])
    fate = chance.choice([0.01, 1, 3, 7]), chance.choice([0, 0, 3]), chance.choice([None] * 4 + [2])
    jobs[name] = Job(name, node.name, owner, notify, slot, *fate, node.history.step)
    return jobs[name]


async def _run(client, mesh, job):
    args = {"name": job.name, "key": job.name, "command": ["true", job.name], "for": job.limit}
    args |= {"cwd": str(mesh.folder), "env": {"PATH": "/usr/bin:/bin"}, "slot": job.slot}
    job.id = (await client.once("jobs.run", notify=job.notify, **args))["id"]
    what = "job run by a user" if job.owner == "pm" else "job run by a runner"
    job.accepted = mesh.history.note(job.node, what, job.name, job.id, job.slot, job.notify)


async def _cancel(node, chance, job, after):
    await trio.sleep(after)
    job.is_unwanted, operator = True, Client(node, chance.choice(["pm", "user"]))
    node.note("job cancel", job.name)
    with suppress(Refused, NotFound):  # It has ended, and may be pruned.
        await operator.insist("jobs.cancel", id=job.id)
        job.cancelled = node.note("job cancel done", job.name)
    await operator.hang_up()
