"""Operations on the node itself: its state, its configuration and its end."""

import logging
import os
from collections.abc import Awaitable, Callable, Iterable
from enum import Enum, auto
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, TypedDict, cast

import trio
from pydantic.alias_generators import to_camel

from envelope.card import Card
from envelope.endpoint import Endpoint
from mesh.carriers.nats.connector import NatsConnector
from mesh.delivery import outbox
from mesh.peers.peers import SELF
from mesh.router import Router
from meshpost.errors import BadInput
from meshpost.text import printable
from meshpost.units import show_time
from node.a2a.switch import GatewaySwitch
from node.api.call import OPERATIONS, Call, operation
from node.api.toolpacks import load_afresh
from node.config import tool_names
from node.config.load import load_node
from node.config.settings import NodeConfig, NodeSettings
from node.files import incoming
from node.mail import mailbox
from node.mail.context import MailContext
from node.mail.tasks import browsing, tasks
from node.upkeep.stuck.watch import StallWatch
from scheduler.context import Context
from scheduler.jobs import jobs
from scheduler.jobs.pool import JobPool
from scheduler.toolpacks.pool import ToolpackPool

MAX_STALLS = 100

log = logging.getLogger(__name__)
# Read now, since an upgrade changes what is installed while this node still runs.
_VERSION = version("meshpost")


class Stop(Enum):
    DOWN = auto()  # Its activations are ended first.
    LEAVE = auto()  # All work goes on, for the next node to attach to.
    START_AGAIN = auto()  # The same, and this process becomes that node.


class Process(NamedTuple):
    """The process that the node runs in."""

    listen: Endpoint | None
    stop: Callable[[Stop], None]
    repairs: Callable[[], list[str]] = list  # The home's files that it lately made again.
    is_detached: bool = False  # No terminal and no service manager waits for it.


class Configuration(NamedTuple):
    """node.yaml, and what the node has taken from it."""

    file: Path
    at_start: NodeSettings
    current: Callable[[], NodeConfig]
    apply: Callable[[NodeConfig], Awaitable[None]]

    async def read(self) -> NodeConfig:
        return await trio.to_thread.run_sync(load_node, self.file)

    def needs_restart(self, written: NodeConfig, name: str) -> list[str]:
        """The fields of `node` that differ from those that the node started with."""
        started = self.at_start.model_copy(update={"name": name})
        wanted = written.node.model_copy(update={"name": written.node.name or name})
        return _changed(started, wanted, (e for e in NodeSettings.model_fields if e != "operator"))


class Counts(TypedDict):
    queued: int
    held: int
    unread: int


class FileCounts(TypedDict):
    """`bytes` is the size of the store. The others count messages whose files are on their way."""

    bytes: int
    sending: int
    receiving: int


class TaskCounts(TypedDict):
    """Of the tasks that were given from this node; for an agent, of its own."""

    waiting: int
    open: int
    stalled: int
    blocked: int


class JobCounts(TypedDict):
    """For an agent, of its own."""

    running: int
    queued: int


class NatsStatus(TypedDict):
    connected: bool
    server: str | None
    name: str
    error: str | None


class StallRecord(TypedDict):
    """`seconds` is how long the node has seen it so. `reason` is nil when none is known."""

    kind: str
    subject: str | None
    seconds: float
    what: str
    reason: str | None
    fix: str


class Status(TypedDict):
    """`stuck` has the 100 longest, and is nil for all but the operator. `waitingTasks` counts those
    that only this node can send on; they are not among the `queued`. `gateway` is the URL of the
    A2A gateway, while it runs.
    """

    node: str
    key: str
    pid: int
    startedAt: str
    listen: str | None
    addresses: list[str]
    nats: NatsStatus | None
    gateway: str | None
    version: str
    features: list[str]
    counts: Counts
    waitingTasks: int
    files: FileCounts
    tasks: TaskCounts
    jobs: JobCounts
    stuck: list[StallRecord] | None


@operation("status")
async def status(
    call: Call,
    card: Card,
    process: Process,
    broker: NatsConnector | None,
    watch: StallWatch,
    mail: MailContext,
    gateway: GatewaySwitch,
) -> Status:
    """The node's name, key, process, features and counts of mail, and what is stuck."""
    return {
        "node": call.node_name,
        "key": card.key.hex(),
        "pid": os.getpid(),
        "startedAt": show_time(card.issued),
        "listen": str(process.listen) if process.listen else None,
        "addresses": [str(address) for address in card.addresses],
        "nats": _nats_status(broker) if broker else None,
        "gateway": gateway.url,
        "version": _VERSION,
        "features": sorted(card.features),
        "counts": {
            "queued": outbox.backlog(call.db)[0] - outbox.backlog(call.db, SELF)[0],
            "held": mailbox.total(call.db, mailbox.HELD),
            "unread": mailbox.total(call.db, mailbox.UNREAD),
        },
        "waitingTasks": tasks.count_waiting_here(call.db),
        "files": {
            "bytes": mail.blobs.size,
            "sending": len(outbox.unacked_with_files(call.db)),
            "receiving": incoming.count_all(call.db),
        },
        "tasks": cast(TaskCounts, browsing.counts(call.db, call.caller.own_only)),
        "jobs": cast(JobCounts, jobs.count_open(call.db, call.caller.own_only)),
        "stuck": _stuck(watch) if call.caller.is_operator else None,
    }


