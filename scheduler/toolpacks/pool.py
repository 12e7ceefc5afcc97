"""Starts and ends a node's toolpacks as its projects change, and routes calls to them."""

import logging
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import trio

from envelope.ports import NEVER, Clock, Store, Transaction
from meshpost.errors import MeshpostError
from scheduler.config.stored import Plan
from scheduler.context import Context
from scheduler.effects import Actor
from scheduler.runners.supervisor import Supervisor
from scheduler.state import agents, projects
from scheduler.state.projects import Project
from scheduler.toolpacks import calling, naming
from scheduler.toolpacks.authoring import Agent
from scheduler.toolpacks.hooks import Hooks, View
from scheduler.toolpacks.pack import Pack
from scheduler.toolpacks.process import PackFile
from scheduler.toolpacks.wire import Answer, Tool

MAX_PACKS = 100  # On a node. Each is a process.
LOAD_TIMEOUT = 10  # Seconds for which a listing waits for packs that are loading.

log = logging.getLogger(__name__)


class PackStatus(NamedTuple):
    project: str
    path: Path
    error: str | None


class _RunningPack(NamedTuple):
    pack: Pack
    hooks: Hooks
    scope: trio.CancelScope


class ToolpackPool:
    def __init__(
        self, store: Store, clock: Clock, context: Context, supervisor: Supervisor, home: Path
    ) -> None:
        self._store, self._clock, self._context = store, clock, context
        self._supervisor, self._home = supervisor, home.absolute()
        self._entries: dict[str, dict[Path, _RunningPack]] = {}
        self._rejected: list[PackStatus] = []

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        def follow(tx: Transaction) -> float:
            tx.after_commit(self._reconcile)
            return NEVER

        async with trio.open_nursery() as self._tasks:
            self._reconcile()
            task_status.started()
            await self._store.tend([projects.CHANGED], follow)

    def on_tick(self, tx: Transaction, project: Project, plan: Plan) -> None:
        if plan.spec.toolpacks:
            tx.after_commit(partial(self._ticked, project.name))

    def reload(self, project: str | None = None) -> None:
        for entry in self._of(project):
            entry.hooks.reset()
            entry.pack.reload()

    async def statuses(self, project: str | None = None) -> list[PackStatus]:
        await self._loaded(project)
        found = [each for each in self._rejected if project in (None, each.project)]
        for pack, _, _ in self._of(project):
            slow = f"The toolpack {pack.file.path} is still loading."
            error = pack.error if pack.settled.is_set() else slow
            found.append(PackStatus(pack.file.project, pack.file.path, error))
        return sorted(found)

    async def tools(self, project: str) -> dict[str, Tool]:
        await self._loaded(project)
        return {
            f"{pack.file.name}.{name}": tool
            for pack, _, _ in self._of(project)
            for name, tool in pack.contents.tools.items()
        }

    async def call(
        self, project: str, actor: Actor, name: str, arguments: Mapping[str, Any]
    ) -> Any:
        """The allow-list is for the caller to check."""
        pack_name, _, function = name.partition(".")
        entry = next((e for e in self._of(project) if e.pack.file.name == pack_name), None)
        if entry is None:
            for each in self._rejected:
                if (each.project, each.path.stem.lower()) == (project, pack_name):
                    raise MeshpostError(each.error)
            raise calling.no_such_tool(name)
        return await calling.call(entry.pack, entry.hooks, self._record, actor, function, arguments)

    def _of(self, project: str | None) -> list[_RunningPack]:
        names = self._entries if project is None else [project]
        return [entry for name in names for entry in self._entries.get(name, {}).values()]

    def _ticked(self, project: str) -> None:
        for entry in self._of(project):
            entry.hooks.ticked()

    async def _loaded(self, project: str | None) -> None:
        with trio.move_on_after(LOAD_TIMEOUT):
            for entry in self._of(project):
                await entry.pack.settled.wait()

    def _reconcile(self) -> None:
        db = self._store.db
        wanted = {
            (project.name, path): fault
            for project in projects.everyone(db)
            for path, fault in naming.faults(
                self._context.plans.of(db, project).spec.toolpacks
            ).items()
        }
        for name, entries in list(self._entries.items()):
            for path in [path for path in entries if wanted.get((name, path), "gone")]:
                entries.pop(path).scope.cancel()
            if not entries:
                del self._entries[name]
        known, self._rejected, room = set(self._rejected), [], MAX_PACKS - len(self._of(None))
        for (name, path), fault in wanted.items():
            if path in self._entries.get(name, ()):
                continue
            if fault or room <= 0:
                full = f"The toolpack {path} is past the {MAX_PACKS} that a node runs. Join some."
                self._rejected.append(PackStatus(name, path, fault or full))
                if self._rejected[-1] not in known:
                    log.warning("%s", fault or full)
                continue
            hooks, room = Hooks(), room - 1
            pack = Pack(PackFile(name, path, self._home), hooks.refresh)
            entry = _RunningPack(pack, hooks, trio.CancelScope())
            self._entries.setdefault(name, {})[path] = entry
            self._tasks.start_soon(self._run_pack, entry)

    async def _run_pack(self, entry: _RunningPack) -> None:
        file = entry.pack.file
        settle = partial(self._record, file.project, Actor(f"toolpack:{file.name}"))
        view_of = partial(self._view, file.project)
        try:
            with entry.scope:
                async with trio.open_nursery() as tasks:
                    tasks.start_soon(entry.pack.run)
                    await entry.hooks.run(entry.pack, self._clock, view_of, settle)
        except Exception:
            log.exception("%s met a fault in meshpost", file.label)

    def _view(self, name: str) -> View:
        project = projects.get(self._store.db, name)
        if project is None or project.state != projects.RUNNING:
            return None
        return project.since, [
            Agent(
                name=each.name,
                status=each.state,  # type: ignore[arg-type]
                since=each.since,
                model_alive=self._supervisor.is_alive(each.activation),
                role=each.role,
                activation=each.activation,
                error=each.error,
            )
            for each in agents.in_project(self._store.db, name)
        ]

    async def _record(self, project: str, actor: Actor, answer: Answer) -> None:
        if answer.signals:
            await self._store.run(partial(calling.record, self._context, project, actor, answer))
