"""One sentinel's wait: when to look, and when it is over."""

import json
import random
from typing import Any

import trio

from envelope.ports import Clock
from scheduler.sentinels import notices, registry
from scheduler.sentinels.notices import SentinelEnd
from scheduler.sentinels.probe import Evidence, Probe
from scheduler.sentinels.registry import Sentinel

JITTER = 0.1
LATE_LOOK = 20  # Seconds for the one look of a sentinel whose time ran out while the node was down.
SAVE_EVERY = 5  # Seconds. After a crash it sees again what it saw since, which is harmless.
SHORTEST_PAUSE = 0.02  # Seconds between looks at least, however often one is triggered.

_MATCH = "match"  # In memory: an event that still awaits its `--and-file`.


class Watch:
    def __init__(self, sentinel: Sentinel, probe: Probe[Any], clock: Clock) -> None:
        self._sentinel, self._probe, self._clock = sentinel, probe, clock
        self._triggered = trio.Event()
        self._saved, self._next_save = (json.dumps(probe.memory), sentinel.seen), 0.0
        typed = sentinel.spec.and_file
        self._confirmation = probe.context.scope.resolve(typed) if typed else None
        probe.seen = sentinel.seen

    async def run(self) -> SentinelEnd:
        async with trio.open_nursery() as listeners:
            listeners.start_soon(self._probe.listen, self._trigger)
            if self._confirmation:
                listeners.start_soon(
                    self._probe.context.files.follow, self._confirmation, self._trigger
                )
            evidence = await self._wait()
            listeners.cancel_scope.cancel()
        if evidence:
            return notices.matched(evidence)
        await self._save()
        return notices.exhausted(self._sentinel, self._probe.seen, self._probe.words())

    async def _wait(self) -> Evidence | None:
        clock, deadline = self._clock, self._sentinel.deadline
        every = self._sentinel.spec.every or self._probe.every
        while True:
            # The look after a restart or a sleep counts, even when the time has run out.
            late = clock.now() - deadline > 1
            self._triggered = trio.Event()
            with clock.timeout_at(clock.now() + LATE_LOOK if late else deadline + 1):
                if evidence := await self._look():
                    return evidence
            if clock.now() >= deadline:
                return None
            if trio.current_time() >= self._next_save:
                await self._save()
            await trio.sleep(min(SHORTEST_PAUSE, every))
            pause = every * random.uniform(1 - JITTER, 1 + JITTER)
            with clock.timeout_after(min(pause, deadline - clock.now())):
                await self._triggered.wait()

    async def _look(self) -> Evidence | None:
        probe = self._probe
        kept = probe.memory.get(_MATCH)
        evidence = Evidence(*kept) if kept else await probe.look()
        if evidence is None or self._confirmation is None:
            return evidence
        found = self._confirmation.stat()
        if found and found.st_size:
            return evidence._replace(facts=evidence.facts | {"andFile": self._confirmation.shown})
        probe.seen = f"{evidence.summary} But {self._confirmation.shown} is missing or empty."
        if probe.is_event and not kept:
            probe.memory[_MATCH], self._next_save = list(evidence), 0
        return None

    async def _save(self) -> None:
        state = (json.dumps(self._probe.memory), self._probe.seen)
        if state != self._saved:
            store = self._probe.context.store
            await store.insist(lambda tx: registry.save(tx, self._sentinel.id, *state))
            self._saved, self._next_save = state, trio.current_time() + SAVE_EVERY

    def _trigger(self) -> None:
        self._triggered.set()
