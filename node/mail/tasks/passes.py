"""Running a pass over tasks after each change, at a pace that leaves time for the mail."""

import logging
from collections.abc import Callable, Sequence
from sqlite3 import Connection

import trio

from envelope.ports import Store, Transaction
from node.store.writer import RETRY_PAUSE

PAUSE = 0.02  # Seconds between two passes; and ten times what the last one took.

log = logging.getLogger(__name__)


async def each_change(
    store: Store,
    topic: str,
    others: Sequence[str],
    has_work: Callable[[Connection], bool],
    step: Callable[[Transaction], None],
) -> None:
    """For ever. With no work, only `topic` is listened to, so other mail costs nothing."""
    took: float | None

    def step_and_wait(tx: Transaction) -> bool | None:
        nonlocal took
        if took is not None:
            return True
        began = trio.current_time()
        step(tx)
        took = trio.current_time() - began
        return None

    while True:
        await store.until([topic], lambda tx: has_work(tx.db) or None)
        took = None
        try:
            await store.until([topic, *others], step_and_wait)
        except Exception:  # One task must not stop the node, at every start.
            log.exception("the work on %s failed", topic)
            await trio.sleep(RETRY_PAUSE)
        await trio.sleep(PAUSE + 10 * (took or 0))
