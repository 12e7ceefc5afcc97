"""The mesh that a seed makes: its nodes, who is paired with whom, and what carries between them."""

import random
from contextlib import suppress
from typing import NamedTuple

from meshpost.errors import CannotStore
from tests.mesh.broker import Broker, End
from tests.simulation.fragile import FragileNode
from tests.simulation.history import History
from tests.simulation.settings import Settings
from tests.simulation.world import World, elapse, settle

NAMES = ("alpha", "beta", "gamma", "delta", "epsilon", "zeta", "eta")


class Shape(NamedTuple):
    """What makes one seed's run longer than another's."""

    size: int
    prunes: bool
    is_a_team: bool = False  # Its users give many tasks.

    @classmethod
    def of(cls, seed):
        chance = random.Random(f"{seed} shape")
        size = chance.choice([3, 3, 3, 3, 4, 4, 5, 6, 7])
        return cls(size, chance.random() < 0.3, seed % 4 == 3)


class Mesh(World):
    def __init__(self, folder, seed):
        super().__init__(None, folder)
        self.seed, self.history, self.is_stormy = seed, History(), True
        self.peers = {}  # By name, those that it believes it is paired with.
        self.holds = set()  # Sender and receiver, where the standing is `hold`.
        self.strangers = set()  # Sender and receiver, where the receiver has unpaired.
        self.hosts = ()  # The nodes that have the channel, or had it at first.
        self.pruners = ()  # The nodes that keep finished mail only for seconds.
        self.synced = {}  # By inode, what each file held at its last sync.
        self.all_wires, self.on_broker = [], []
        self.broker = Broker(self, seed=seed)

    def chance(self, name):
        """One generator for each actor, so that a change to one leaves the others' dice alone."""
        return random.Random(f"{self.seed} {name}")

    async def connect(self, caller, endpoint):
        if caller.is_dead:
            raise ConnectionAbortedError
        stream = await super().connect(caller, endpoint)
        self.all_wires.append(self.wires[-1])
        return stream

    async def build(self):
        chance, shape = self.chance("layout"), Shape.of(self.seed)
        names = NAMES[: shape.size]
        has_relay = chance.random() < 0.5
        hidden = names[1:3] if has_relay and chance.random() < 0.6 else ()
        self.hosts = chance.sample(names[:3], chance.choice([1, 1, 2]))
        self.pruners = names[:3] if shape.prunes else ()
        for name in names:
            reach = {"relay": has_relay and name == names[0]}
            reach |= {"listen": "none"} if name in hidden else {}
            retention = chance.choice([5, 10]) if name in self.pruners else None
            settings = Settings.drawn(chance, reach, name in self.hosts, retention)
            self.nodes[name] = node = FragileNode(self, name, settings)
            self.peers[name] = []
            self.nursery.start_soon(node.live)
        await settle()
        hub, first, second, *others = nodes = list(self.nodes.values())
        self.history.note("all", f"{len(nodes)} nodes")
        for spoke in (first, second):
            await self._pair(chance, hub, spoke, introduce=bool(hidden))
        if hidden:
            self._note_pair(first, second, (True, True))
        else:
            await self._pair(chance, first, second)
        for index, node in enumerate(others, 3):
            await self._pair(chance, node, chance.choice(nodes[:index]))
        if chance.random() < 0.3:
            self.on_broker = [first, second]
            for node in self.on_broker:
                self.plug_in(node)
        if others and chance.random() < 0.4:
            await self._estrange(others[-1])
        await elapse(0.2)

    def reachable(self, name):
        """The peers that take this node's mail."""
        return [peer for peer in self.peers[name] if (name, peer) not in self.strangers]

    def plug_in(self, node):
        async def carry():
            while node.node:  # It may be killed before this has begun.
                with suppress(CannotStore):
                    end = self.broker.ends[node.keys.public] = End(self.broker, node)
                    await end.run()

        if node in self.on_broker:
            node.tasks.start_soon(carry)

    async def _pair(self, chance, inviter, joiner, introduce=False):
        accepts = [chance.random() < 0.7 for _ in range(2)]
        ticket = (await inviter.call("invite", accept=accepts[0], introduce=introduce))["ticket"]
        await joiner.call("join", ticket=ticket, accept=accepts[1], introduced="accept")
        self._note_pair(inviter, joiner, accepts)

    def _note_pair(self, one, other, accepts):
        for receiver, sender, accept in ((one, other, accepts[0]), (other, one, accepts[1])):
            self.peers[sender.name].append(receiver.name)
            if not accept:
                self.holds.add((sender.name, receiver.name))

    async def _estrange(self, stranger):
        """Its one peer unpairs it. It goes on dialling, with the keys that once let it in."""
        [name] = self.peers[stranger.name]
        await self.nodes[name].call("peers.remove", name=stranger.name)
        self.peers[name].remove(stranger.name)
        self.strangers.add((stranger.name, name))
