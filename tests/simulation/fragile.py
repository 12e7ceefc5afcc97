"""A node whose power and disk can fail at any commit, and which starts again by itself."""

import math
import sqlite3

import trio

from meshpost.errors import CannotStore
from node.config.load import load_node
from tests.simulation import file_faults
from tests.simulation.history import Reload
from tests.simulation.runners import Runners
from tests.simulation.shims import Shims
from tests.simulation.task_moves import TaskMoves
from tests.simulation.world import VirtualNode, new_database

MAX_COMMITS = 50_000  # A node that spins lets no virtual time pass, so no deadline would end it.
REBOOTS = 0.3  # The share of crashes that take the whole machine.

BEFORE, AFTER = "crash before a commit", "crash between a commit and its actions"
SOON_AFTER, CUT = "crash just after a commit's actions", "links cut at a commit"
BAD_SYNC = "failed sync"
FUSES = (BEFORE, AFTER, SOON_AFTER, CUT, BAD_SYNC)
# What a fuse may wait for, as words of SQL. The first stands for any write.
WRITES = ("", "INTO mailbox", "INTO mailbox", "UPDATE mailbox", "INTO outbox", "UPDATE outbox")
WRITES += ("activations", "signals", "sentinels", "receipts", "parcels", "channel_", "projects")
WRITES += ("UPDATE incoming", "UPDATE incoming", "INTO incoming", "transfers", "attachments")
WRITES += ("UPDATE tasks", "task_attempts", "task_runs", "UPDATE incoming")


class PowerCut(BaseException):
    """Nothing in the product catches it, as nothing catches SIGKILL."""


def _error(name):
    error = sqlite3.OperationalError("the disk failed")
    error.sqlite_errorname = name
    return error


class Disk:
    """A connection to real SQLite, with the faults around it."""

    def __init__(self, node):
        self._node, self.real = node, new_database()
        self.fullness = 0  # The chance that a commit with something to write finds no room.
        self.fuses = {}  # By one of WRITES, what happens at the next commit that has it.
        self._lit = None
        self.has_failed = False
        self._commits = self._changes = 0
        self._fails_early = self._moves_tasks = False
        self.written = trio.Event()  # Set by a commit that had something to write.
        self.full_at = -math.inf  # When a write last found no room.

    def __getattr__(self, name):
        return getattr(self.real, name)

    def execute(self, sql, values=()):
        real, chance = self.real, self._node.chance
        if sql == "BEGIN":
            self._changes, self._commits = real.total_changes, self._commits + 1
            self._lit, self._moves_tasks = None, False
            self._fails_early = self.fullness and chance.random() < self.fullness / 2
            assert self._commits < MAX_COMMITS, f"{self._node.name} spins"
            assert not self.has_failed, f"{self._node.name} carried on after a failed sync"
        elif sql == "COMMIT" and self._is_writing():
            return self._commit()
        elif self._fails_early and self._is_writing() and chance.random() < 0.3:
            raise self._no_room("full disk within a commit")
        changes = real.total_changes
        cursor = real.execute(sql, values)
        self._moves_tasks |= real.total_changes > changes and "task" in sql
        if self.fuses and real.total_changes > changes:
            self._lit = next((write for write in self.fuses if write in sql), self._lit)
        return cursor

    def _is_writing(self):
        return self.real.in_transaction and self.real.total_changes > self._changes

    def _no_room(self, what):
        self._node.note(what)
        self.full_at = trio.current_time()
        return _error("SQLITE_FULL")

    def _commit(self):
        node = self._node
        if node.chance.random() < self.fullness:
            raise self._no_room("full disk at a commit")
        self.written.set()
        fuse = self.fuses.pop(self._lit, None)
        is_lost = fuse == BEFORE or (fuse == BAD_SYNC and node.chance.random() < 0.5)
        self.real.execute("ROLLBACK" if is_lost else "COMMIT")
        if self._moves_tasks and not is_lost:
            node.task_moves.look()
        if fuse:
            node.note(fuse)
        if fuse == BAD_SYNC:
            self.has_failed = True
            raise _error("SQLITE_IOERR_FSYNC")
        if fuse in (BEFORE, AFTER):
            node.kill()
            raise PowerCut
        if fuse == SOON_AFTER:
            node.tasks.start_soon(node.kill_after, node.chance.randrange(8))
        if fuse == CUT:
            node.cut_links()


class FragileNode(VirtualNode):
    def __init__(self, world, name, settings):
        super().__init__(world, name, Disk(self))
        self.history, self.chance = world.history, world.chance(name)
        self.write_settings(settings, 0).done = 0
        self.runners, self.task_moves = Runners(self), TaskMoves(self)
        self.shims = Shims(self)
        self.is_dead, self._up = True, trio.Event()

    def note(self, what, *detail):
        return self.history.note(self.name, what, *detail)

    def write_settings(self, settings, step):
        """They hold from the next reload or start."""
        self.settings, self._config = settings, None
        self.write_config(settings.as_config())
        self.history.reloads[self.name].append(reload := Reload(step, settings=settings))
        return reload

    async def offload(self, work):
        """In a storm the disk is slow at times, so that other things happen meanwhile."""
        if self.world.is_stormy and self.chance.random() < 0.3:
            await trio.sleep(self.chance.choice([0.02, 0.4]))
        return await super().offload(work)

    def reaches(self, name):
        """As far as it knows."""
        return bool(self.node and self.node.mailer.lists_agents(self.db.real, name))

    async def until_up(self):
        while not self.node:
            await self._up.wait()

    def kill(self):
        self.node, self.is_dead = None, True
        self.cut_links()
        self.tasks.cancel_scope.cancel()

    async def kill_after(self, steps):
        for _ in range(steps):
            await trio.lowlevel.checkpoint()
        self.kill()

    def cut_links(self):
        for wire in self.world.wires:
            if self.name in wire.ends and not wire.is_cut:
                wire.cut()

    async def live(self):
        while True:
            self.is_dead = self._has_started = self.db.has_failed = False
            try:
                await self._live(task_status=self)
            except* PowerCut:
                pass
            except* sqlite3.OperationalError:
                if not self.db.has_failed:
                    raise
            except* CannotStore:
                if self._has_started:  # A full disk may keep a node from starting, but no more.
                    raise
                self.note("no start on a full disk")
            self.kill()
            file_faults.lose_unsynced(self, self.home.files)
            self.runners.outlive()
            self.shims.close()
            if self.chance.random() < REBOOTS:
                self.note("reboot")
                self.runners.reboot()
                self.shims.reboot()
            await trio.sleep(self.chance.choice([0.1, 0.5, 2, 8]))

    def started(self):
        if self.is_dead:
            self.node = None
            return
        self._has_started = True
        self.note("started")
        self.world.plug_in(self)
        self._up.set()
        self._up = trio.Event()

    def _equip(self):
        self._config = self._config or load_node(self.home.config)
        return self._config, self.runners
