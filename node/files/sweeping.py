"""Removing from the disk what no row names any more: blobs, views, and work that was left."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from sqlite3 import Connection
from typing import NamedTuple

import trio

from envelope.ports import Store, Transaction
from node.files import attachments, incoming
from node.files.blobs import Blobs, Offload
from node.store import folders

PAUSE = 1  # Seconds between sweeps at least; and twenty times what the last one took.
AT_ONCE = 500  # Names that are looked up while all else waits.
LONGEST_PAUSE = 60

log = logging.getLogger(__name__)


class Sweeper(NamedTuple):
    store: Store
    blobs: Blobs
    offload: Offload
    views: Path
    # Those of these views, by their paths in that folder, whose messages may still be read.
    views_in_use: Callable[[Connection, Sequence[str]], set[str]]

    async def run(self) -> None:
        """At the start too, for what a crash left."""
        needed = trio.Event()
        needed.set()

        def expire(tx: Transaction) -> float:
            tx.after_commit(lambda: needed.set())
            return incoming.expire(tx)

        async with trio.open_nursery() as tasks:
            tasks.start_soon(self.store.tend, [attachments.RELEASED], expire)
            while True:
                await needed.wait()
                await trio.sleep(PAUSE)
                needed, began = trio.Event(), trio.current_time()
                try:
                    if self.blobs.root.exists():
                        await self._sweep()
                except OSError as error:
                    log.warning("cannot prune files, and will try again: %s", error)
                    needed.set()
                    await trio.sleep(LONGEST_PAUSE)
                else:
                    await trio.sleep(min(20 * (trio.current_time() - began), LONGEST_PAUSE))

    async def sweep_views(self) -> None:
        """At once, after an approval whose commit failed: it may have shown files to an agent."""
        await self.offload(partial(folders.remove, await self._unused_views()))

    async def _unused_views(self) -> list[Path]:
        found: list[Path] = await self.offload(lambda: list(self.views.glob("*/*/*")))
        views = [str(each.relative_to(self.views)) for each in found]
        old: list[Path] = []
        for start in range(0, len(views), AT_ONCE):
            some = views[start : start + AT_ONCE]
            in_use = self.views_in_use(self.store.db, some)
            old += [self.views / each for each in some if each not in in_use]
            await trio.lowlevel.checkpoint()
        return old

    async def _sweep(self) -> None:
        blobs, db = self.blobs, self.store.db
        # Each listing comes before the look at the rows, which are written before the files.
        old = await self._unused_views()
        arriving, numbers = _names(blobs.incoming), set(map(str, incoming.numbers(db)))
        old += [blobs.incoming / name for name in arriving if name not in numbers]
        names: list[str] = await self.offload(partial(_names, blobs.folder))
        trash = blobs.root / "trash"
        for start in range(0, len(names), AT_ONCE):
            blobs.discard(attachments.unused(db, names[start : start + AT_ONCE]), trash)
            await trio.lowlevel.checkpoint()
        scratch = (blobs.scratch / name for name in _names(blobs.scratch))
        old += [each for each in scratch if not blobs.is_in_use(each)]
        old += [trash / name for name in _names(trash)]
        await self.offload(partial(folders.remove, old))
        await self.offload(blobs.measure)


def _names(folder: Path) -> list[str]:
    return os.listdir(folder) if folder.is_dir() else []  # noqa: PTH208
