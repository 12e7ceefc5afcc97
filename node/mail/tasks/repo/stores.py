"""The node's object stores: one for each repository that it gives from, or is given from."""

import hashlib
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

import trio

from envelope.files import Attachment, attachments, manifest_of
from envelope.ports import Store, Transaction
from meshpost.errors import CannotStore, MeshpostError
from meshpost.units import show_size
from node.files.attachments import RELEASED
from node.mail.context import MailContext
from node.mail.tasks.repo import records
from node.mail.tasks.repo.git import Git
from node.mail.tasks.repo.objects import ObjectStore
from node.store import folders
from scheduler.sentinels.paths import WatchedPath

BUNDLE, PATCH = "meshpost.bundle", "meshpost.patch"  # The names of the node's own attachments.
AT_ONCE = 4  # Stores that git works in.
FAULTS = (MeshpostError, OSError)


def name_for(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:32]


def branch_of(task_id: str) -> str:
    return f"meshpost/{task_id}"


def cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).rstrip(".")


def split_bundle(manifest: str | None) -> tuple[Attachment | None, list[Attachment]]:
    """With the other files."""
    files = attachments(manifest)
    bundle = next((each for each in files if each.name == BUNDLE), None)
    return bundle, [each for each in files if each is not bundle]


class Stores:
    def __init__(self, mail: MailContext) -> None:
        self.mail, self._folder = mail, mail.blobs.root / "repos"
        self._locks: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()
        self._turns = trio.Semaphore(AT_ONCE)

    @property
    def room(self) -> int:
        limits = self.mail.limits
        return min(limits.files_size, self.mail.copier.free_disk() - limits.free_disk)

    @contextmanager
    def git(self) -> Iterator[Git]:
        """What it leaves in its scratch folder is swept away after the block."""
        if self.room <= 0:
            floor = show_size(self.mail.limits.free_disk)
            raise CannotStore(f"The node's disk has under {floor} free.")
        try:
            with self.mail.blobs.scratch_folder() as scratch:
                yield Git(scratch, scratch, self.room)
        finally:
            self.mail.copier.store.touch(RELEASED)

    @asynccontextmanager
    async def open(self, git: Git, name: str, commit: str) -> AsyncIterator[ObjectStore]:
        """Inside the block it is not pruned, so store the row that names it there."""
        async with self._locks.setdefault(name, trio.Lock()), self._turns:
            yield await ObjectStore.open(git, self._folder / name, commit)

    @asynccontextmanager
    async def attached(
        self, name: str, path: Path | None, beside: list[Attachment]
    ) -> AsyncIterator[str | None]:
        """The manifest of those files and this one. Store its message inside the block."""
        if path is None:
            yield manifest_of(beside)
            return
        async with self.mail.copier.attach([(name, WatchedPath(name, path))]) as copied:
            others = (each for each in beside if each.name.partition("/")[0] != name)
            yield manifest_of([*others, *attachments(copied.manifest)])

    async def prune(self, store: Store) -> None:
        """For ever. A store goes with the last task that names it."""

        def unused(tx: Transaction) -> str | None:
            names = {each.name for each in self._folder.glob("*")} - tried
            return min(names - records.stores(tx.db), default=None) if names else None

        tried: set[str] = set()
        while True:
            name = await store.until([records.FORGOTTEN], unused)
            async with self._locks.setdefault(name, trio.Lock()):
                if name not in records.stores(store.db):
                    await self._remove(self._folder / name)
                    tried |= {name} if (self._folder / name).exists() else set()

    async def _remove(self, path: Path) -> None:
        if path.suffix != ".old":  # Half of a store must not pass for a whole one.
            await self.mail.copier.offload(partial(folders.remove, self._folder.glob("*.old")))
            path = path.rename(path.with_suffix(".old"))
        await self.mail.copier.offload(partial(folders.remove, [path]))
