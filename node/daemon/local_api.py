"""The local API of one node: the parts that its handlers may ask for, by type."""

from collections.abc import Awaitable, Callable
from functools import partial

from envelope.card import Card
from envelope.keys import Keys
from mesh.carriers.nats.connector import NatsConnector, nats_behind
from mesh.peers.presence import Presence
from mesh.router import Router
from meshpost.home import Home
from node.a2a.switch import GatewayParts, GatewaySwitch
from node.api import admins
from node.api.agents import LocalAgents
from node.api.daemon import Configuration, Process
from node.api.dispatch import Dispatcher
from node.api.progress import Progress
from node.api.remote import Remote
from node.api.server import Server
from node.console.operations import ConsoleParts, ConsoleSwitch
from node.daemon import listening
from node.daemon.assembly import Node
from node.files.sweeping import Sweeper
from node.mail.context import MailContext
from node.mail.service import MailService
from node.notices.notifier import Notifier
from node.upkeep.stuck.watch import StallWatch
from scheduler.attached.quiet_marks import QuietMarks
from scheduler.attached.waker import Waker
from scheduler.context import Context
from scheduler.jobs.pool import JobPool
from scheduler.sentinels.pool import SentinelPool
from scheduler.toolpacks.pool import ToolpackPool


def server_for(node: Node, home: Home, process: Process) -> Server:
    def start_task(task: Callable[[], Awaitable[None]]) -> None:
        node.tasks.start_soon(task)  # `tasks` is there only once the node runs.

    gateway = GatewaySwitch(
        GatewayParts(node.store, node.mail, start_task, listening.serve, listening.reachable_at)
    )
    node.stall_watch.sources.append(gateway.waits)
    agents = LocalAgents(node.mail, node.waker, node.supervisor)
    console = ConsoleParts(
        node.card,
        node.mail,
        node.presence,
        agents,
        home.runs,
        start_task,
        listening.serve,
        listening.reachable_at,
    )
    configuration = Configuration(
        home.config, node.config.node, lambda: node.config, node.configure
    )
    parts: dict[object, object] = {
        NatsConnector | None: nats_behind(node.machine.connect),
        Card: node.card,
        Configuration: configuration,
        ConsoleSwitch: ConsoleSwitch(console, home.path),
        Context: node.scheduler,
        GatewaySwitch: gateway,
        Home: home,
        JobPool: node.jobs,
        Keys: node.this_node.keys,
        LocalAgents: agents,
        MailContext: node.mail,
        MailService: node.mailer,
        Notifier: node.notifier,
        Presence: node.presence,
        Process: process,
        Progress: Progress(node.mail, node.mailer, node.router),
        QuietMarks: node.quiet_marks,
        Remote: Remote(node.router, node.this_node.calls.outgoing),
        Router: node.router,
        SentinelPool: node.sentinels,
        StallWatch: node.stall_watch,
        Sweeper: node.sweeper,
        ToolpackPool: node.toolpacks,
        Waker: node.waker,
        **{type(part): part for handler in node.mail.handlers for part in handler.parts()},
    }
    dispatcher = Dispatcher(node.name, node.store, node.clock, node.mail.plans, parts)
    node.this_node.calls.incoming.perform = partial(admins.perform, dispatcher)
    return Server(dispatcher, node.card)
