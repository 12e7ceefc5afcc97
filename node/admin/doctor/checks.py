"""The table of checks, and running them all at once within a time limit."""

import sqlite3
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from meshpost.errors import MeshpostError, Refused
from meshpost.home import Home
from meshpost.units import show_duration
from node.admin.doctor import attention, files, network, running, storage, workers
from node.admin.doctor.background import BackgroundCall
from node.admin.doctor.finding import BROKEN, SKIPPED, Finding, advised
from node.admin.doctor.inspection import Inspection

ANSWER_TIME = 10.0  # Seconds for the node's first answer.
CHECK_TIME = 20.0  # Seconds for the checks, which run together.

Check = Callable[[Inspection], Iterable[Finding]]
Report = dict[str, list[Finding]]

# A check that yields nothing does not apply to this node.
CHECKS: dict[str, Check] = {
    "node": running.daemon,
    "service": running.unit,
    "stuck": running.stalls,
    "configuration": running.configuration,
    "permissions": storage.permissions,
    "disk": storage.disk,
    "database": storage.database,
    "files": files.stored_files,
    "peers": network.reachability,
    "clock": network.clocks,
    "nats": network.nats,
    "agents": workers.local_agents,
    "docker": workers.docker,
    "toolpacks": workers.toolpacks,
    "held": attention.held,
    "tasks": attention.tasks,
    "attention": attention.everywhere,
    "clients": attention.clients,
}


def run_checks(home: Home, folder: Path, agent: str | None = None) -> Report:
    """`folder` is where the clients' settings are looked for."""
    try:
        inspection = BackgroundCall(
            partial(_inspect, home, folder, agent), ANSWER_TIME + CHECK_TIME
        ).result()
    except Refused:
        raise
    except Exception as error:
        return {"node": [_unfinished(error)]}
    if isinstance(inspection, Finding):
        return {"node": [inspection]}
    calls = {
        name: BackgroundCall(partial(_run, CHECKS[name], inspection), CHECK_TIME) for name in CHECKS
    }
    report = {name: _findings(call) for name, call in calls.items()}
    return {name: findings for name, findings in report.items() if findings}


def _inspect(home: Home, folder: Path, agent: str | None) -> Inspection | Finding:
    if not any(path.exists() for path in (home.config, home.key, home.database)):
        fix = "Run `meshpost up -d` to make one, or name yours with --home."
        return Finding(BROKEN, f"There is no node at {home.path}.", fix)
    return Inspection(home, folder, ANSWER_TIME, agent)


def _run(check: Check, inspection: Inspection) -> list[Finding]:
    return list(check(inspection))


def _findings(call: BackgroundCall[list[Finding]]) -> list[Finding]:
    try:
        return call.result()
    except Exception as error:  # What stops one check must not hide what the others found.
        return [_unfinished(error)]


def _unfinished(error: Exception) -> Finding:
    if isinstance(error, TimeoutError):
        message = f"This check had no answer in {show_duration(CHECK_TIME)}."
        return Finding(BROKEN, message, "See whether what it asks is stuck, and try again.")
    if isinstance(error, MeshpostError):
        return advised(BROKEN, error)
    if isinstance(error, sqlite3.Error):
        return Finding(SKIPPED, f"It needs the database, which cannot be read: {error}.")
    if isinstance(error, OSError):
        message = f"Cannot look at {error.filename or 'it'}: {error.strerror or error}."
        return Finding(BROKEN, message, "Run this as the user who owns the home.")
    return Finding(BROKEN, f"This check failed: {error!r}.", "Report it as a fault in meshpost.")
