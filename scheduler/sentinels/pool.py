"""Runs a `Watch` for every armed sentinel. The database says which those are."""

import logging
import os
from collections import ChainMap
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import Any, cast
from weakref import WeakValueDictionary

import trio
from pydantic import ValidationError

from envelope.address import USER, Address, split_local_part
from envelope.ports import Clock, Store, Transaction
from envelope.status import AgentStatus
from meshpost.errors import BadInput, MeshpostError, NotFound, Refused, first_cause
from meshpost.protocol.ids import new_id
from scheduler import shares
from scheduler.config import stored
from scheduler.ports import Attached, Mailer
from scheduler.runners.passing_errors import is_passing
from scheduler.sentinels import ending, kinds, notices, registry, silence
from scheduler.sentinels.file_events import POLL
from scheduler.sentinels.kinds.done import Done
from scheduler.sentinels.notices import SentinelEnd
from scheduler.sentinels.paths import PathScope
from scheduler.sentinels.poller import Poller
from scheduler.sentinels.probe import FileEvents, Probe, ProbeContext, path_warnings
from scheduler.sentinels.registry import Sentinel, SentinelSpec
from scheduler.sentinels.watch import LATE_LOOK, Watch
from scheduler.state import agents

# An agent's folders, from where it sees each to where that is; None if it has the whole machine.
MountsOf = Callable[[Connection, str], Mapping[str, Path] | None]
log = logging.getLogger(__name__)


