"""Whole nodes in virtual time: the real store, mail, mesh, scheduler and local API.

Only the world around them is made up: streams in memory, a clock that tests can move, and
runners that do as the test says. Use the `world` fixture.
"""

import errno
import itertools
import json
import math
import sqlite3
import warnings
from contextlib import suppress
from functools import cache

import trio
import trio.testing

from envelope.endpoint import Endpoint
from envelope.keys import Keys
from meshpost.client.connection import ignored_in, result_of
from meshpost.errors import IgnoredArgument
from meshpost.home import Home
from meshpost.protocol.codec import FrameReader, frame
from meshpost.units import GIB
from node.api.daemon import Process
from node.config.load import load_node
from node.daemon.assembly import Machine, Node
from node.daemon.clock import WallClock
from node.daemon.local_api import server_for
from node.schema import open_database
from scheduler.runners.outcomes import timed_out
from scheduler.runners.runner import INPUT, STDIN, End, Outcome
from scheduler.shim.files import STOPPED, Exit
from tests.declared import check_result

EPOCH = 1_800_000_000


async def settle():
    """Let all happen that can, with no time passing."""
    await trio.testing.wait_all_tasks_blocked()


async def elapse(seconds):
    await trio.sleep(seconds)
    await settle()


async def without_a_thread(work):
    """Virtual time would leap ahead while a thread works."""
    await trio.lowlevel.checkpoint()
    result = work()
    await trio.lowlevel.cancel_shielded_checkpoint()
    return result


@cache
def _migrated():
    return open_database(":memory:")


def new_database():
    """A copy, since the migrations take longer than most tests."""
    db = sqlite3.connect(":memory:", isolation_level=None, cached_statements=512)
    _migrated().backup(db)
    db.execute("PRAGMA temp_store=MEMORY")
    return db


class World:
    def __init__(self, nursery, folder):
        self.nursery, self.folder = nursery, folder
        self.nodes = {}
        self.wires = []
        self.partitions = set()
        self.dials = []

    async def add(self, name, config=None, start=True):
        """`config` is node.yaml, as a dict."""
        node = self.nodes[name] = VirtualNode(self, name)
        node.write_config(config)
        return await node.start() if start else node

    async def pair(self, inviter, joiner, accept=True):
        """`accept` is for both sides, or is a pair: the inviter's choice and the joiner's."""
        first, second = accept if isinstance(accept, tuple) else (accept, accept)
        ticket = (await inviter.call("invite", accept=first))["ticket"]
        await joiner.call("join", ticket=ticket, accept=second)
        await settle()

    def wires_between(self, one, other):
        self.wires = [wire for wire in self.wires if not wire.is_cut]
        return [wire for wire in self.wires if wire.ends == {one.name, other.name}]

    def partition(self, one, other):
        self.partitions.add(frozenset({one.name, other.name}))
        for wire in self.wires_between(one, other):
            wire.cut()

    def heal(self):
        self.partitions.clear()

    async def connect(self, caller, endpoint):
        await trio.lowlevel.checkpoint()
        self.dials.append((trio.current_time(), caller.name, endpoint.host))
        callee = next((node for node in self.nodes.values() if node.host == endpoint.host), None)
        if not (callee and callee.node) or {caller.name, callee.name} in self.partitions:
            raise OSError(errno.ECONNREFUSED, "refused")
        wire = Wire(caller.name, callee.name)
        self.wires.append(wire)
        callee.tasks.start_soon(callee.node.router.answer, wire.streams[1], caller.name)
        return wire.streams[0]


