"""One sentinel's wait: when to look, and when it is over."""

import json
import random
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from envelope.backoff import Backoff
from envelope.ports import NEVER, Clock
from meshpost.errors import first_cause
from meshpost.units import MINUTE, show_duration
from scheduler.runners.passing_errors import is_passing
from scheduler.sentinels import notices, registry
from scheduler.sentinels.notices import SentinelEnd
from scheduler.sentinels.probe import MISSED, Evidence, Probe
from scheduler.sentinels.registry import Sentinel
from scheduler.sentinels.silence import Silence
from scheduler.timers.steady_clock import SteadyClock

JITTER = 0.1
LATE_LOOK = 20  # Seconds for the one look of a sentinel whose time ran out while the node was down.
SAVE_EVERY = 5  # Seconds. After a crash it sees again what it saw since, which is harmless.
SHORTEST_PAUSE = 0.02  # Seconds between looks at least, however often one is triggered.
TEND_EVERY = 5 * MINUTE  # At least, the stored deadline is compared with the clock.
SET_BACK = 60  # Seconds. A smaller step of the clock leaves the stored deadline as it is.
RETRY = Backoff(0.25, 2, 5)  # After an error that may pass.

_MATCH = "match"  # In memory: an event that still awaits its `--and-file`.

Look = Callable[[], Awaitable[Evidence | None]]