class SentinelPool:
    def __init__(
        self, store: Store, clock: Clock, mailer: Mailer, files: FileEvents, mounts_of: MountsOf
    ) -> None:
        self._store, self._clock, self._mailer = store, clock, mailer
        self._files, self._mounts_of = files, mounts_of
        self._poller = Poller(POLL)
        self._watches: dict[str, Watch] = {}
        self._listening: dict[str, trio.Event] = {}
        self._ending: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    async def run(self) -> None:
        last = 0

        def newly_armed(tx: Transaction) -> list[Sentinel] | None:
            return list(registry.listed(tx.db, after=last)) or None

        async with trio.open_nursery() as waits:
            waits.start_soon(self._poller.run)
            while True:
                for sentinel in await self._store.until([registry.CHANGED], newly_armed):
                    waits.start_soon(self._follow, sentinel)
                    last = sentinel.number

    async def prepare(
        self, owner: str, spec: SentinelSpec
    ) -> tuple[Callable[[Transaction], Sentinel], list[str]]:
        """Check the spec, and note the starting state. Returns the work that arms it; warnings."""
        probe, warnings = self._probe(owner, spec, {}), []
        if probe.stall:
            silence.check_room(probe.stall, spec.lifetime, spec.rearm)
        if spec.and_file is not None:
            if probe.stall and "pattern" not in spec.params:
                raise BadInput("--and-file confirms a match, never a stall. Give a pattern too.")
            confirmation = probe.context.scope.resolve(spec.and_file)
            try:
                warnings += path_warnings(spec.and_file, confirmation)
            except OSError as error:
                raise BadInput(f"Cannot look at {confirmation.shown}: {error.strerror}.") from None
            # Whole, so that the command to wait again works from any folder.
            spec = spec._replace(and_file=confirmation.shown)
        try:
            warnings += await probe.arm(spec.every or probe.every)
        except OSError as error:
            why = f"{error.strerror}.{' Try again.' if is_passing(error) else ''}"
            raise BadInput(f"Cannot wait for {probe.describe()}: {why}") from None

        def arm(tx: Transaction) -> Sentinel:
            most, own = self._mailer.limits.sentinels, partial(registry.count_own, tx.db, owner)
            if not shares.has_room(registry.count_armed(tx.db), most, own, owner == USER):
                raise Refused(f"{most:,} sentinels are armed already. Cancel some first.")
            return registry.add(tx, new_id(), owner, spec, probe.describe(), probe.memory)

        return arm, warnings

    async def until_listening(self, sentinel: Sentinel) -> None:
        """So that the kernel tells of whatever its owner does next."""
        if registry.get(self._store.db, sentinel.id).state == registry.ARMED:
            with trio.move_on_after(1):
                await self._listening.setdefault(sentinel.id, trio.Event()).wait()

    def seen(self, sentinel: Sentinel) -> str | None:
        """Fresher than what is stored."""
        watch = self._watches.get(sentinel.id)
        return watch.seen if watch else sentinel.seen

    def copying(self) -> list[str]:
        """The tasks' sentinels whose results are being copied, however long that takes."""
        return [each for each, lock in self._ending.items() if lock.locked()]

    @asynccontextmanager
    async def finishing(self, run: Sentinel) -> AsyncIterator[None]:
        """Inside the block, neither a DONE nor its deadline ends this task."""
        async with self._ending.setdefault(run.id, trio.Lock()):
            yield

    async def finish(self, run: Sentinel, fields: dict[str, Any], given: Attached) -> None:
        """End a task as a DONE with these fields would, and with more files. Use `finishing`."""
        probe = cast("Done", self._probe(run.owner, _as_understood(run), {}))
        await self._send_result(run, notices.matched(probe.evidence(fields)), given)

    async def _send_result(self, run: Sentinel, end: SentinelEnd, given: Attached) -> None:
        async with self._mailer.result_of(run.id, given) as collected:
            await self._record(run, notices.with_files(end, collected))

    async def _record(self, sentinel: Sentinel, end: SentinelEnd) -> None:
        await self._store.insist(lambda tx: ending.end(tx, self._mailer, sentinel.id, end))

    async def _follow(self, sentinel: Sentinel) -> None:
        def is_over(tx: Transaction) -> bool | None:
            return registry.get(tx.db, sentinel.id).state != registry.ARMED or None

        async def until_cancelled() -> None:
            await self._store.until([registry.topic(sentinel.id)], is_over)
            both.cancel_scope.cancel()

        try:
            async with trio.open_nursery() as both:
                both.start_soon(until_cancelled)
                end = await self._wait(sentinel)
                async with self.finishing(sentinel):
                    if sentinel.task and end.state == registry.MATCHED:
                        await self._send_result(sentinel, end, Attached())
                    else:
                        await self._record(sentinel, end)
        except Exception:
            if registry.by_id(self._store.db, sentinel.id):  # Only one that has ended is pruned.
                log.exception("the end of sentinel %s could not be recorded", sentinel.id)
        finally:
            self._watches.pop(sentinel.id, None)
            self._listening.pop(sentinel.id, trio.Event()).set()

    async def _wait(self, sentinel: Sentinel) -> SentinelEnd:
        try:
            watch = Watch(sentinel, await self._stored_probe(sentinel), self._clock)
            self._watches[sentinel.id] = watch
            return await watch.run(self._listening.setdefault(sentinel.id, trio.Event()).set)
        except Exception as error:
            cause = first_cause(error)
            if isinstance(cause, OSError):  # Its whole text has paths that a container lacks.
                return notices.killed(sentinel, f"{cause.strerror or cause}.")
            if isinstance(cause, MeshpostError):
                return notices.killed(sentinel, str(cause))
            log.exception("sentinel %s failed", sentinel.id)
            return notices.killed(sentinel, "a fault in meshpost. See node.log.")

    async def _stored_probe(self, sentinel: Sentinel) -> Probe[Any]:
        """Importing its kind takes a descriptor, and there may be none just now."""
        while True:
            try:
                return self._probe(sentinel.owner, _as_understood(sentinel), sentinel.memory)
            except OSError as error:
                if not is_passing(error) or self._clock.now() > sentinel.deadline + LATE_LOOK:
                    raise
            await trio.sleep(1)

    def _probe(self, owner: str, spec: SentinelSpec, memory: dict[str, Any]) -> Probe[Any]:
        kind, mounts = kinds.named(spec.kind), self._mounts_of(self._store.db, owner)
        if mounts is not None and not kind.is_confined:
            raise Refused(
                f"A {spec.kind} sentinel reaches the whole machine, and {owner} does not. "
                "Watch a file in its own folders instead."
            )
        try:
            params = kind.params_type.model_validate(spec.params)
        except ValidationError as error:
            fault = error.errors()[0]
            name, what = (
                ".".join(map(str, fault["loc"])),
                fault["msg"].removeprefix("Value error, "),
            )
            raise BadInput(f"watch {spec.kind}, {name}: {what.rstrip('.')}.") from None
        context = ProbeContext(
            PathScope(spec.cwd, mounts),
            ChainMap(spec.env or {}, os.environ),
            self._store,
            self._files,
            self._mailer.limits.body,
            partial(self._status_of, split_local_part(owner)[0]),
            lambda: self._mailer.instructions(self._store.db),
            self._mailer.tasks_of(owner, spec.notify),
            self._poller,
        )
        return kind(params, context, memory)

    def _status_of(self, project: str, typed: str) -> AgentStatus | None:
        address, db = Address.parse(typed), self._store.db
        agent = address.local_part(project)
        if address.role or agent == USER or "#" in agent:
            raise BadInput(f"{typed} is not one agent. Name one from `meshpost agents`.")
        if address.node in (None, self._mailer.name):
            return agents.named(db, agent).status
        self._mailer.resolve(db, project, typed)
        seen = self._mailer.observe(db, str(address.node), agent)
        if seen is None and self._mailer.lists_agents(db, str(address.node)):
            raise NotFound(f"There is no agent {agent!r} on {address.node}. See `meshpost agents`.")
        return seen.status if seen else None


def _as_understood(sentinel: Sentinel) -> SentinelSpec:
    """Without the keys that only another release knows. A refused value ends it, with a notice."""
    spec = sentinel.spec
    params, unknown = stored.without_unknown_keys(kinds.named(spec.kind).params_type, spec.params)
    paths = [*((key,) for key in sentinel.unknown_keys), *(("params", *key) for key in unknown)]
    if paths:
        keys = stored.listing(tuple(map(stored.dotted, paths)))
        log.warning("ignored in the stored sentinel %s: %s", sentinel.id, keys)
    return spec._replace(params=params)
