"""A node, put together: store, mail, mesh and scheduler. It opens no socket and no file itself."""

import logging
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio

from envelope.endpoint import Endpoint
from envelope.keys import Keys
from envelope.ports import NEVER, Transaction
from envelope.status import PEER_STATUS
from mesh import outbox, own_card, parcels
from mesh.carrier import Carriers
from mesh.dialling import Connect
from mesh.office import Office
from mesh.peers import Peer
from mesh.presence import Presence
from mesh.relay import Relay, Terms
from mesh.switchboard import Switchboard
from node.clock import WallClock
from node.config.settings import NodeConfig
from node.mail import approval, ending
from node.mail.desk import Desk
from node.mail.office import PostOffice
from node.mail.policy import Policy
from node.notices.crier import Crier
from node.store.writer import Writer
from node.upkeep import chores
from scheduler import control, finishing, leases, timers
from scheduler.context import Context
from scheduler.doorbell_porter import Porter
from scheduler.ports import TICK, Sighting
from scheduler.projects import Plans
from scheduler.runners.runner import Outcome, Runner
from scheduler.sentinels.file_events import FileWatcher
from scheduler.sentinels.keeper import Keeper
from scheduler.supervisor import Supervisor
from scheduler.tick import tick
from scheduler.toolpacks.shelf import Shelf
from scheduler.workplaces import Workplaces

log = logging.getLogger(__name__)


class Machine(NamedTuple):
    """All that a node takes from the world around it. Tests in virtual time give their own."""

    db: sqlite3.Connection
    clock: WallClock
    connect: Connect
    runners: Mapping[str, Runner]
    runs: Path
    free_disk: Callable[[], int]


class Node:
    def __init__(
        self,
        machine: Machine,
        keys: Keys,
        name: str,
        addresses: Sequence[Endpoint],
        config: NodeConfig,
    ) -> None:
        self.machine, self.name, self.config, self.clock = machine, name, config, machine.clock
        self.card = own_card.issue(machine.db, keys, name, addresses, self.clock.now())
        self.store = Writer(machine.db, self.clock)
        plans, policy, home = Plans(), Policy(config.policy, name), machine.runs.parent
        workplaces = Workplaces(home, plans)
        self.desk = Desk(name, config.limits, policy, plans, workplaces, machine.free_disk)
        self.presence = Presence(self.store)
        self.post = PostOffice(self.desk, self.presence, self._sight)
        self.office = Office(
            keys, self.card, self.store, self.clock, self.post, self.presence, Carriers()
        )
        relay = Relay(self.store, name, self._relay_terms) if config.node.relay else None
        self.switchboard = Switchboard(self.office, machine.connect, relay)
        self.supervisor = Supervisor(self.store, self.post, machine.runs, machine.runners)
        context = Context(self.post, plans, self.supervisor)
        self.toolpacks = Shelf(self.store, self.clock, context, self.supervisor, home)
        self.scheduler = context._replace(hooks=[self.toolpacks.on_tick])
        self.porter = Porter(self.store)
        self.crier = Crier(self.store, self.clock, name, home)
        self._files = FileWatcher()
        self.sentinels = Keeper(self.store, self.clock, self.post, self._files, workplaces.mounts)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Until cancelled. Whatever was committed by then is all that there is to save."""
        store = self.store
        async with trio.open_nursery() as tasks:
            self.tasks = tasks  # Owns what is started on demand, such as the console.
            tasks.start_soon(store.serve)
            tasks.start_soon(self.clock.run)
            await self.configure(self.config)
            await store.run(lambda tx: leases.expire(tx, -NEVER))  # Their connections are gone.
            await tasks.start(self.supervisor.run, self._finish)
            await tasks.start(self.toolpacks.run)
            tasks.start_soon(store.tend, [TICK, PEER_STATUS], partial(tick, self.scheduler))
            tasks.start_soon(store.tend, [leases.LEASED], self._expire_leases)
            tasks.start_soon(store.tend, [outbox.EXPIRY], partial(ending.expire, self.desk))
            tasks.start_soon(store.tend, [timers.CHANGED], partial(timers.fire, self.post))
            tasks.start_soon(timers.follow_clock, store, self.clock)
            tasks.start_soon(store.tend, [parcels.STORED], parcels.expire)
            tasks.start_soon(self.porter.run)
            tasks.start_soon(self.post.tell_loads, store)
            tasks.start_soon(chores.run, store, self.clock, self.desk, self.machine.runs)
            tasks.start_soon(self.crier.run)
            tasks.start_soon(self._files.run)
            tasks.start_soon(self.sentinels.run)
            await tasks.start(self.switchboard.run)
            task_status.started()

    async def configure(self, config: NodeConfig) -> None:
        """All of it takes effect, or none."""
        policy = Policy(config.policy, self.name)

        def adopt() -> None:
            self.config, self.desk.limits, self.desk.policy = config, config.limits, policy
            self.store.touch(TICK)
            self.store.touch(leases.LEASED)

        def apply(tx: Transaction) -> None:
            control.apply_project(tx, self.scheduler, config.project)
            approval.bounce_strays(tx, self.desk)
            self.crier.configure(tx, config.notices)
            tx.after_commit(adopt)

        await self.store.run(apply)

    def _finish(self, tx: Transaction, activation: str, outcome: Outcome | None) -> None:
        finishing.finish(tx, self.scheduler, activation, outcome)

    def _expire_leases(self, tx: Transaction) -> float:
        return leases.expire(tx, self.desk.limits.lease)

    def _relay_terms(self) -> Terms:
        return Terms(self.desk.limits, self.desk.disk_is_low)

    def _sight(self, peer: Peer, agent: str) -> Sighting | None:
        status, route = self.presence.status(peer, agent), self.switchboard.route(peer)
        return Sighting(status, route.skew if route else 0) if status else None
