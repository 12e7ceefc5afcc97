"""A carrier that misbehaves as a test, or a seed, tells it to."""

import random

import trio

from tests.simulation.world import elapse


class Broker:
    def __init__(self, world, name="broker", seed=0):
        self.world, self.name, self.random = world, name, random.Random(seed)
        self.ends = {}
        self.faults = 0  # The chance of each kind.
        self.delay = 0  # Seconds for everything.
        self.claimed_age = 0
        self.sees = None
        self.drops = False
        self.answer = lambda stored: stored(None)
        self.handed, self.keepalives = [], []

    async def connect(self, *nodes):
        for node in nodes:
            end = self.ends[node.keys.public] = End(self, node)
            node.tasks.start_soon(end.run)
        await elapse(1)

    def carry(self, passage):
        def happens():
            return self.random.random() < self.faults

        if self.drops or happens():
            return
        if happens():
            sealed = bytearray(passage[3])
            sealed[self.random.randrange(len(sealed))] ^= 1
            passage = (*passage[:3], bytes(sealed))
        self.play(passage, self.delay + (self.random.uniform(0, 8) if happens() else 0))
        if happens():
            self.play(passage, self.delay)
        if happens():
            self.play(self.random.choice(self.handed + self.keepalives))
        if happens():  # Back to its author, as the other's.
            self.play((passage[0], passage[2], passage[1], passage[3]))

    def play(self, passage, delay=0):
        async def arrive():
            await trio.sleep(delay)
            self.ends[passage[2]].inlet.send_nowait(passage)

        if delay:
            self.world.nursery.start_soon(arrive)
        else:
            self.ends[passage[2]].inlet.send_nowait(passage)


class End:
    file_room = 2**30

    def __init__(self, broker, node):
        self.broker, self.node, self.name = broker, node.node, broker.name
        self.inlet, self._outlet = trio.open_memory_channel(float("inf"))

    async def run(self):
        router = self.node.router
        with self.node.this_node.carriers.connected(self):
            async for is_parcel, origin, _, sealed in self._outlet:
                if is_parcel:
                    await router.take_parcel(self, origin, sealed, self.broker.claimed_age)
                else:
                    await router.take_keepalive(origin, sealed)

    def reaches(self, key):
        return key in self.broker.ends

    def sees(self, key):
        return self.broker.sees

    def submit(self, parcel, stored=None):
        self.broker.handed.append(passage := (True, self.node.card.key, parcel.to, parcel.sealed))
        self.broker.carry(passage)
        if stored:
            self.broker.answer(stored)

    def send_keepalive(self, to, sealed):
        self.broker.keepalives.append(passage := (False, self.node.card.key, to, sealed))
        self.broker.carry(passage)
