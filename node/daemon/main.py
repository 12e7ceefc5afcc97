"""The daemon: one node in one process, with its home, its sockets and its signals."""

import gc
import logging
import os
import resource
import shutil
import signal
import sqlite3
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial

import trio

from envelope.endpoint import Endpoint
from envelope.keys import Keys
from mesh.carriers.nats.connector import Dialler
from mesh.link.dialling import connect_tcp
from mesh.peers import peers
from meshpost.errors import BadInput, MeshpostError, first_cause
from meshpost.home import Home
from node.a2a.switch import GatewaySwitch
from node.api.daemon import Process, Stop
from node.config.load import load_node
from node.config.settings import NodeConfig
from node.console.operations import ConsoleSwitch
from node.daemon import listening
from node.daemon.assembly import Machine, Node
from node.daemon.clock import WallClock
from node.daemon.home_files import HomeFiles
from node.daemon.identity import default_name, read_seed
from node.daemon.local_api import server_for
from node.daemon.lock import locked
from node.daemon.logfile import start_logging
from node.daemon.nats_login import broker_for
from node.schema import open_database
from node.store import database
from scheduler.runners.docker.runner import DockerRunner
from scheduler.runners.process import ProcessRunner
from scheduler.runners.runner import Runner
from scheduler.runners.shims import Shims

LOCK_TIMEOUT = 2  # Seconds. A node that was just killed holds its lock for a moment more.
OPEN_FILES = 8_192
SIGNALS: dict[int, Stop] = {
    signal.SIGTERM: Stop.DOWN,
    signal.SIGINT: Stop.DOWN,
    signal.SIGUSR1: Stop.LEAVE,
}
# Seconds that a stop waits: for activations to end, which their shims see to in any case; and for
# the calls that are under way.
TIME_TO_END, LAST_CALLS, CALLS_AT_RESTART = 45, 0.2, 10

log = logging.getLogger(__name__)


def run(home: Home, on_ready: Callable[[], None], echo: bool = False) -> Stop:
    """Returns after `meshpost down` or `restart`, or one of the signals."""
    config, keys = load_node(home.config), Keys(read_seed(home))
    with locked(home, LOCK_TIMEOUT), ExitStack() as held:
        home.path.chmod(0o700)
        for private in (home.database, home.log):
            os.close(os.open(private, os.O_CREAT, 0o600))
        start_logging(home.log, echo)
        _raise_file_limit()
        with closing(open_database(home.database)) as db, closing(Shims(home.path)) as shims:
            files = HomeFiles(home, db, held)
            try:
                how = trio.run(_serve, home, config, keys, db, files, shims, on_ready, echo)
                files.check_database()
            except Exception as error:
                database.abandon(db, home.database)
                raise _explained(error, home) from None
        log.info("stopped" if how is Stop.DOWN else "stopped, and left its work running")
    return how


async def _serve(
    home: Home,
    config: NodeConfig,
    keys: Keys,
    db: sqlite3.Connection,
    files: HomeFiles,
    shims: Shims,
    on_ready: Callable[[], None],
    in_foreground: bool,
) -> Stop:
    name, listen = _settle_name(db, config), config.node.listen
    broker = broker_for(config.node.nats) if config.node.nats else None
    listeners = await listening.listen_tcp(listen) if listen else []
    bound = listen and Endpoint(listen.host, listeners[0].socket.getsockname()[1])
    addresses = config.node.advertise or (listening.reachable_at(bound) if bound else [])
    runners: dict[str, Runner] = {
        "process": ProcessRunner(home.path, shims),
        "docker": DockerRunner(home.path, home.guest_socket, keys.public, shims),
    }
    connect = Dialler(connect_tcp, broker)
    machine = Machine(
        db, WallClock(), connect, runners, shims, home.runs, partial(_free_disk, home)
    )
    node = Node(machine, keys, name, addresses, config)
    node.stall_watch.sources.append(files.waits)

    async def answer(stream: trio.SocketStream) -> None:
        host = "a closed socket"
        with suppress(OSError):
            host = stream.socket.getpeername()[0]
        await node.router.answer(stream, host)

    stops: list[Stop] = []
    is_stopping = trio.Event()

    def stop(how: Stop) -> None:
        stops.append(how)
        node.supervisor.closings += 1
        server.calls.is_closed |= how is not Stop.DOWN
        is_stopping.set()

    async def take_signal() -> None:
        stop(SIGNALS[await anext(signals)])

    # launchd runs it as `up -d` does, but under a shell.
    is_detached = not in_foreground and os.getsid(0) == os.getpid()
    server = server_for(node, home, Process(bound, stop, files.repairs, is_detached))
    with trio.open_signal_receiver(*SIGNALS) as signals:
        async with trio.open_nursery() as tasks:
            # Before any runner starts, since the first thing that one does may be to call.
            await files.listen()
            await tasks.start(node.run)
            tasks.start_soon(server.dispatcher.part(ConsoleSwitch).resume, server.dispatcher)
            tasks.start_soon(files.serve, server.serve, partial(server.serve, guest=True))
            if broker:
                tasks.start_soon(broker.run, node.this_node, node.router)
            for listener in listeners:
                tasks.start_soon(listening.serve, listener, answer)
            if not await server.dispatcher.part(GatewaySwitch).resume():
                node.stall_watch.look_now()
            log.info(
                "%s is up as process %d, listening on %s", name, os.getpid(), bound or "no port"
            )
            _collect_garbage_less_often()
            on_ready()
            tasks.start_soon(take_signal)
            await is_stopping.wait()
            if stops[0] is Stop.DOWN:
                with trio.move_on_after(TIME_TO_END):
                    await node.end_activations()
            with trio.move_on_after(LAST_CALLS if stops[0] is Stop.DOWN else CALLS_AT_RESTART):
                await server.calls.finish()
            tasks.cancel_scope.cancel()
    return stops[0]


def _free_disk(home: Home) -> int:
    return shutil.disk_usage(home.path).free


def _settle_name(db: sqlite3.Connection, config: NodeConfig) -> str:
    """The first name sticks, since a host's own name may change."""
    stored = database.setting(db, "name")
    name = config.node.name or stored or default_name()
    if name != stored:
        if stored and peers.everyone(db):
            raise BadInput(
                f"node.yaml names this node {name!r}, but its peers know it as {stored!r}. Change "
                "the name back; to rename it, first remove its peers, and then pair again."
            )
        database.set_setting(db, "name", name)
    return name


def _collect_garbage_less_often() -> None:
    """A batch of mail makes thousands of short-lived records, and hardly a cycle."""
    gc.freeze()
    gc.set_threshold(20_000, 5, 5)


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _explained(error: Exception, home: Home) -> Exception:
    """Log why the node stopped, and give the error that says so in one line."""
    cause = first_cause(error)
    if isinstance(cause, sqlite3.Error):
        cause = database.unusable(home.database, cause)
    if isinstance(cause, MeshpostError | OSError):
        log.error("stopping: %s", cause)
        return cause
    log.error("stopping after a fault in meshpost", exc_info=error)
    return MeshpostError(f"The node stopped after a fault in meshpost. See {home.log}.")
