"""Checks of the daemon, and of node.yaml against it."""

import errno
import os
import socket
from collections.abc import Iterator
from importlib.metadata import version

from envelope.endpoint import Endpoint
from mesh.peers import peers
from meshpost.errors import MeshpostError
from meshpost.records import Json
from node.admin.doctor.finding import BROKEN, OK, RESTART, SKIPPED, WARNING, Finding, advised, or_ok
from node.admin.doctor.inspection import Inspection
from node.admin.service import service_for
from node.daemon.identity import read_seed
from node.daemon.logfile import why_it_stopped
from node.store.database import setting
from node.upkeep.stuck.wording import sentence, tasks_in_trouble


def daemon(inspection: Inspection) -> Iterator[Finding]:
    try:
        read_seed(inspection.home)
    except MeshpostError as error:
        yield advised(BROKEN, error)
    if inspection.status:
        yield judge_version(inspection.status, version("meshpost"))
        for path in map(os.fsdecode, (inspection.checkup or {}).get("repaired", ())):
            yield Finding(
                WARNING,
                f"{path} was removed or replaced while the node ran. The node made it again.",
                "Keep whatever did that, such as a cleaner or a sync tool, out of the home.",
            )
    elif inspection.is_down and inspection.is_held:
        yield Finding(
            BROKEN,
            f"A process has the home, but nothing answers at {inspection.home.socket}.",
            f"If a node is starting or stopping, try again. Otherwise see {inspection.home.log}, "
            "then end that process and run `meshpost up -d`.",
        )
    elif inspection.is_down:
        yield Finding(
            WARNING,
            "The node is not running, so no mail moves and no agent is woken.",
            "Run `meshpost up -d`, or `meshpost service install` to keep it running.",
        )
        if why := why_it_stopped(inspection.home.log):
            yield advised(WARNING, f"It stopped by itself: {why}")
        if inspection.config and (listen := inspection.config.node.listen):
            yield from _port(listen)
    elif isinstance(inspection.status_error, TimeoutError):
        yield Finding(
            BROKEN,
            "The node has its socket open, but does not answer.",
            f"Its process may be suspended, or its disk stuck. See {inspection.home.log}, "
            "then kill the process and start it again. That loses no mail.",
        )
    else:
        yield advised(BROKEN, inspection.status_error)


def judge_version(status: Json, installed: str) -> Finding:
    name, running = status["node"], status["version"]
    if running != installed:
        return Finding(WARNING, f"{name} runs meshpost {running}; this is {installed}.", RESTART)
    return Finding(OK, f"{name} is up as process {status['pid']}, meshpost {running}.")


def unit(inspection: Inspection) -> Iterator[Finding]:
    """The first release's has systemd kill every process when the node ends."""
    for system in (False, True):
        file = service_for(inspection.home, system).file
        if os.access(file, os.R_OK) and b"\nKillMode=mixed" in file.read_bytes():
            message = f"With {file}, systemd kills jobs and agents whenever the node stops."
            yield Finding(WARNING, message, "Run `meshpost service install` again.")


def stalls(inspection: Inspection) -> Iterator[Finding]:
    stuck = (inspection.status or {}).get("stuck")
    if stuck is None:
        yield Finding(SKIPPED, "Only a running node of this release knows what is not moving.")
        return
    found = (Finding(BROKEN, sentence(each), each["fix"]) for each in stuck)
    if tasks_in_trouble((inspection.status or {}).get("tasks", {})):
        yield from or_ok(found, "The node's own work moves, but some tasks do not: see below.")
    else:
        yield from or_ok(found, "Nothing that should be moving has stalled.")


def configuration(inspection: Inspection) -> Iterator[Finding]:
    if inspection.config is None:
        yield advised(BROKEN, inspection.config_error, "Edit it, and run `meshpost config check`.")
    elif inspection.checkup:
        both = [
            *_name_change(inspection, inspection.config.node.name),
            *judge_drift(inspection.checkup),
        ]
        yield from or_ok(both, "node.yaml is valid, and is what runs.")
    else:
        yield from or_ok(
            _name_change(inspection, inspection.config.node.name), "node.yaml is valid."
        )


def judge_drift(checkup: Json) -> Iterator[Finding]:
    for key, fix in (("needsReload", "Run `meshpost reload`."), ("needsRestart", RESTART)):
        if changed := ", ".join(checkup[key]):
            yield Finding(WARNING, f"node.yaml differs from what runs, in {changed}.", fix)


def _name_change(inspection: Inspection, name: str | None) -> Iterator[Finding]:
    if name and inspection.has_tables():
        with inspection.reading() as db:
            if (stored := setting(db, "name")) not in (None, name) and peers.everyone(db):
                yield Finding(
                    BROKEN,
                    f"node.yaml names the node {name}, but its peers know it as {stored}, "
                    "so it will refuse to start.",
                    f"Set `node.name` back to {stored}.",
                )


def _port(listen: Endpoint) -> Iterator[Finding]:
    try:
        with socket.socket(socket.AF_INET6 if ":" in listen.host else socket.AF_INET) as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind(listen)
    except OSError as error:
        fix = "Set `node.listen` in node.yaml to an address of this machine."
        if error.errno == errno.EADDRINUSE:
            fix = "Stop what has that port, or set another `node.listen` in node.yaml."
        yield Finding(BROKEN, f"It could not listen on {listen}: {error.strerror}.", fix)
