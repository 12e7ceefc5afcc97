"""Which running projects a tick must visit: those that have changed, or whose time has come."""

from collections.abc import Callable
from functools import partial
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import NEVER, Transaction
from scheduler.state import agents, projects
from scheduler.state.agents import Revision
from scheduler.state.projects import Project


class NextVisit(NamedTuple):
    """When a project needs one, even if neither it nor any of its agents changes."""

    at: float = NEVER
    at_next_tick: bool = False


class _Notes(NamedTuple):
    seen: Revision | None  # None until the first tick, which visits them all.
    times: dict[str, float]  # By project.
    first: float  # The least of those.
    at_next_tick: set[str]


class Agenda:
    """It changes only after a commit, so a visit that was rolled back is made again."""

    def __init__(self) -> None:
        self._notes = _Notes(None, {}, NEVER, set())

    def visit_due(self, tx: Transaction, visit: Callable[[Project], NextVisit]) -> float:
        """Returns when the next visit is due."""
        latest = agents.revision(tx.db)
        if not (names := self._due(tx.db, tx.now, latest)) and latest == self._notes.seen:
            return self._notes.first
        times, at_next_tick = self._notes.times.copy(), set()
        for name in sorted(names):
            times.pop(name, None)
            project = projects.get(tx.db, name)
            if project and project.state == projects.RUNNING:
                again = visit(project)
                if again.at < NEVER:
                    times[name] = again.at
                if again.at_next_tick:
                    at_next_tick.add(name)
        notes = _Notes(latest, times, min(times.values(), default=NEVER), at_next_tick)
        tx.after_commit(partial(self._keep, notes))
        return notes.first

    def _due(self, db: Connection, now: float, latest: Revision) -> set[str]:
        seen, times, first, at_next_tick = self._notes
        # An agent that was removed has left no row to name its project.
        if not seen or latest.removal != seen.removal:
            return projects.names_in_state(db, projects.RUNNING) | times.keys()
        names = set(at_next_tick)
        if latest.agents != seen.agents:
            names |= agents.projects_of_changed(db, seen.agents)
        if latest.projects != seen.projects:
            names |= projects.changed(db, seen.projects)
        if first <= now:
            names |= {name for name, at in times.items() if at <= now}
        return names

    def _keep(self, notes: _Notes) -> None:
        self._notes = notes
