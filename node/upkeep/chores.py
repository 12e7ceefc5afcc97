"""What a node does in the background: it indexes mail when it is idle, and prunes."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

import trio

from envelope.ports import Clock, Store
from meshpost.units import MINUTE
from node.mail.context import MailContext
from node.mail.search import index
from node.store import events
from node.upkeep.pruner import Pruner

# The node is idle if it changes no more rows than this, a few dozen messages' worth, in this time.
CALM_ROWS, CALM_SECONDS = 500, 2
PAUSE = 0.02  # Seconds between steps. Any other work in it ends the indexing for now.
AFTER_FAULT = 5 * MINUTE

log = logging.getLogger(__name__)


async def run(store: Store, clock: Clock, mail: MailContext, runs: Path) -> None:
    async with trio.open_nursery() as tasks:
        tasks.start_soon(repeat, "indexing", partial(_index_if_idle, store, mail))
        tasks.start_soon(repeat, "pruning", Pruner(store, clock, mail, runs).wait_and_prune)


async def repeat(
    name: str, chore: Callable[[], Awaitable[None]], pause: float = AFTER_FAULT
) -> None:
    while True:
        try:
            await chore()
        except Exception:  # Mail must go on moving.
            log.exception("%s failed", name)
            await trio.sleep(pause)


async def _index_if_idle(store: Store, mail: MailContext) -> None:
    if not index.is_behind(store.db):
        await store.until([events.LOGGED], lambda tx: index.is_behind(tx.db) or None)
    is_idle = await _changes_in(store, CALM_SECONDS) <= CALM_ROWS
    while is_idle and index.is_behind(store.db) and not mail.disk_is_low:
        await store.insist(index.step)
        is_idle = not await _changes_in(store, PAUSE)


async def _changes_in(store: Store, seconds: float) -> int:
    before = store.db.total_changes
    await trio.sleep(seconds)
    return store.db.total_changes - before