class Watch:
    def __init__(self, sentinel: Sentinel, probe: Probe[Any], clock: Clock) -> None:
        self._sentinel, self._probe, self._clock = sentinel, probe, clock
        self._triggered, self._failures, self._error = trio.Event(), 0, ""
        self._steady, self._stored_deadline = SteadyClock(clock), sentinel.deadline
        # By trio's clock, so that a wall clock which is set back cannot stretch the wait.
        left = min(sentinel.deadline - clock.now(), sentinel.spec.lifetime)
        self._latest_end = trio.current_time() + left
        self._saved, self._next_save = (json.dumps(probe.memory), sentinel.seen), 0.0
        typed = sentinel.spec.and_file
        self._confirmation = probe.context.scope.resolve(typed) if typed else None
        probe.seen = sentinel.seen
        self._silence, self._is_stalled = Silence(probe.memory, clock), False

    async def run(self, on_listening: Callable[[], None]) -> SentinelEnd:
        async with trio.open_nursery() as listeners:
            listeners.start_soon(self._probe.listen, self._trigger)
            if self._confirmation:
                listeners.start_soon(
                    self._probe.context.files.follow, self._confirmation, self._trigger
                )
            listeners.start_soon(_call_after_the_others, on_listening)
            evidence = await self._wait()
            listeners.cancel_scope.cancel()
        if evidence:
            return notices.matched(evidence)._replace(files=self._probe.files)
        await self._save()
        missed = list(self._probe.memory.get(MISSED, {}).values())
        silence = self._silence.seconds if self._is_stalled else None
        return notices.exhausted(self._sentinel, self._probe.seen, self._words(), missed, silence)

    @property
    def seen(self) -> str | None:
        return f"It cannot look just now: {self._error}." if self._failures else self._probe.seen

    async def _wait(self) -> Evidence | None:
        probe = self._probe
        every = self._sentinel.spec.every or probe.every
        while (left := self._left()) > 0:
            self._triggered = trio.Event()
            with self._clock.timeout_after(left + 1):
                if (evidence := await self._try(probe.look)) or self._is_stalled:
                    return evidence
            if self._left() <= 0 and not (
                probe.time_to_finish or self._failures or self._is_late()
            ):
                return None
            if trio.current_time() >= self._next_save:
                await self._save()
            await trio.sleep(min(SHORTEST_PAUSE, every))
            pause = min(every * random.uniform(1 - JITTER, 1 + JITTER), probe.look_within)
            pause = self._retry_pause() if self._failures else min(pause, self._until_stall())
            await self._pause(min(pause, self._left(), self._steady.doubt_left()))
        return await self._finish()

    async def _pause(self, seconds: float) -> None:
        """Until a look is due. That may be long, so what the last one saw is saved meanwhile."""
        with self._clock.timeout_after(seconds):
            while True:
                is_saved = self._state() == self._saved
                until_save = TEND_EVERY if is_saved else self._next_save - trio.current_time()
                with trio.move_on_after(max(until_save, 0)):
                    await self._triggered.wait()
                    return
                await self._save()

    async def _finish(self) -> Evidence | None:
        """The look after a restart or a sleep counts, even when the time has run out."""
        probe, give_up = self._probe, trio.current_time() + LATE_LOOK
        limit = max(probe.time_to_finish, LATE_LOOK if self._is_late() or self._failures else 1)
        with trio.move_on_after(limit) as scope:
            while not (evidence := await self._try(probe.last_look)):
                if not self._failures or trio.current_time() >= give_up:
                    break
                scope.deadline = max(scope.deadline, give_up)
                await trio.sleep(self._retry_pause())
            else:
                return evidence
        if self._failures:
            self._miss(f"Its last looks failed, so it may have missed a match: {self._error}.")
        elif scope.cancelled_caught and probe.time_to_finish:
            self._miss(f"Some text was missed: it was still unread {show_duration(limit)} later.")
        return None

    def _left(self) -> float:
        by_wall = self._sentinel.deadline - self._clock.now() + self._steady.doubted_step()
        return min(by_wall, self._latest_end - trio.current_time())

    def _until_stall(self) -> float:
        """Never, while the probe awaits a line that may yet be a match."""
        if self._probe.stall is None or self._probe.look_within != NEVER:
            return NEVER
        return max(self._probe.stall - self._silence.seconds, 0)

    def _words(self) -> list[str]:
        """A stall that is longer than one lifetime needs as many as it spans."""
        stall = self._probe.stall  # Without one the lifetime may be 0: a task's last moment.
        more = int(stall / self._sentinel.spec.lifetime + 1e-9) if stall else 0
        return [f"--rearm={more}"] * bool(more) + self._probe.words()

    def _is_late(self) -> bool:
        return self._left() < -2

    def _retry_pause(self) -> float:
        return RETRY.delay(self._failures, random.random())

    def _miss(self, sentence: str) -> None:
        self._probe.memory.setdefault(MISSED, {})["end"] = sentence

    async def _try(self, look: Look) -> Evidence | None:
        try:
            evidence = await self._confirmed(look)
            if self._probe.stall and not evidence:  # After the look, so that a match comes first.
                self._silence.note(self._probe.version())
                self._is_stalled = not self._until_stall()
        except Exception as error:
            if not is_passing(cause := first_cause(error)):
                raise
            self._failures += 1
            self._error = getattr(cause, "strerror", None) or str(cause)
            return None
        self._failures = 0
        return evidence

    async def _confirmed(self, look: Look) -> Evidence | None:
        probe = self._probe
        kept = probe.memory.get(_MATCH)
        evidence = Evidence(*kept) if kept else await look()
        if evidence is None or self._confirmation is None:
            return evidence
        if probe.is_event and not kept:
            probe.memory[_MATCH], self._next_save = list(evidence), 0
        found = self._confirmation.stat()
        if found and found.st_size:
            return evidence._replace(facts=evidence.facts | {"andFile": self._confirmation.shown})
        probe.seen = f"{evidence.summary} But {self._confirmation.shown} is missing or empty."
        return None

    def _state(self) -> tuple[str, str | None]:
        return json.dumps(self._probe.memory), self._probe.seen

    async def _save(self) -> None:
        state, store = self._state(), self._probe.context.store
        latest = self._clock.now() + self._latest_end - trio.current_time()
        deadline = min(self._sentinel.deadline, latest)
        if abs(deadline - self._stored_deadline) > SET_BACK:
            await store.insist(lambda tx: registry.set_deadline(tx, self._sentinel.id, deadline))
            self._stored_deadline = deadline
        if state != self._saved:
            await store.insist(lambda tx: registry.save(tx, self._sentinel.id, *state))
            self._saved, self._next_save = state, trio.current_time() + SAVE_EVERY

    def _trigger(self) -> None:
        self._triggered.set()


async def _call_after_the_others(function: Callable[[], None]) -> None:
    await trio.lowlevel.checkpoint()  # The tasks that were started with it have each had a turn.
    function()
