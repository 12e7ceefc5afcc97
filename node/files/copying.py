"""Making the node's own synced copy of the files that a sender attaches."""

import hashlib
import os
import stat
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from envelope.files import Attachment, manifest_of
from envelope.limits import Limits
from envelope.ports import Store
from meshpost.errors import BadInput, CannotStore
from meshpost.home import sync
from meshpost.text import quoted_path
from meshpost.units import KIB, MIB, show_size
from node.files import attachments, finding
from node.files.blobs import Blobs, Offload
from node.files.finding import Source
from scheduler.ports import Attached
from scheduler.sentinels.paths import WatchedPath, version_of

BLOCK = MIB
STEP = 16 * MIB  # Between looks at the free disk, and at whether the sender is still there.
PER_FILE = 4 * KIB  # What a file takes on disk beyond its size, and in a step.


class Copier(NamedTuple):
    store: Store
    blobs: Blobs
    offload: Offload
    limits: Callable[[], Limits]
    free_disk: Callable[[], int]

    @asynccontextmanager
    async def attach(self, named: Sequence[tuple[str, WatchedPath]]) -> AsyncIterator[Attached]:
        """Store the message inside the block. If none is, the copies are removed."""
        home = self.blobs.root.parent
        sources, warnings = await self.offload(partial(finding.find, named, self.limits(), home))
        self._check_room(sum(each.size + PER_FILE for each in sources))
        files: list[Attachment] = []
        with ExitStack() as stack:
            stack.callback(self.store.touch, attachments.RELEASED)
            try:
                scratch = stack.enter_context(self.blobs.scratch_folder())
                steps = stack.enter_context(closing(self._copy_all(sources, scratch, files)))
                while await self.offload(partial(_step, steps)):
                    self._check_room(0)
            except OSError as error:
                raise CannotStore(
                    f"The node cannot copy the files ({error.strerror}), so nothing was sent. "
                    "Free some disk space, and try again."
                ) from None
            yield Attached(manifest_of(files), warnings)

    def _check_room(self, size: int) -> None:
        floor, free = self.limits().free_disk, self.free_disk()
        if free - size < floor:
            raise CannotStore(
                f"A copy of these files would leave the node's disk under {show_size(floor)} free, "
                "so nothing was sent. Free some space, and try again."
            )

    def _copy_all(
        self, sources: Sequence[Source], scratch: Path, files: list[Attachment]
    ) -> Generator[int, None, None]:
        """Yields the bytes that it has dealt with."""
        copies: dict[str, Path] = {}
        for at, source in enumerate(sources):
            file = yield from _copy(source, copy := scratch / str(at))
            files.append(file)
            self.blobs.pin(scratch, [file.blob])
            if file.blob in copies or self.blobs.has(file.blob, file.size):
                copy.unlink()
            else:
                copies[file.blob] = copy
        for copy in copies.values():  # After all are written, when one sync does for many.
            sync(copy)
            yield STEP // 64
        self.blobs.add(copies)


def _step(steps: Iterator[int]) -> bool:
    """Whether there is more to do."""
    done = 0
    return any((done := done + size) >= STEP for size in steps)


def _copy(source: Source, copy: Path) -> Generator[int, None, Attachment]:
    digest, size = hashlib.sha256(), 0
    try:
        original = open(source.path.open(), "rb", buffering=0)  # noqa: PTH123, SIM115
    except OSError as error:
        raise finding.cannot_read(source.path, error) from None
    with original, copy.open("xb") as written:
        before = os.fstat(original.fileno())
        while stat.S_ISREG(before.st_mode) and size <= source.size:
            try:
                block = original.read(BLOCK)
            except OSError as error:
                raise finding.cannot_read(source.path, error) from None
            if not block:
                break
            digest.update(block)
            written.write(block)
            size += len(block)
            if size % STEP == 0:  # One long sync would hold up the database's own.
                written.flush()
                os.fsync(written.fileno())
            yield len(block)
        is_same = version_of(before) == version_of(os.fstat(original.fileno()))
    if not (is_same and size == source.size and stat.S_ISREG(before.st_mode)):
        raise BadInput(
            f"{quoted_path(source.path.shown)} changed while it was copied, so nothing was sent. "
            "Attach it once it is complete, or attach a copy."
        )
    yield PER_FILE
    return Attachment(source.name, size, digest.hexdigest(), bool(before.st_mode & stat.S_IXUSR))
