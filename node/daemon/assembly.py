"""A node, put together: store, mail, mesh and scheduler. It opens no socket and no file itself."""

import logging
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio

from envelope.address import USER
from envelope.endpoint import Endpoint
from envelope.keys import Keys
from envelope.ports import NEVER, Transaction
from envelope.status import PEER_STATUS
from mesh.calls.both_ends import Calls
from mesh.carriers import spool
from mesh.carriers.relay_server import Relay, RelayLimits
from mesh.delivery import outbox
from mesh.link.dialling import Connect
from mesh.peers.copies import Copies
from mesh.peers.peers import Peer
from mesh.peers.presence import Presence
from mesh.router import Router
from mesh.this_node import Carriers, ThisNode, issue_card
from meshpost.home import Home
from node.api import digest, session_names
from node.api.call import Call, Caller
from node.api.remote import Remote
from node.config.settings import NodeConfig
from node.daemon import digest_mail
from node.daemon.clock import WallClock
from node.files.blobs import Blobs, Offload
from node.files.copying import Copier
from node.files.receiver import FileReceiver
from node.files.sweeping import Sweeper
from node.mail import approval, ending, mailbox
from node.mail.context import MailContext
from node.mail.handler import Handler
from node.mail.kinds import HANDLERS
from node.mail.offers import Offers
from node.mail.policy import Policy
from node.mail.remote import forwarding
from node.mail.service import MailService
from node.notices.notifier import Notifier
from node.notices.spec import OperatorNotice
from node.store.database import reusable_bytes
from node.store.writer import Writer
from node.upkeep import chores, ended_sessions
from node.upkeep.stuck.survey import Survey
from node.upkeep.stuck.watch import StallWatch
from scheduler import control, leftovers
from scheduler.attached import following, leases, sessions
from scheduler.attached.quiet_marks import QuietMarks
from scheduler.attached.waker import Waker
from scheduler.context import Context
from scheduler.jobs.pool import JobPool
from scheduler.ports import TICK, ObservedStatus
from scheduler.runners.runner import Outcome, Runner
from scheduler.runners.shims import Shims
from scheduler.runners.supervisor import Supervisor
from scheduler.runners.workplaces import Workplaces
from scheduler.sentinels.file_events import FileWatcher
from scheduler.sentinels.pool import SentinelPool
from scheduler.state import activations, signals
from scheduler.state.projects import Plans
from scheduler.timers.firing import TimerLoop
from scheduler.timers.steady_clock import tend_steadily
from scheduler.toolpacks.pool import ToolpackPool
from scheduler.waking import finishing
from scheduler.waking.agenda import Agenda
from scheduler.waking.tick import tick

log = logging.getLogger(__name__)


