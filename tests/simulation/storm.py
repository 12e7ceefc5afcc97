"""What goes wrong around the nodes, and its end."""

import trio

from envelope.retention import CARRIER_MARGIN
from meshpost.units import GIB, HOUR, MINUTE
from tests.simulation.fragile import FUSES, WRITES

JUMPS = (1, 20, 5 * MINUTE, 3 * HOUR)  # Far less than the default lifetime of mail.


class Storm:
    def __init__(self, mesh, name):
        self._mesh, self._chance, self._stalled = mesh, mesh.chance(name), []
        self._right = self._furthest = max(node.clock_offset for node in mesh.nodes.values())

    async def run(self):
        """Until cancelled. Each seed has a mix of its own: some faults show only without others."""
        chance = self._chance
        self._mesh.is_stormy = True
        self._mesh.broker.faults = 0.15 if self._mesh.on_broker else 0
        kinds = [self._fuse] * 5 + [self._crash, self._cut, self._stall, self._stall]
        kinds += [self._partition, self._partition, self._jump, self._fill, self._fill]
        kinds, gap = chance.sample(kinds, chance.randint(4, len(kinds))), chance.uniform(1, 3)
        async with trio.open_nursery() as faults:
            for node in list(self._mesh.nodes.values())[:3]:
                await self._fuse(node, 0)
            if chance.random() < 0.6:
                faults.start_soon(self._lag, chance.choice([0.2, 0.7]))
            while True:
                await trio.sleep(chance.expovariate(1 / gap))
                nodes = list(self._mesh.nodes.values())
                node = chance.choice(nodes[:3] if chance.random() < 0.6 else nodes)
                faults.start_soon(chance.choice(kinds), node, chance.choice([0.5, 3, 8, 25]))

    def end(self):
        mesh = self._mesh
        mesh.is_stormy, mesh.broker.faults = False, 0
        mesh.heal()
        for wire in mesh.wires:
            wire.resume()
        for node in mesh.nodes.values():
            node.db.fullness, node.db.fuses, node.free_disk = 0, {}, GIB
            # Deadlines are wall times, so a clock that stayed behind would rightly wait for hours.
            node.clock_offset = self._furthest
        mesh.history.note("all", "calm")

    async def _lag(self, seconds):
        """Otherwise nothing is ever on its way when a fault comes."""
        self._mesh.history.note("all", "slow links", seconds)
        while True:
            wires = [wire for wire in self._mesh.wires if not wire.is_cut and not wire.stalled]
            for wire in wires:
                wire.stall()
            await trio.sleep(self._chance.uniform(0, 2 * seconds))
            for wire in wires:
                if wire not in self._stalled:
                    wire.resume()

    async def _fuse(self, node, _):
        node.db.fuses[self._chance.choice(WRITES)] = self._chance.choice(FUSES)
        await trio.lowlevel.checkpoint()

    async def _crash(self, node, _):
        if node.node:
            node.note("crash between commits")
            node.kill()

    async def _cut(self, node, _):
        if wire := self._wire_of(node):
            node.note("link cut", *sorted(wire.ends))
            wire.cut()

    async def _stall(self, node, seconds):
        if wire := self._wire_of(node):
            both_ways = self._chance.random() < 0.3
            node.note("link stalled" if both_ways else "link stalled one way", *sorted(wire.ends))
            wire.stall(*([] if both_ways else [node]))
            self._stalled.append(wire)
            await trio.sleep(seconds)
            self._stalled.remove(wire)
            self._chance.choice([wire.resume, wire.cut])()

    async def _partition(self, node, seconds):
        mesh = self._mesh
        others = [other for other in mesh.nodes.values() if other is not node]
        apart = self._chance.sample(others, self._chance.randint(1, len(others)))
        node.note("partition", *(other.name for other in apart))
        for other in apart:
            mesh.partition(node, other)
        await trio.sleep(seconds)
        mesh.partitions -= {frozenset({node.name, other.name}) for other in apart}

    async def _jump(self, node, _):
        jump = self._chance.choice(JUMPS) * self._chance.choice([1, -1])
        behind = self._right - node.clock_offset - jump
        if node.name in self._mesh.pruners and behind > CARRIER_MARGIN / 2:
            jump = -jump  # What it stored then would seem old, and be pruned before it was traced.
        node.note("clock set forward" if jump > 0 else "clock set back", jump)
        node.clock_offset += jump
        self._furthest = max(self._furthest, node.clock_offset)
        await trio.lowlevel.checkpoint()

    async def _fill(self, node, seconds):
        # Under the floor; with room for some writes only; or with none.
        node.db.fullness = fullness = self._chance.choice([0, 0.3, 0.6, 1])
        node.free_disk = GIB if fullness else 0
        node.note("disk full" if fullness else "disk nearly full", fullness)
        await trio.sleep(seconds)
        node.db.fullness, node.free_disk = 0, GIB
        node.note("disk freed")

    def _wire_of(self, node):
        wires = [wire for wire in self._mesh.wires if node.name in wire.ends and not wire.is_cut]
        return self._chance.choice(wires) if wires else None
