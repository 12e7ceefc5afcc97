"""The node that is checked: its home, and what its file, database and daemon say."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from envelope.address import DEFAULT_PROJECT
from meshpost import Client
from meshpost.errors import BadInput, MeshpostError, NodeDown, NotFound, Refused
from meshpost.home import Home
from meshpost.records import Json
from node.admin.doctor.background import BackgroundCall
from node.admin.doctor.write_lock import lasting_holder
from node.admin.launch import await_socket
from node.config.load import load_node
from node.config.settings import NodeConfig
from node.daemon.lock import is_locked
from node.schema import MIGRATIONS
from node.store.database import APPLICATION_ID
from scheduler.config.spec import AgentSpec, ProjectSpec
from scheduler.state import projects

LOCK_TIMEOUT = 2  # Seconds.


class NodeEnvironment(NamedTuple):
    """The node's environment, or this command's while it is down. Variables by name only."""

    path: str
    docker_host: str
    variables: frozenset[str]


class Inspection:
    def __init__(self, home: Home, folder: Path, timeout: float, agent: str | None = None) -> None:
        self.home, self.folder, self._agent = home, folder, agent
        self.config: NodeConfig | None = None
        self.config_error: BadInput | None = None
        self.status: Json | None = None  # None unless the node answers.
        self.checkup: Json | None = None
        self.status_error: MeshpostError | TimeoutError | None = None  # Why it does not.
        asking = BackgroundCall(self._ask, timeout)
        try:
            self.config = load_node(home.config)
        except BadInput as error:
            self.config_error = error
        try:
            self.status, self.checkup = asking.result()
        except Refused:
            raise
        except (MeshpostError, TimeoutError) as error:
            self.status_error = error
        self.is_held = is_locked(home)  # By some node, whether or not it answers.
        self.writer: int | None = None  # Another process that keeps the database locked.
        if self.status or not self.is_held:
            self.writer = lasting_holder(home.database, (self.status or {}).get("pid"))

    @property
    def is_down(self) -> bool:
        return isinstance(self.status_error, NodeDown)

    def client(self) -> Client:
        return Client(agent=self._agent, home=self.home.path)

    @property
    def environment(self) -> NodeEnvironment:
        if checkup := self.checkup:
            names = frozenset(map(os.fsdecode, checkup["variables"]))
            return NodeEnvironment(
                os.fsdecode(checkup["path"]), os.fsdecode(checkup["dockerHost"]), names
            )
        own = {name: value for name, value in os.environ.items() if value}
        return NodeEnvironment(own.get("PATH", ""), own.get("DOCKER_HOST", ""), frozenset(own))

    @contextmanager
    def reading(self) -> Iterator[sqlite3.Connection]:
        """Opened so that SQLite neither makes a write-ahead log nor recovers a killed node's."""
        path, how = self.home.database, "mode=ro"
        if not Path(f"{path}-wal").exists():
            how += "&immutable=1"
        elif self.is_down and Path(f"{path}-shm").exists():
            how += "&readonly_shm=1"
        with closing(
            sqlite3.connect(f"{path.as_uri()}?{how}", timeout=LOCK_TIMEOUT, uri=True)
        ) as db:
            yield db

    def has_tables(self) -> bool:
        """Whether the database is in the format that this meshpost reads."""
        with suppress(sqlite3.Error), self.reading() as db:
            return format_of(db) == (APPLICATION_ID, len(MIGRATIONS))
        return False

    def projects(self) -> list[ProjectSpec]:
        """node.yaml's as it is written, and the others that are not stopped or completed."""
        found = [self.config.project] if self.config else []
        if self.has_tables():
            with self.reading() as db:
                found += [
                    projects.Plans().of(db, each).spec
                    for each in projects.everyone(db)
                    if each.state not in (projects.STOPPED, projects.COMPLETED)
                    and not (self.config and each.name == DEFAULT_PROJECT)
                ]
        return found

    def declared_agents(self) -> dict[str, AgentSpec]:
        """By their keys in the files, so a `count` of 50 is one entry."""
        return {
            name if project.name == DEFAULT_PROJECT else f"{project.name}/{name}": spec
            for project in self.projects()
            for name, spec in project.agents.items()
        }

    def _ask(self) -> tuple[Json, Json | None]:
        await_socket(self.home)
        with self.client() as client:
            status = client.status()
            with suppress(NotFound, BadInput):  # An older daemon, after an upgrade.
                return status, client.call("checkup")
            return status, None


def format_of(db: sqlite3.Connection) -> tuple[int, int]:
    """Whose database it is, and how many migrations it has had."""
    (owner,) = db.execute("PRAGMA application_id").fetchone()
    (version,) = db.execute("PRAGMA user_version").fetchone()
    return owner, version