class ListedArgument(TypedDict):
    name: str
    type: str
    required: bool


class ListedOperation(TypedDict):
    name: str
    summary: str
    operator: bool
    tool: str | None
    arguments: list[ListedArgument]


@operation("operations")
async def list_operations(call: Call) -> list[ListedOperation]:
    """This node's operations, but for `hello` and `abandon`, whether or not the caller may use
    them.
    """
    return [
        {
            "name": name,
            "summary": each.summary,
            "operator": each.operator,
            "tool": each.tool,
            "arguments": [
                {
                    "name": argument.name,
                    "type": argument.type_name,
                    "required": argument.is_required,
                }
                for argument in each.arguments.declared.values()
            ],
        }
        for name, each in sorted(OPERATIONS.items())
    ]


class Reloaded(TypedDict):
    needsRestart: list[str]
    toolpackErrors: list[str]


@operation("reload", operator=True)
async def reload(call: Call, configuration: Configuration, toolpacks: ToolpackPool) -> Reloaded:
    """Applies node.yaml. It gives the changed keys that it could not apply, and why any toolpack
    did not load.
    """
    config = await configuration.read()
    await configuration.apply(config)
    await call.run(lambda tx: tx.log("node.reloaded"))
    log.info("reloaded node.yaml")
    call.warnings.extend(tool_names.warnings(config))
    changed = configuration.needs_restart(config, call.node_name)
    return {
        "needsRestart": [f"node.{key}" for key in changed],
        "toolpackErrors": await load_afresh(toolpacks, None),
    }


class Metrics(TypedDict):
    text: str


@operation("metrics", operator=True)
async def metrics(
    call: Call,
    context: Context,
    router: Router,
    watch: StallWatch,
    mail: MailContext,
    pool: JobPool,
) -> Metrics:
    """The node's figures, in Prometheus's format."""
    from node.upkeep.metrics import Figures  # An idle node does without prometheus-client.

    figures = Figures(
        call.db,
        call.node_name,
        _VERSION,
        router,
        context.free_disk,
        watch.stalls,
        mail.blobs.size,
        pool.outcomes,
    )
    return {"text": figures.as_text()}


class Checkup(TypedDict):
    needsReload: list[str]
    needsRestart: list[str]
    path: bytes  # Bytes, since an environment need not be UTF-8.
    dockerHost: bytes
    variables: list[bytes]
    repaired: list[bytes]


@operation("checkup", operator=True)
async def checkup(call: Call, configuration: Configuration, process: Process) -> Checkup:
    """For `doctor`: where node.yaml differs from what runs, the node's `PATH` and `DOCKER_HOST`,
    the names of its variables, and the home's files that it lately had to make again.
    """
    running = configuration.current()
    try:
        written = await configuration.read()
    except BadInput:
        written = running
    sections = [key for key in NodeConfig.model_fields if key != "node"]
    settings = configuration.needs_restart(written, call.node_name)
    return {
        "needsReload": [
            *map(to_camel, _changed(running, written, sections)),
            *(f"node.{key}" for key in _changed(running.node, written.node, ["operator"])),
        ],
        "needsRestart": [f"node.{to_camel(key)}" for key in settings],
        "path": os.environb.get(b"PATH", b""),
        "dockerHost": os.environb.get(b"DOCKER_HOST", b""),
        "variables": [name for name, value in os.environb.items() if value],
        "repaired": list(map(os.fsencode, process.repairs())),
    }


def _changed(old: object, new: object, keys: Iterable[str]) -> list[str]:
    return [key for key in keys if getattr(old, key) != getattr(new, key)]


def _stuck(watch: StallWatch) -> list[StallRecord]:
    return [
        {
            "kind": each.kind,
            "subject": each.subject and printable(each.subject),
            "seconds": float(round(each.seconds)),
            "what": printable(each.what),
            "reason": each.reason and printable(each.reason),
            "fix": each.fix,
        }
        for each in watch.stalls()[:MAX_STALLS]
    ]


def _nats_status(broker: NatsConnector) -> NatsStatus:
    return {
        "connected": broker.server is not None,
        "server": broker.server,
        "name": broker.access.name,
        "error": broker.error,
    }
