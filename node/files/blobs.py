"""The store of blobs: each different file once, read-only, under its SHA-256."""

import errno
import os
import secrets
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from meshpost.home import sync

# Runs a function that waits for the disk, while the node goes on.
Offload = Callable[[Callable[[], Any]], Awaitable[Any]]

_SECOND = 10**9


class Blobs:
    def __init__(self, root: Path) -> None:
        self.root, self.folder = root, root / "blobs"
        self.incoming, self.scratch = root / "incoming", root / "scratch"
        # Blobs that no row names yet, by the scratch folder of the work that needs them.
        self._pinned: dict[str, set[str]] = {}
        self._lock = threading.Lock()
        self.size = 0  # Bytes, for people to read. Each sweep measures it anew.

    def path(self, blob: str) -> Path:
        return self.folder / blob

    def has(self, blob: str, size: int) -> bool:
        """Whether it is here, unchanged.

        Agents get hard links to it, and root can write through one. So its time is set to a whole
        second, which no write leaves.
        """
        try:
            found = self.path(blob).stat()
        except OSError:
            return False
        return found.st_size == size and not found.st_mtime_ns % _SECOND

    def read(self, blob: str, offset: int, size: int) -> bytes:
        opened = os.open(self.path(blob), os.O_RDONLY)
        try:
            data = os.pread(opened, size, offset)
        finally:
            os.close(opened)
        if len(data) < size:
            raise OSError(errno.EIO, "it has been cut short")
        return data

    def add(self, files: Mapping[str, Path]) -> None:
        """Move in synced files, each with the hash that its blob's name gives. It blocks."""
        make_folder(self.folder)
        for blob, path in files.items():
            found = path.stat()
            if self.has(blob, found.st_size):
                path.unlink()
                continue
            path.chmod(0o555 if blob.endswith(".x") else 0o444)
            os.utime(path, ns=(found.st_atime_ns, found.st_mtime_ns // _SECOND * _SECOND))
            path.replace(self.path(blob))
            self.size += found.st_size
        sync(self.folder)

    def measure(self) -> None:
        """It blocks."""
        with suppress(OSError), os.scandir(self.folder) as entries:
            self.size = sum(each.stat().st_size for each in entries)

    @contextmanager
    def scratch_folder(self) -> Iterator[Path]:
        """After the block, the sweeper may remove it, and the blobs that were pinned with it."""
        name = secrets.token_hex(8)
        with self._lock:
            self._pinned[name] = set()
        try:
            make_folder(self.scratch)
            (self.scratch / name).mkdir()
            yield self.scratch / name
        finally:
            with self._lock:
                del self._pinned[name]

    def pin(self, scratch: Path, blobs: Iterable[str]) -> None:
        with self._lock:
            self._pinned[scratch.name].update(blobs)

    def is_in_use(self, scratch: Path) -> bool:
        return scratch.name in self._pinned

    def discard(self, blobs: Iterable[str], trash: Path) -> None:
        """Move these, which no row names, out of the store. Deleting a large file takes longer."""
        with self._lock:
            for blob in blobs:
                if not any(blob in pinned for pinned in self._pinned.values()):
                    try:
                        trash.mkdir(exist_ok=True)
                        self.path(blob).replace(trash / blob)
                    except OSError:  # A full disk has no room for its new name.
                        self.path(blob).unlink(missing_ok=True)

    @cached_property
    def ignores_case(self) -> bool:
        """It writes nothing, since the disk may be full."""
        names = {each.name for each in self.root.parent.iterdir()}
        others = {name.swapcase() for name in names} - names
        return any((self.root.parent / name).exists() for name in others)


def make_folder(path: Path) -> None:
    """With its parents, each on disk by the time this returns."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(exist_ok=True)
        sync(path.parent)