class Machine(NamedTuple):
    """All that a node takes from the world around it. Tests in virtual time give their own."""

    db: sqlite3.Connection
    clock: WallClock
    connect: Connect
    runners: Mapping[str, Runner]
    shims: Shims
    runs: Path
    free_disk: Callable[[], int]
    offload: Offload = trio.to_thread.run_sync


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
        self.store = Writer(machine.db, self.clock)
        plans, policy, home = Plans(), Policy(config.policy, name), machine.runs.parent
        workplaces = Workplaces(home, plans)
        blobs = Blobs(Home(home).files)
        self.mail = MailContext(
            name, config.limits, policy, plans, workplaces, self._room_for_mail, blobs, HANDLERS
        )
        features = self.mail.handlers.features
        self.card = issue_card(machine.db, keys, name, addresses, self.clock.now(), features)
        self.presence = Presence(self.store)
        offload = machine.offload
        copier = Copier(self.store, blobs, offload, lambda: self.mail.limits, machine.free_disk)
        self.mailer = MailService(self.mail, self.presence, self._observe, copier)
        self._receiver = FileReceiver(self.store, blobs, offload, Offers(self.mail))
        views = Home(home).attachments
        self.sweeper = Sweeper(self.store, blobs, offload, views, self.mailer.views_in_use)
        carriers, copies = Carriers(), Copies(name)
        self.this_node = ThisNode(
            keys,
            self.card,
            self.store,
            self.clock,
            self.mailer,
            self._receiver,
            self.presence,
            carriers,
            copies,
            Calls(name, self.store, self.clock),
        )
        relay = Relay(self.store, name, self._relay_terms) if config.node.relay else None
        self.router = Router(self.this_node, machine.connect, relay)
        self.supervisor = Supervisor(self.store, self.mailer, machine.runs, machine.runners)
        context = self.mailer.context = Context(
            self.mailer, plans, self.supervisor, machine.free_disk
        )
        self.toolpacks = ToolpackPool(self.store, self.clock, context, self.supervisor, home)
        self.scheduler = context._replace(hooks=[self.toolpacks.on_tick])
        self.jobs = JobPool(self.store, self.mailer, Home(home).jobs, machine.shims, offload)
        self.waker = Waker(self.store)
        self.quiet_marks = QuietMarks(self.store, self.clock, Home(home).quiet)
        self.notifier = Notifier(self.store, self.clock, self.mail, home)
        self._files = FileWatcher()
        self.sentinels = SentinelPool(
            self.store, self.clock, self.mailer, self._files, workplaces.mounts
        )
        survey = Survey(
            self.store,
            self.mail,
            self.router,
            self.supervisor,
            self.waker,
            self.notifier,
            self.sentinels,
        )
        self.stall_watch = StallWatch(survey, self.clock)

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        """Until cancelled. Whatever was committed by then is all that there is to save."""
        store = self.store
        async with trio.open_nursery() as tasks:
            self.tasks = tasks  # Owns what is started on demand, such as the console.
            tasks.start_soon(store.serve)
            tasks.start_soon(self.clock.run)
            if mailbox.unfinished_with_files(store.db):  # A crash may have cut an approval off.
                await self.sweeper.sweep_views()
            await self.configure(self.config)
            await store.run(lambda tx: leases.expire(tx, -NEVER))  # Their connections are gone.
            await tasks.start(self.supervisor.run, self._finish)
            await tasks.start(self.toolpacks.run)
            await tasks.start(self.jobs.run)
            ticking = partial(tick, self.scheduler, Agenda())
            tasks.start_soon(store.tend, [TICK, PEER_STATUS], ticking)
            tasks.start_soon(store.tend, [leases.LEASED], self._expire_leases)
            tasks.start_soon(
                tend_steadily, store, self.clock, outbox.EXPIRY, partial(ending.expire, self.mail)
            )
            tasks.start_soon(TimerLoop(store, self.clock, self.mailer).run)
            tasks.start_soon(tend_steadily, store, self.clock, spool.STORED, spool.expire)
            tasks.start_soon(self.waker.run)
            await tasks.start(self.quiet_marks.run)
            tasks.start_soon(following.run, store, self.clock, self.mailer)
            await session_names.catch_up(store, Home(self.machine.runs.parent), self.mail)
            tasks.start_soon(ended_sessions.run, store, self.clock, self.mail, self.scheduler)
            tasks.start_soon(self.mailer.tell_loads, store)
            tasks.start_soon(chores.run, store, self.clock, self.mail, self.machine.runs)
            for handler in self.mail.handlers:
                tasks.start_soon(chores.repeat, handler.feature, partial(_run, handler, store), 5)
            tasks.start_soon(self.notifier.run)
            tasks.start_soon(self._files.run)
            tasks.start_soon(self.sentinels.run)
            tasks.start_soon(self.stall_watch.run)
            tasks.start_soon(chores.repeat, "sweeping", self.sweeper.run)
            await tasks.start(self._receiver.run)
            await tasks.start(self.router.run)
            tasks.start_soon(chores.repeat, "the digest", self._mail_digest)
            task_status.started()

    async def configure(self, config: NodeConfig) -> None:
        """All of it takes effect, or none."""
        policy, operator = Policy(config.policy, self.name), config.node.operator

        def adopt() -> None:
            self.config, self.mail.limits, self.mail.policy = config, config.limits, policy
            self.mail.operator = operator
            self.store.touch(forwarding.CHANGED)
            self.store.touch(TICK)
            self.store.touch(leases.LEASED)
            self.store.touch(sessions.CHANGED)

        def apply(tx: Transaction) -> None:
            control.apply_project(tx, self.scheduler, config.project)
            approval.bounce_strays(tx, self.mail)
            own = [OperatorNotice.of(operator)] if operator else []
            self.notifier.configure(tx, [*config.notices, *own])
            digest_mail.configure(tx, config.digest)
            tx.after_commit(adopt)

        await self.store.run(apply)

    async def end_activations(self) -> None:
        """Their mail is delivered again when the node is next up."""

        def end_all(tx: Transaction) -> bool | None:
            for each in (running := activations.running(tx.db)):
                finishing.end(tx, self.scheduler, each, activations.NODE_STOPPED)
            return not running or None

        await self.store.until([activations.ENDED], end_all)

    async def _mail_digest(self) -> None:
        store, clock, nobody = self.store, self.clock, leases.Lessee("digest", 0)
        call = Call(Caller(USER), nobody, self.name, store, clock, self.mail.plans, [])
        compose = partial(digest.compose, call, Remote(self.router, self.this_node.calls.outgoing))
        await digest_mail.send_next(store, clock, self.mailer, compose)

    def _finish(self, tx: Transaction, activation: str, outcome: Outcome | None) -> None:
        had = signals.messages_of(signals.held_by(tx.db, activation))
        if outcome is None or outcome.error:
            for handler in self.mail.handlers:
                handler.cut_short(tx, had)
        else:
            for handler in self.mail.handlers:
                handler.printed(tx, had, outcome.stdout)
        finishing.finish(tx, self.scheduler, activation, outcome)
        leftovers.wake_if_waiting(tx, self.scheduler.plans, activation)

    def _expire_leases(self, tx: Transaction) -> float:
        return leases.expire(tx, self.mail.limits.lease)

    def _room_for_mail(self) -> int:
        """node.db never shrinks, so on a low disk what pruning has freed in it counts too."""
        free = self.machine.free_disk()
        return free if free >= self.mail.limits.free_disk else free + reusable_bytes(self.store.db)

    def _relay_terms(self) -> RelayLimits:
        return RelayLimits(self.mail.limits, self.mail.disk_is_low)

    def _observe(self, peer: Peer, agent: str) -> ObservedStatus | None:
        status, route = self.presence.status(peer, agent), self.router.route(peer)
        return ObservedStatus(status, route.skew if route else 0) if status else None


async def _run(handler: Handler, store: Writer) -> None:
    await handler.run(store)
    await trio.sleep_forever()
