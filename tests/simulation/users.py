"""The people and agents on one simulated node. All that they do goes through the local API."""

from contextlib import suppress

import trio

from meshpost.errors import CannotStore, NotFound, Refused
from meshpost.units import DAY
from tests.simulation.history import SECRET, Letter

GONE = (trio.BrokenResourceError, trio.ClosedResourceError)
RETRY = 1.5  # Seconds.


class Client:
    """One connection, which is made again when its node is back."""

    def __init__(self, node, agent=None):
        self._node, self._agent, self._session = node, agent, None

    async def call(self, op, /, **args):
        """None if it cannot be known whether it was done, or it was not for want of space."""
        try:
            if self._session is None:
                await self._node.until_up()
                self._session = await self._node.connect(self._agent)
            return await self._session.call(op, **args)
        except GONE:
            self._session = None
            await trio.sleep(0.1)
        except CannotStore:
            await trio.sleep(RETRY)
        return None

    async def insist(self, op, /, **args):
        while (result := await self.call(op, **args)) is None:
            pass
        return result

    async def hang_up(self):
        session, self._session = self._session, None
        if session:
            await session.close()


class Users:
    def __init__(self, mesh, node):
        self._mesh, self._node, self._history = mesh, node, mesh.history
        self._chance = mesh.chance(f"{node.name} users")
        self._pm = Client(node, "pm")
        self._peers = [name for name in mesh.peers[node.name] if not self._is_shut(name)]

    async def write(self, moments):
        """One thing after another, so that the order of sending is beyond doubt."""
        async with trio.open_nursery() as self._later:
            for moment in moments:
                await trio.sleep_until(moment)
                acts = [self._send] * 6 + [self._give_task, self._watch]
                await self._chance.choice(acts)()

    async def read(self):
        chance, node, history = self._chance, self._node, self._history
        reader, worker = Client(node, "pm"), Client(node, "pm")
        while True:
            taken = await reader.call("receive", wait=DAY, limit=chance.choice([1, 20]))
            if not (messages := taken and taken["messages"]):
                continue
            for message in messages:
                history.hand_over(node.name, "pm", message)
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

    async def judge(self):
        chance, node, history = self._chance, self._node, self._history
        operator = Client(node)
        while True:
            await trio.sleep(chance.uniform(3, 10))
            held = (await operator.insist("held"))["items"]
            history.held_lists[node.name].append(held)
            for message in held:
                if self._mesh.is_stormy and chance.random() < 0.4:
                    continue
                denies = message["body"].startswith(SECRET) and chance.random() < 0.3
                op, record = ("deny", history.denied) if denies else ("approve", history.approved)
                record.setdefault(message["id"], node.note(op, message["id"]))
                with suppress(NotFound):  # It has just expired, or been withdrawn.
                    await operator.call(op, ids=[message["id"]])

    async def _send(self):
        chance = self._chance
        to = chance.choice(["pm"] * 5 + ["bot"] * 5 + ["nobody"]), self._somewhere()
        priority = chance.choice(["P0", "P1", "P3", "P3"])
        for _ in range(chance.choice([1, 1, 2, 4])):
            is_short = self._is_shut(to[1]) or chance.random() < 0.2
            await self._post(*to, priority, "message", chance.choice([2, 10]) if is_short else None)
            await trio.sleep(chance.choice([0, 0, 0.3]))
        if to[0] == "bot" and chance.random() < 0.3 and not self._is_shut(to[1]):
            await self._post(*to, "P0", "message", None)

    async def _give_task(self):
        await self._post("pm", self._somewhere(), "P3", "task", self._chance.choice([3, 20]))

    async def _post(self, agent, node, priority, kind, ttl):
        chance, letters = self._chance, self._history.letters
        body = f"{SECRET}{len(letters)}."
        letters[body] = letter = Letter(body, self._node.name, agent, node, priority, kind, ttl)
        op, lifetime = ("task", "for") if kind == "task" else ("send", "ttl")
        args = {"to": f"{agent}@{node}", "body": body, "priority": priority, lifetime: ttl}
        try:
            sent = await self._pm.insist(op, key=body, wait=chance.choice([0, 0, None]), **args)
        except Refused:  # A full mailbox on this node.
            self._node.note("send refused", body)
            return
        letter.id, letter.told = sent["id"], sent["state"]
        self._node.note(op, letter.id, body, args["to"], priority, ttl, letter.told)
        if letter.told in ("queued", "relayed", "held") and chance.random() < 0.15:
            self._later.start_soon(self._cancel, letter)

    async def _cancel(self, letter):
        await trio.sleep(self._chance.choice([0, 0.5, 3]))
        letter.cancelled_by = self._chance.choice(["pm", "user"])
        self._node.note(f"cancel by {letter.cancelled_by}", letter.id)
        with suppress(Refused):  # Too late.
            await self._once(letter.cancelled_by, "cancel", id=letter.id)

    async def _watch(self):
        chance, node = self._chance, self._node
        flag = self._mesh.folder / f"flag-{chance.getrandbits(32):08x}"
        notify = f"pm@{chance.choice([node.name, *self._peers])}"
        terms = {"for": chance.choice([4, 15]), "rearm": chance.choice([0, 0, 1]), "notify": notify}
        if armed := await self._pm.call("watch", kind="file", params={"path": str(flag)}, **terms):
            node.note("watch", armed["id"], notify)
            self._history.armed.append(armed["id"])
            self._later.start_soon(self._end_watch, armed["id"], flag)

    async def _end_watch(self, sentinel, flag):
        await trio.sleep(self._chance.uniform(0, 8))
        if self._chance.random() < 0.5:
            self._history.flags.add(str(flag))
            flag.touch()
        if self._chance.random() < 0.4:
            with suppress(Refused):  # It has ended.
                await self._once("user", "watch.cancel", id=sentinel)

    async def _work_on(self, worker, tasks):
        for task in tasks:
            if self._chance.random() < 0.7:
                with suppress(Refused):  # It has ended.
                    await worker.call("done", run=task["data"]["run"])

    async def _once(self, agent, op, **args):
        client = Client(self._node, agent)
        try:
            await client.call(op, **args)
        finally:
            await client.hang_up()

    def _somewhere(self):
        return self._chance.choice([self._node.name, *self._mesh.peers[self._node.name] * 3])

    def _is_shut(self, name):
        return (self._node.name, name) in self._mesh.strangers
