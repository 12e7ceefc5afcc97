"""Every source of chance in a node, tied to one seed."""

import errno
import gc
import itertools
import random
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import trio
import trio._core._run as trio_run

from scheduler.sentinels import file_events
from tests.simulation.world import EPOCH


@contextmanager
def seeded(seed):
    """Yields the generator behind all ids, keys and nonces."""
    entropy, numbers = random.Random(f"{seed} entropy"), itertools.count()

    def milliseconds():
        return int((EPOCH + trio.current_time()) * 1000)

    def by_age(follower):  # Sets of these are otherwise ordered by their addresses in memory.
        return vars(follower).setdefault("number", next(numbers))

    with ExitStack() as stack:
        for change in (
            # The two that trio itself sets for Hypothesis.
            patch.object(trio_run, "_ALLOW_DETERMINISTIC_SCHEDULING", True),
            patch.object(trio_run, "_r", random.Random(f"{seed} scheduling")),
            patch("os.urandom", entropy.randbytes),
            patch("random._urandom", entropy.randbytes),  # Behind `secrets`.
            patch("ulid.providers.time.milliseconds", milliseconds),
            # Threads and the kernel's file events keep real time.
            patch("trio.to_thread.run_sync", _without_a_thread),
            patch.object(file_events, "open_kernel", _no_kernel),
            patch.object(file_events, "POLL", 3),
            patch.object(file_events._Follower, "__hash__", by_age),
        ):
            stack.enter_context(change)
        # When a finalizer runs must not depend on earlier seeds. It also saves time.
        gc.disable()
        stack.callback(gc.enable)
        stack.callback(random.setstate, random.getstate())
        random.seed(f"{seed} jitter")
        yield entropy


async def _without_a_thread(function, *args, **_):
    await trio.lowlevel.checkpoint()
    return function(*args)


def _no_kernel():
    raise OSError(errno.ENOSYS, "this system has none")