class Wire:
    """One connection. What a stalled end sends is kept back, and is lost if the wire is cut."""

    def __init__(self, caller, callee):
        self.ends, self.is_cut, self.stalled = {caller, callee}, False, set()
        self.carried = bytearray()
        self._ways = {name: self._way(name) for name in (caller, callee)}
        self.streams = [
            trio.StapledStream(self._ways[name][0], self._ways[other][1])
            for name, other in ((caller, callee), (callee, caller))
        ]

    def stall(self, *senders):
        self.stalled |= {node.name for node in senders} or self.ends

    def resume(self):
        self.stalled.clear()
        for name in self._ways:
            self._pump(name)

    def cut(self):
        self.is_cut = True
        for _, inlet in self._ways.values():
            inlet.put_eof()

    def _way(self, name):
        async def sent():
            if self.is_cut:
                raise trio.BrokenResourceError("the wire was cut")
            self._pump(name)

        outlet = trio.testing.MemorySendStream(sent, close_hook=lambda: self._pump(name))
        return outlet, trio.testing.MemoryReceiveStream()

    def _pump(self, name):
        outlet, inlet = self._ways[name]
        with suppress(trio.WouldBlock, trio.ClosedResourceError):
            while not self.is_cut and name not in self.stalled:
                if not (data := outlet.get_data_nowait()):
                    return self.cut()
                self.carried += data
                inlet.put_data(data)
        return None


class Run:
    """One activation's runner, which runs until the test, or the node, ends it."""

    def __init__(self, node, launch):
        self.node, self.launch, self.agent = node, launch, launch.agent
        self.input = json.loads((launch.folder / INPUT).read_text())
        self.stdin = (launch.folder / STDIN).read_text()
        self.signals = self.input["signals"]
        self.bodies = [
            each["payload"]["body"] if each["kind"] == "message.created" else None
            for each in self.signals
        ]
        self.started_at, self.alive = trio.current_time(), True
        self.outcome, self.ended, self.leftovers = None, trio.Event(), ()
        self.scope, self.gone = trio.CancelScope(), trio.Event()

    async def call(self, op, /, **args):
        return await self.node.call(op, token=self.launch.token, **args)

    async def complete(self, stdout=""):
        await self._end(Outcome(None, stdout if self.launch.spec.reply == "stdout" else ""))

    async def fail(self, error="The command exited with status 1."):
        await self._end(Outcome(error))

    async def _end(self, outcome):
        assert self.alive
        self.outcome = outcome
        self.ended.set()
        await settle()


class ScriptedRunner:
    """Its runs outlive their node, as under a shim, until `VirtualNode.reboot`."""

    def __init__(self, node):
        self.node = node

    async def start(self, launch, remember):
        node, run = self.node, Run(self.node, launch)
        node.overlaps += node.running(run.agent)
        node.runs.append(run)
        node.world.nursery.start_soon(self._work, run)
        await remember("scripted")

    async def attach(self, running):
        if not (run := self._run(running)):
            return End(None)
        await run.gone.wait()
        return End(run.outcome, run.leftovers)

    async def stop(self, running):
        if run := self._run(running):
            run.scope.cancel()
        return await self.attach(running)

    def _run(self, running):
        return next((r for r in self.node.runs if r.launch.activation == running.activation), None)

    async def _work(self, run):
        node, limit = self.node, (run.launch.spec.timeout_ms or math.inf) / 1000
        with run.scope, trio.move_on_after(limit) as timeout:
            if node.script:
                run.outcome = await node.script(run)
            else:
                await run.ended.wait()
        if run.outcome is None:
            await trio.sleep(node.slow_to_die)
        if timeout.cancelled_caught:
            run.outcome = Outcome(timed_out(limit))
        run.alive = False
        run.gone.set()


class IdleShims:
    """No command is run, and each job lasts until it is stopped."""

    async def wait(self, folder, stop=False):
        return Exit(reason=STOPPED) if stop else await trio.sleep_forever()


