"""Whether all is at rest. Unlike the guarantees, this looks inside each node's database."""

from contextlib import suppress

import trio

from meshpost.errors import Refused
from tests.simulation.client import Client
from tests.simulation.settings import RUNNERS

TIMEOUT = 600  # Seconds. The longest pause between two tries, with the peer up, is a minute.
LOOK_EVERY = 3

_OWED = {
    "unfinished mail": "outbox WHERE state IN ('queued', 'relayed', 'held', 'delivered')",
    "unread or held mail": "mailbox WHERE state IN ('held', 'delivered')",
    "unconfirmed receipts": "receipts",
    "waiting signals": "signals WHERE stage IN ('pending', 'riding', 'out')",
    "running activations": "activations WHERE state = 'running'",
    "armed sentinels": "sentinels WHERE state = 'armed'",
    "open tasks": "tasks WHERE state IN ('waiting', 'open', 'stalled')",
    "unfinished runs": "task_runs WHERE state != 'ended'",
    "open jobs": "jobs WHERE ended_at IS NULL",
    "timers": "timers",
    "parcels": "parcels",
}
# All that moves by itself. A task may stand until its giver acts.
_MOVING = {
    "mail": "outbox WHERE state IN ('queued', 'relayed', 'held') AND message NOT IN "
    "(SELECT message FROM tasks WHERE state = 'waiting' AND attempt IS NULL)",
    "receipts": "receipts",
    "held mail": "mailbox WHERE state = 'held'",
    "signals": "signals WHERE stage IN ('pending', 'riding', 'out')",
    "activations": "activations WHERE state = 'running'",
    "jobs": "jobs WHERE ended_at IS NULL",
}
STILL_FOR = 3  # Looks: longer than it takes to see a DONE.

_TOTALS = """
SELECT account, owner, count, bytes FROM usage WHERE count OR bytes
UNION ALL SELECT 'backlog', peer, count, bytes FROM backlog WHERE count OR bytes"""
_ROWS = """
SELECT account, owner, count(*), sum(size) FROM (
    SELECT 'unread' AS account, recipient AS owner, size FROM mailbox WHERE state = 'delivered'
    UNION ALL SELECT 'held', origin, size FROM mailbox WHERE state = 'held'
    UNION ALL SELECT 'refusals', origin, size FROM mailbox
        WHERE state IN ('refused', 'expired', 'cancelled')
    UNION ALL SELECT 'refusals', origin, 0 FROM withdrawn
    UNION ALL SELECT 'backlog', peer, size FROM outbox WHERE state IN ('queued', 'relayed')
) GROUP BY account, owner"""


async def come_to_rest(mesh, seconds):
    """Returns what is still not at rest after that long."""
    with trio.move_on_after(seconds):
        while list(_unrest(mesh, _OWED)):
            await _help_along(mesh)
    return list(_unrest(mesh, _OWED))


async def come_to_a_stand(mesh, seconds):
    """Whether, within that time, nothing has moved for a while."""
    looks = 0
    with trio.move_on_after(seconds):
        while looks < STILL_FOR:
            step = mesh.history.step
            await _help_along(mesh)
            is_still = step == mesh.history.step and not any(_unrest(mesh, _MOVING))
            looks = looks + 1 if is_still else 0
    return looks == STILL_FOR


async def _help_along(mesh):
    for node in mesh.nodes.values():
        for agent in RUNNERS:
            await _wake_if_failed(node, agent)
        await _read_for_removed_agents(node)
    await trio.sleep(LOOK_EVERY)


def wrong_totals(mesh):
    for node in mesh.nodes.values():
        totals, rows = (set(node.db.execute(query)) for query in (_TOTALS, _ROWS))
        if totals != rows:
            yield f"{node.name}'s totals are {totals}, and its rows add up to {rows}"


def _unrest(mesh, owed):
    counts = "SELECT " + ", ".join(f"(SELECT count(*) FROM {rows})" for rows in owed.values())
    for node in mesh.nodes.values():
        if not node.node:
            yield f"{node.name} is down"
        for what, count in zip(owed, node.db.execute(counts).fetchone(), strict=True):
            if count:
                yield f"{node.name} has {what}: {count}"


async def _wake_if_failed(node, agent):
    """By design, what an agent failed on waits for new mail, or for the operator."""
    rows = node.db.execute("SELECT stage FROM signals WHERE target = ?", (agent,))
    stages = {stage for (stage,) in rows}
    if "riding" in stages and not stages & {"pending", "out"}:
        with suppress(Refused):  # New mail has just woken it.
            await Client(node).once("agents.retry", name=agent)


async def _read_for_removed_agents(node):
    """By design, a bounce for an agent that has gone goes to the operator. Other mail stays."""
    rows = node.db.execute(
        """SELECT messages.id FROM mailbox JOIN messages ON message = number
           WHERE state = 'delivered' AND mailbox.recipient = 'user' AND body LIKE 'For aide: %'"""
    )
    if ids := [each for (each,) in rows]:
        await Client(node).once("ack", ids=ids)
