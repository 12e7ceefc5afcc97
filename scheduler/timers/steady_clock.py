"""Wall time that believes a large step forwards only once it has lasted.

A reminder that has fired and a sentinel that has ended cannot be taken back, so they wait a
minute for a clock that was set wrongly to be put right.
"""

import sys
import time

import trio

from envelope.ports import NEVER, Clock, Store, Transaction, Work
from meshpost.units import HOUR, MINUTE

LARGE_STEP = 3 * HOUR  # More than any change for daylight saving.
DOUBT = MINUTE
LOOK_EVERY = 15  # Seconds, so that the doubt starts with the step, and not with the next work.


class SteadyClock:
    def __init__(self, clock: Clock) -> None:
        self._clock, self._doubt_ends = clock, NEVER
        self._believed, self._slept = self.offset(), _slept()

    def offset(self) -> float:
        """The wall clock less trio's. It changes with each sleep of the machine, and each step."""
        return self._clock.now() - trio.current_time()

    def doubted_step(self) -> float:
        """Seconds to take off the wall time. Nearly always 0."""
        offset, slept, running = self.offset(), _slept(), trio.current_time()
        step = offset - self._believed - round(slept - self._slept)
        if step > LARGE_STEP and running < self._doubt_ends:
            self._doubt_ends = min(self._doubt_ends, running + DOUBT)
            return step
        self._believed, self._slept, self._doubt_ends = offset, slept, NEVER
        return 0

    def doubt_left(self) -> float:
        """Seconds until the step that was last doubted is believed. Infinite if there is none."""
        return max(self._doubt_ends - trio.current_time(), 0)


async def tend_steadily(store: Store, clock: Clock, topic: str, work: Work[float]) -> None:
    """Like `store.tend`, but the work waits while a step of the clock is doubted."""
    steady, is_waiting = SteadyClock(clock), False

    def unless_doubted(tx: Transaction) -> float:
        nonlocal is_waiting
        is_waiting = bool(steady.doubted_step())
        return NEVER if is_waiting else work(tx)

    async with trio.open_nursery() as tasks:
        tasks.start_soon(store.tend, [topic], unless_doubted)
        while True:  # Not by the wall clock, which may be put back.
            await trio.sleep(min(steady.doubt_left(), LOOK_EVERY))
            if not steady.doubted_step() and is_waiting:
                store.touch(topic)


def _slept() -> float:
    """Grows by each sleep of the machine, which is a step that needs no doubting."""
    counts_sleep = time.CLOCK_MONOTONIC
    if sys.platform == "linux":
        counts_sleep = time.CLOCK_BOOTTIME
    return time.clock_gettime(counts_sleep) - time.monotonic()
