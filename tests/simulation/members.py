"""The agents of one simulated node join and leave channels, and its operator removes members."""

import math
from contextlib import suppress

import trio

from meshpost.errors import NotFound
from tests.simulation.client import Client
from tests.simulation.history import Join, Parting
from tests.simulation.settings import CHANNEL, RUNNERS

LOOKS, LOOK_EVERY = 4, 3  # At a join that has had no verdict yet.


class Members:
    def __init__(self, mesh, node):
        self._mesh, self._node, self._history = mesh, node, mesh.history
        self._chance = mesh.chance(f"{node.name} members")
        self._others = [host for host in mesh.hosts if host in mesh.reachable(node.name)]
        self.hosts = self._others + [node.name] * (node.name in mesh.hosts)  # To post to.

    async def join_some(self):
        for host in self._others:
            for agent in self._chance.sample(self._agents(), self._chance.choice([1, 1, 2])):
                await self._join(agent, host)

    async def come_or_go(self):
        if not self._others:
            return
        chance, host = self._chance, self._chance.choice(self._others)
        agents = self._agents()
        joined = [name for name in agents if (self._address(name), host) in self._history.joins]
        agent = chance.choice(agents + joined * 3)
        for act in chance.choice([[self._join], [self._leave], [self._leave, self._join]]):
            await act(agent, host)

    async def remove(self):
        node, history = self._node, self._history
        if not (joined := [member for member, host in history.joins if host == node.name]):
            return
        member = self._chance.choice(joined)
        joins = history.joins[member, node.name]
        latest, parting = joins[-1], Parting(node.note("removing a member", member))
        history.partings[member, node.name].append(parting)
        with suppress(NotFound):  # It is not a member just now.
            if await Client(node).once("channel.remove", channel=CHANNEL, member=member):
                node.note("member removed", member)
                parting.is_certain = latest is joins[-1] and latest.done < parting.asked
        parting.done = node.note("removal over", member)

    async def _join(self, agent, host):
        node, member = self._node, self._address(agent)
        join = Join(node.note("joining", agent, host))
        self._history.joins[member, host].append(join)
        told = await self._insist(agent, "channel.join", channel=f"{CHANNEL}@{host}")
        join.id, join.told = told["id"], told["state"]
        step = node.note(f"join: {join.told}", agent, host, join.id)
        if join.told == "member":
            join.done = step
        elif join.told != "refused":
            self._mesh.nursery.start_soon(self._look_out, join, member, host)

    async def _look_out(self, join, member, host):
        for _ in range(LOOKS):
            await trio.sleep(LOOK_EVERY)
            listed = await memberships(self._node)
            if (member, host) in listed and join.done == math.inf:
                join.done = self._node.note("listed as a member", member, host)
                return

    async def _leave(self, agent, host):
        parting = Parting(self._node.note("leaving", agent, host), by_member=True, is_certain=True)
        self._history.partings[self._address(agent), host].append(parting)
        left = await self._insist(agent, "channel.leave", channel=f"{CHANNEL}@{host}")
        parting.done = self._node.note("member left" if left["wasMember"] else "was no member")

    async def _insist(self, agent, op, **args):
        client = Client(self._node, agent)
        result = await client.insist(op, **args)
        await client.hang_up()
        return result

    def _agents(self):
        return [name for name in ("pm", *RUNNERS) if self._node.settings.has(name)]

    def _address(self, agent):
        return f"{agent}@{self._node.name}"


async def memberships(node):
    """Each member that has joined, with its channel's host, as far as this node knows."""
    operator = Client(node)
    rows = (await operator.insist("channel.list"))["items"]
    await operator.hang_up()
    joined = (row for row in rows if row["state"] == "member" and row["since"])
    return {(row["member"], row["channel"].partition("@")[2]) for row in joined}
