"""The agents on one simulated node. All that they do goes through the local API."""

from contextlib import suppress

import trio

from meshpost.errors import NotFound, Refused
from meshpost.units import DAY
from tests.simulation import file_checks, givers, originals, task_moves
from tests.simulation.client import Client
from tests.simulation.history import SECRET, Letter
from tests.simulation.layout import Shape
from tests.simulation.members import Members
from tests.simulation.operators import Operator
from tests.simulation.settings import CHANNEL, RUNNERS


class Users:
    def __init__(self, mesh, node):
        self._mesh, self._node, self._history = mesh, node, mesh.history
        self._chance = mesh.chance(f"{node.name} users")
        self._pm = Client(node, "pm")
        self._peers = mesh.reachable(node.name)
        self.operator, self.members = Operator(mesh, node), Members(mesh, node)
        self._giver = givers.Giver(mesh, node)
        # What has ended is refused, until it is pruned.
        self._too_late = (Refused, NotFound) if node.name in mesh.pruners else (Refused,)

    async def write(self, moments):
        """One thing after another, so that the order of sending is beyond doubt."""
        acts = [self._send] * 12 + [self._give_task, self._watch] * 2 + [self._send_to_role] * 2
        acts += [self._service, self._reload, self._reload] * 2
        acts += [self.operator.signal] + [self._give_plan] * (
            20 if Shape.of(self._mesh.seed).is_a_team else 1
        )
        if self.members.hosts:
            acts += [self._post_to_channel] * 5 + [self.members.come_or_go] * 3
        if self._node.name in self._mesh.hosts:
            acts += [self.members.remove] * 3
        async with trio.open_nursery() as self._later:
            for moment in moments:
                await trio.sleep_until(moment)
                await self._chance.choice(acts)()
        await self.operator.run_every_agent()

    async def read(self):
        chance, node, history = self._chance, self._node, self._history
        reader, worker = Client(node, "pm"), Client(node, "pm")
        while True:
            taken = await reader.call("receive", wait=DAY, limit=chance.choice([1, 20]))
            if not (messages := taken and taken["messages"]):
                continue
            for message in messages:
                history.hand_over(node.name, "pm", message)
                file_checks.check_handed(node, "pm", message)
                if history.task_in(message):
                    task_moves.check_handed(node, message)
            fate = chance.random() if self._mesh.is_stormy else 1
            if fate < 0.1:
                node.note("reader died")
                await reader.hang_up()
                await trio.sleep(chance.choice([0, 6]))
            elif fate < 0.15:
                node.note("reader left a lease to run out")
            else:
                await trio.sleep(1 if fate < 0.4 else 0)
                await self._work_on(worker, [each for each in messages if each["kind"] == "task"])
                ids = [each["id"] for each in messages]
                if await reader.call("ack", ids=ids):
                    history.acked |= dict.fromkeys(ids, node.note("acked", *ids))

    async def send(self, to, priority="P3", kind="message", ttl=None):
        chance, node, letters = self._chance, self._node, self._history.letters
        body = f"{SECRET}{len(letters)}."
        files = originals.drawn(chance, body)
        letter = Letter(body, node.name, to, priority, kind, ttl, self._history.step, files)
        letters[body] = letter
        op, lifetime = ("task", "for") if kind == "task" else ("send", "ttl")
        args = {"to": to, "body": body, "key": body, "priority": priority, lifetime: ttl}
        try:
            with originals.written(self._mesh.folder / body, files) as attaching:
                args |= attaching
                sent = await self._pm.insist(op, wait=chance.choice([0, 0, None]), **args)
        except Refused:  # A full mailbox on this node.
            node.note("send refused", body)
            return letter
        except NotFound:
            if not to.startswith("any:"):
                raise
            node.note("nobody has the role", body)
            return letter
        letter.id, letter.told = sent["id"], sent["state"]
        letter.agent, letter.node = sent["to"].split("@")
        letter.told_at = node.note(op, letter.id, body, to, sent["to"], priority, ttl, letter.told)
        if to.startswith("any:") and chance.random() < 0.5:
            again = await self._pm.insist(op, wait=0, **args)
            letter.again, letter.told = (again["id"], again["to"]), again["state"]
        return letter

    async def _send(self):
        chance = self._chance
        agent = chance.choice(["pm"] * 5 + ["bot"] * 4 + ["aide"] * 2 + ["nobody"])
        node = self._somewhere()
        await self._burst(f"{agent}@{node}", self._is_shut(node))
        if agent in RUNNERS and chance.random() < 0.4 and not self._is_shut(node):
            await trio.sleep(chance.choice([0, 0.5]))
            await self._send_or_think_again(f"{agent}@{node}", "P0")

    async def _send_to_role(self):
        role = self._chance.choice(["any:worker", "any:worker", "any:lead"])
        where = self._chance.choice(["", "", f"@{self._somewhere()}"])
        await self._burst(role + where, self._peers != self._mesh.peers[self._node.name])

    async def _post_to_channel(self):
        await self._burst(f"{CHANNEL}@{self._chance.choice(self.members.hosts)}", False)

    async def _burst(self, to, may_never_arrive):
        chance = self._chance
        priority = chance.choice(["P0", "P1", "P3", "P3"])
        for _ in range(chance.choice([1, 1, 2, 4])):
            ttl = chance.choice([2, 10]) if may_never_arrive or chance.random() < 0.2 else None
            await self._send_or_think_again(to, priority, ttl=ttl)
            await trio.sleep(chance.choice([0, 0, 0.3]))

    async def _give_task(self):
        node = self._somewhere()
        to = f"pm@{node}" if self._is_shut(node) or self._chance.random() < 0.7 else None
        lifetime = self._chance.choice([3, 20])
        await self._send_or_think_again(to or f"any:lead@{node}", "P3", "task", lifetime)

    async def _give_plan(self):
        await self._giver.give_plan(self._later)

    async def _send_or_think_again(self, *args, **terms):
        letter = await self.send(*args, **terms)
        if letter.told in ("queued", "relayed", "held") and self._chance.random() < 0.15:
            self._later.start_soon(self._cancel, letter)

    async def _reload(self):
        """Then each rule of a new policy is tried."""
        before = self._node.settings.policy
        await self.operator.change()
        for rule in self._node.settings.policy:
            if "to" in rule and rule not in before:
                await self.send(f"{rule['to']}@{self._node.name}")

    async def _service(self):
        """An agent is stopped, and its settings change under what then piles up for it."""
        chance, operator = self._chance, self.operator
        agent = operator.some_agent()
        await operator.stop(agent)
        if chance.random() < 0.7:
            await operator.signal(agent)
        if chance.random() < 0.8:
            await self.send(f"{agent}@{self._node.name}")
        await trio.sleep(chance.choice([0, 2]))
        await (operator.change_input(agent) if chance.random() < 0.7 else operator.change())
        await operator.start(agent)

    async def _cancel(self, letter):
        await trio.sleep(self._chance.choice([0, 0.5, 3]))
        letter.cancelled_by = self._chance.choice(["pm", "user"])
        self._node.note(f"cancel by {letter.cancelled_by}", letter.id)
        with suppress(Refused):  # Too late.
            await Client(self._node, letter.cancelled_by).once("cancel", id=letter.id)

    async def _watch(self):
        chance, node = self._chance, self._node
        flag = self._mesh.folder / f"flag-{chance.getrandbits(32):08x}"
        notify = f"pm@{chance.choice([node.name, *self._peers])}"
        if chance.random() < 0.3:
            notify = f"any:lead@{node.name}"
        terms = {"for": chance.choice([4, 15]), "rearm": chance.choice([0, 0, 1]), "notify": notify}
        if armed := await self._pm.call("watch", kind="file", params={"path": str(flag)}, **terms):
            node.note("watch", armed["id"], notify)
            self._history.armed[armed["id"]] = node.name
            self._later.start_soon(self._end_watch, armed["id"], flag)

    async def _end_watch(self, sentinel, flag):
        await trio.sleep(self._chance.uniform(0, 8))
        if self._chance.random() < 0.5:
            self._history.flags.add(str(flag))
            flag.touch()
        if self._chance.random() < 0.4:
            with suppress(*self._too_late):
                await Client(self._node, "user").once("watch.cancel", id=sentinel)

    async def _work_on(self, worker, tasks):
        for task in tasks:
            if self._history.task_in(task):
                await givers.work_on(self._node, self._chance, worker, task)
            elif self._chance.random() < 0.7:
                with suppress(*self._too_late):
                    await worker.call("done", run=task["data"]["run"])

    def _somewhere(self):
        return self._chance.choice([self._node.name, *self._mesh.peers[self._node.name] * 3])

    def _is_shut(self, name):
        return (self._node.name, name) in self._mesh.strangers