class VirtualNode:
    def __init__(self, world, name, db=None):
        self.world, self.name = world, name
        self.host = name  # Its address, from the next start.
        self.home = Home(world.folder / name)
        self.home.path.mkdir()
        self.keys = Keys(name.encode().ljust(32, b"."))
        self.db = db or new_database()  # It outlives a crash, as what is committed does.
        self.node = None
        self.clock_offset, self.free_disk = 0, 100 * GIB
        self.runs, self.overlaps = [], []
        self.script = None  # async (run) -> Outcome, for runners that act by themselves.
        self.slow_to_die = 0
        self.shims = IdleShims()

    def now(self):
        return EPOCH + trio.current_time() + self.clock_offset

    async def offload(self, work):
        return await without_a_thread(work)

    def write_config(self, config):
        self.home.config.write_text(json.dumps(config or {}))

    async def reload(self, config):
        self.write_config(config)
        await self.node.configure(load_node(self.home.config))
        await settle()

    async def start(self):
        await self.world.nursery.start(self._live)
        await settle()
        return self

    async def crash(self):
        self.node = None
        for wire in self.world.wires:
            if self.name in wire.ends:
                wire.cut()
        self.tasks.cancel_scope.cancel()
        await self._gone.wait()

    async def restart(self):
        await self.crash()
        return await self.start()

    async def reboot(self):
        """Its runners go too."""
        await self.crash()
        for run in self.runs:
            run.scope.cancel()
        return await self.start()

    def running(self, agent=None):
        return [run for run in self.runs if run.alive and agent in (None, run.agent)]

    async def connect(self, agent=None, token=None, guest=False):
        """A connection to the local API that stays open, as leases need."""
        ours, theirs = trio.testing.memory_stream_pair()
        self.tasks.start_soon(self.server.serve, theirs, guest)
        session = Session(ours)
        await session.call("hello", version=1, agent=agent, token=token)
        return session

    async def call(self, op, /, *, caller=None, token=None, **args):
        session = await self.connect(caller, token)
        try:
            return await session.call(op, **args)
        finally:
            await session.close()

    async def items(self, op, /, **args):
        """All the pages of a list."""
        items, after = [], None
        while True:
            page = await self.call(op, after=after, **args)
            items += page["items"]
            if (after := page["next"]) is None:
                return items

    async def send(self, to, body="hello", priority=None, **args):
        sent = await self.call("send", to=to, body=body, priority=priority, **args)
        await settle()
        return sent

    async def recv(self, agent=None, limit=1000):
        """Take and ack what is there."""
        session = await self.connect(agent)
        messages = (await session.call("receive", limit=limit))["messages"]
        await session.call("ack", ids=[each["id"] for each in messages])
        await session.close()
        await settle()
        return messages

    async def state(self, sent):
        return (await self.call("trace", id=sent["id"]))["state"]

    async def agent(self, address):
        address += "" if "@" in address else f"@{self.name}"
        return next(each for each in await self.items("agents") if each["address"] == address)

    def _equip(self):
        return load_node(self.home.config), ScriptedRunner(self)

    async def _live(self, task_status):
        config, runner = self._equip()
        listen = config.node.listen and Endpoint(self.host, 7411)
        machine = Machine(
            db=self.db,
            clock=WallClock(self.now),
            connect=lambda endpoint: self.world.connect(self, endpoint),
            runners={"process": runner, "docker": runner},
            shims=self.shims,
            runs=self.home.runs,
            free_disk=lambda: self.free_disk,
            offload=self.offload,
        )
        node = Node(machine, self.keys, self.name, [listen] if listen else [], config)
        self.server = server_for(node, self.home, Process(listen, lambda how: None))
        self._gone = trio.Event()
        try:
            async with trio.open_nursery() as self.tasks:
                await self.tasks.start(node.run)
                self.node = node
                task_status.started()
        finally:
            self._gone.set()


class Session:
    """One call at a time, over the real local protocol. Each result must be of its type."""

    def __init__(self, stream):
        self.stream, self._reader, self._ids = stream, FrameReader(), itertools.count(1)

    async def call(self, op, /, **args):
        await self.stream.send_all(frame({"id": next(self._ids), "op": op, "args": args}))
        while (response := self._reader.pop()) is None:
            if not (data := await self.stream.receive_some()):
                raise trio.BrokenResourceError("the node went away")
            self._reader.feed(data)
        for sentence in ignored_in(op, response):
            warnings.warn(sentence, IgnoredArgument, stacklevel=2)
        check_result(op, result := result_of(response))
        return result

    async def close(self):
        await trio.aclose_forcefully(self.stream)


async def peer_of(node, other):
    """The row that `node` shows for `other` in `peers`."""
    return next(each for each in await node.call("peers") if each["name"] == other.name)


async def are_linked(one, other):
    return (await peer_of(one, other))["online"] and (await peer_of(other, one))["online"]
