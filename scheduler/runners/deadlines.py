"""Cancelling a runner whose time is up, but not one that ended while its node could not look."""

import trio

LAST_LOOK = 0.05  # Seconds. An exit and a deadline that come together count as an exit.
LATE = 0.25  # Seconds past a deadline that show that the node was paused, or stuck on its disk.
# Seconds that a runner then gets: it may be blocked on a full pipe, or its engine slow to answer.
AFTER_PAUSE = 3


async def cancel_at(scope: trio.CancelScope, deadline: float) -> None:
    """On trio's clock, so that the time for which a laptop sleeps does not count."""
    await trio.sleep_until(deadline)
    await trio.sleep(LAST_LOOK)
    if trio.current_time() - deadline > LATE:
        await trio.sleep(AFTER_PAUSE)
    scope.cancel()
