"""The operator of one simulated node, who judges held mail, reloads, and stops agents."""

from contextlib import suppress

import trio

from meshpost.errors import NotFound, Refused
from tests.simulation import file_checks
from tests.simulation.client import Client
from tests.simulation.history import SECRET
from tests.simulation.settings import RUNNERS


class Operator:
    def __init__(self, mesh, node):
        self._mesh, self._node, self._history = mesh, node, mesh.history
        self._chance, self._client = mesh.chance(f"{node.name} operator"), Client(node)

    async def judge(self):
        chance, node, history = self._chance, self._node, self._history
        operator = Client(node)
        while True:
            await trio.sleep(chance.uniform(3, 10))
            held = (await operator.insist("held"))["items"]
            history.held_lists[node.name].append(held)
            file_checks.check_held(node, held)
            for message in held:
                if self._mesh.is_stormy and chance.random() < 0.4:
                    continue
                may_deny = message["body"].startswith(SECRET) or message["kind"] == "channel.join"
                denies = may_deny and chance.random() < 0.3
                op, record = ("deny", history.denied) if denies else ("approve", history.approved)
                record.setdefault(message["id"], node.note(op, message["id"]))
                with suppress(NotFound):  # It has just expired, or been withdrawn.
                    await operator.call(op, ids=[message["id"]])

    def some_agent(self):
        return self._chance.choice([name for name in RUNNERS if self._node.settings.has(name)])

    async def change(self):
        is_host = self._node.name in self._mesh.hosts
        await self._reload(*self._node.settings.changed(self._chance, is_host))

    async def change_input(self, agent):
        await self._reload("input", self._node.settings.flipped(agent, "input", "prompt", "body"))

    async def run_every_agent(self):
        """Nothing fetches the mail of an `aide` that is attached."""
        settings = self._node.settings
        if settings.aide and settings.aide.is_attached:
            await self._reload("runner", settings.flipped("aide", "is_attached", True, False))

    async def stop(self, agent):
        await self._client.insist("agents.stop", name=agent)
        self._node.note("agent stopped", agent)
        self._history.stopped.add(f"{agent}@{self._node.name}")

    async def start(self, agent):
        self._history.stopped.discard(f"{agent}@{self._node.name}")
        if self._node.settings.has(agent):
            self._node.note("agent started", agent)
            await self._client.insist("agents.start", name=agent)

    async def signal(self, agent=None):
        node, agent, step = self._node, agent or self.some_agent(), self._history.step
        priority = self._chance.choice(["P0", "P2", "P3"])
        with suppress(Refused):  # It takes only bodies, or the policy or a quota is against it.
            if made := await self._client.call("signal", kind="tick", to=agent, priority=priority):
                node.note("signal", agent, made["id"], priority)
                self._history.signals[node.name, made["id"]] = agent, step

    async def _reload(self, what, settings):
        node = self._node
        reload = node.write_settings(settings, node.note(f"reload: {what}", *settings[1:]))
        await self._client.insist("reload")
        reload.done = node.note("reloaded")
