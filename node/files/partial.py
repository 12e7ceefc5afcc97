"""The files of one transfer while they arrive, in a folder of their own."""

import hashlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

from envelope.files import Layout
from envelope.ranges import Ranges
from meshpost.home import sync, sync_all
from node.files.blobs import Blobs, make_folder

if TYPE_CHECKING:
    from hashlib import _Hash


class Partial:
    def __init__(
        self, blobs: Blobs, number: int, layout: Layout, synced: Ranges, kept: set[str]
    ) -> None:
        """`kept` are the blobs that it need not get. What is gone from the disk is wanted again."""
        self.layout, self._blobs, self._folder = layout, blobs, blobs.incoming / str(number)
        self._begun = {each.name for each in self._folder.glob("*")}
        self._kept = {b for b in kept - self._begun if blobs.has(b, layout.sizes[b])}
        gone = Ranges.of(layout.ranges_of(layout.sizes.keys() - self._begun - self._kept))
        self.written = synced.without(gone).union(layout.ranges_of(self._kept))
        self._unsynced: set[str] = set()
        # For each blob that has come in order so far, its hash and how far that has got.
        self._hashes: dict[str, tuple[_Hash, int]] = {}
        self._digests: dict[str, str] = {}

    @property
    def is_complete(self) -> bool:
        return self.written.size == self.layout.size

    def write(self, offset: int, data: bytes) -> None:
        """No byte is written twice, so what was hashed is what is on disk."""
        make_folder(self._folder)
        for start, end in list(self.written.gaps(offset, offset + len(data))):
            at = start - offset
            for blob, place, size in self.layout.spans(start, end):
                self._write(blob, place, memoryview(data)[at : at + size])
                at += size
            self.written = self.written.union([(start, end)])

    def take_unsynced(self) -> set[str]:
        unsynced, self._unsynced = self._unsynced, set()
        return unsynced

    # These block.

    def sync(self, blobs: Iterable[str]) -> None:
        if paths := [self._folder / blob for blob in blobs]:
            sync_all(paths)
            sync(self._folder)

    def first_wrong(self) -> str | None:
        """Once it is complete: a blob whose contents do not have the hash of its name."""
        make_folder(self._folder)
        for blob, size in self.layout.sizes.items():
            if blob in self._kept:
                continue
            if not size:
                (self._folder / blob).touch()
            if (digest := self._digests.get(blob)) is None:
                with (self._folder / blob).open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
            if digest != blob.removesuffix(".x"):
                return blob
        return None

    def move_to_store(self) -> None:
        self._blobs.add({b: self._folder / b for b in self.layout.sizes if b not in self._kept})
        self._kept = set(self.layout.sizes)

    def _write(self, blob: str, place: int, data: memoryview) -> None:
        opened = os.open(self._folder / blob, os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            done = 0
            while done < len(data):
                done += os.pwrite(opened, data[done:], place + done)
        finally:
            os.close(opened)
        self._unsynced.add(blob)
        hashed, reached = self._hashes.pop(blob, (hashlib.sha256(), 0))
        if reached == place:
            hashed.update(data)
            reached += len(data)
        if reached == self.layout.sizes[blob]:
            self._digests[blob] = hashed.hexdigest()
        elif reached:
            self._hashes[blob] = hashed, reached
