"""Projects: their states, and the files that describe them."""

import hashlib
import logging
from sqlite3 import Connection
from typing import NamedTuple

from envelope.address import local_part, split_local_part
from envelope.ports import Transaction
from meshpost.errors import NotFound, Refused
from meshpost.text import did_you_mean
from scheduler.config import stored
from scheduler.config.spec import AgentSpec, ProjectSpec
from scheduler.config.stored import Plan
from scheduler.ports import TICK

MAX_PROJECTS = 1_000
CHANGED = "projects"  # Topic.

INITIALIZED, RUNNING, SUBMITTED = "initialized", "running", "submitted"
COMPLETED, STOPPED = "completed", "stopped"
MOVES = {
    INITIALIZED: {RUNNING},
    RUNNING: {SUBMITTED, STOPPED},
    SUBMITTED: {COMPLETED, RUNNING, STOPPED},
    COMPLETED: {RUNNING},
    STOPPED: {RUNNING},
}

log = logging.getLogger(__name__)


class Project(NamedTuple):
    name: str
    state: str
    since: float
    digest: str
    nudged_at: float | None


class Plans:
    """The stored specs, each parsed once."""

    def __init__(self) -> None:
        self._parsed: dict[str, tuple[str, Plan]] = {}

    def of(self, db: Connection, project: Project) -> Plan:
        known = self._parsed.get(project.name)
        if known is None or known[0] != project.digest:
            known = self._parsed[project.name] = (project.digest, _read(db, project.name))
        return known[1]

    def refresh(self, db: Connection, project: Project) -> None:
        """Just after `save`, while the rows of its agents are still those of the old file."""
        plan = stored.read_project(project.name, _text(db, project.name), {})
        self._parsed[project.name] = (project.digest, plan)

    def agent(self, db: Connection, address: str) -> AgentSpec | None:
        """None for an agent that no file describes."""
        project_name, name = split_local_part(address)
        project = get(db, project_name)
        return self.of(db, project).roster.get(name) if project else None


_SELECT = f"SELECT {', '.join(Project._fields)} FROM projects"


def everyone(db: Connection) -> list[Project]:
    return [Project(*row) for row in db.execute(f"{_SELECT} ORDER BY name")]


def names_in_state(db: Connection, state: str) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM projects WHERE state = ?", (state,))}


def changed(db: Connection, after: int) -> set[str]:
    return {
        name for (name,) in db.execute("SELECT name FROM projects WHERE revision > ?", (after,))
    }


def get(db: Connection, name: str) -> Project | None:
    row = db.execute(f"{_SELECT} WHERE name = ?", (name,)).fetchone()
    return Project(*row) if row else None


def named(db: Connection, name: str) -> Project:
    if project := get(db, name):
        return project
    names = (project.name for project in everyone(db))
    advice = did_you_mean(name, names, "Add it with `meshpost project add FILE`.")
    raise NotFound(f"There is no project {name!r} on this node. {advice}")


def report(db: Connection, name: str) -> str | None:
    row = db.execute("SELECT report FROM projects WHERE name = ?", (name,)).fetchone()
    return row[0] if row else None


def save(tx: Transaction, spec: ProjectSpec, state: str) -> Project:
    """`state` is for a new project. A known one keeps its own."""
    text = spec.model_dump_json(by_alias=True)
    digest = hashlib.sha256(text.encode()).hexdigest()
    known = get(tx.db, spec.name)
    if (
        known is None
        and tx.db.execute("SELECT count(*) FROM projects").fetchone()[0] >= MAX_PROJECTS
    ):
        raise Refused(f"A node has at most {MAX_PROJECTS:,} projects. Remove one first.")
    if known is None or (known.digest, _text(tx.db, spec.name)) != (digest, text):
        tx.db.execute(
            """INSERT INTO projects (name, state, since, digest, spec) VALUES (?1, ?2, ?3, ?4, ?5)
               ON CONFLICT (name) DO UPDATE SET digest = ?4, spec = ?5""",
            (spec.name, state, tx.now, digest, text),
        )
        _changed(tx, spec.name, "updated" if known else "added")
    return named(tx.db, spec.name)


def move(tx: Transaction, project: Project, state: str, report: str | None = None) -> Project:
    if state not in MOVES[project.state]:
        sources = " or ".join(source for source in MOVES if state in MOVES[source])
        raise Refused(
            f"The project {project.name} is {project.state}, and only one that is {sources} can "
            f"become {state}. See `meshpost project list`."
        )
    tx.db.execute(
        "UPDATE projects SET state = ?, since = ?, report = coalesce(?, report) WHERE name = ?",
        (state, tx.now, report, project.name),
    )
    _changed(tx, project.name, state)
    return project._replace(state=state, since=tx.now)


def note_nudge(tx: Transaction, project: Project) -> None:
    tx.db.execute("UPDATE projects SET nudged_at = ? WHERE name = ?", (tx.now, project.name))


def delete(tx: Transaction, project: Project) -> None:
    tx.db.execute("DELETE FROM projects WHERE name = ?", (project.name,))
    tx.db.execute("DELETE FROM monitor_sends WHERE rule GLOB ? || ' *'", (project.name,))
    _changed(tx, project.name, "removed")


def _text(db: Connection, name: str) -> str:
    text: str = db.execute("SELECT spec FROM projects WHERE name = ?", (name,)).fetchone()[0]
    return text


def _read(db: Connection, name: str) -> Plan:
    rows = db.execute("SELECT address, runner FROM agents WHERE project = ? AND declared", (name,))
    runners = {split_local_part(address)[1]: runner for address, runner in rows}
    plan = stored.read_project(name, _text(db, name), runners)
    if plan.ignored:
        log.warning("ignored in the stored project %s: %s", name, stored.listing(plan.ignored))
    names: dict[str, list[str]] = {}
    for agent, why in plan.unusable.items():
        names.setdefault(why, []).append(local_part(name, agent))
    for why, some in names.items():
        log.warning("%s: %s", stored.listing(tuple(some)), why)
    return plan


def _changed(tx: Transaction, name: str, how: str) -> None:
    tx.log(f"project.{how}", subject=name)
    tx.db.execute("UPDATE roster SET projects = projects + 1")
    query = "UPDATE projects SET revision = (SELECT projects FROM roster) WHERE name = ?"
    tx.db.execute(query, (name,))
    # Its agents that wait for a slot may no longer be able to take one.
    tx.db.execute("UPDATE agents SET rank = NULL WHERE project = ? AND due", (name,))
    tx.touch(TICK)
    tx.touch(CHANGED)
