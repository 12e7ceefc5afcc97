"""Which of this machine's folders an agent has, by the way that it runs."""

from collections.abc import Mapping
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

from envelope.address import split_local_part
from scheduler.config.agent_spec import FILES, TASKS
from scheduler.runners.docker import bind_mounts
from scheduler.state.projects import Plans


class Workplace(NamedTuple):
    """The folder that holds one agent's tasks, or the files of its mail."""

    path: Path
    shown: str  # As the agent sees it.


class Workplaces(NamedTuple):
    home: Path
    plans: Plans

    def mounts(self, db: Connection, agent: str) -> Mapping[str, Path] | None:
        """From where it sees each folder to where that is. None if it has the whole machine."""
        spec = self.plans.agent(db, agent)
        if spec is None or spec.docker is None:
            # On the host, the built-in model loop has no file or shell tools.
            folders = self._own(agent, TASKS), self._own(agent, FILES)
            return {str(each): each for each in folders} if spec and spec.model else None
        own = bind_mounts.bind_mounts_of(self.home, *split_local_part(agent), spec.docker)
        return {bind.container: bind.host for bind in own}

    def for_tasks(self, db: Connection, agent: str) -> Workplace:
        return self._place(db, agent, TASKS)

    def for_files(self, db: Connection, agent: str) -> Workplace:
        return self._place(db, agent, FILES)

    def _place(self, db: Connection, agent: str, target: str) -> Workplace:
        spec, path = self.plans.agent(db, agent), self._own(agent, target)
        return Workplace(path, target if spec and spec.docker else str(path))

    def _own(self, agent: str, target: str) -> Path:
        own = bind_mounts.own_mounts(self.home, *split_local_part(agent))
        return next(bind.host for bind in own if bind.container == target)
