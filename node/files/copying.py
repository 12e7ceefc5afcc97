"""Making the node's own synced copy of the files that a sender attaches."""

import hashlib
import os
import stat
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

from envelope.files import Attachment, check_names, manifest_of
from envelope.limits import Limits
from envelope.ports import Store
from meshpost.errors import BadInput, CannotStore, MeshpostError
from meshpost.home import sync_all
from meshpost.text import quoted_path
from meshpost.units import KIB, MIB, show_size
from node.files import attachments, finding
from node.files.blobs import Blobs, Offload
from node.files.finding import Faults, Found, Source
from scheduler.ports import Attached
from scheduler.sentinels.paths import WatchedPath, version_of

BLOCK = MIB
STEP = 16 * MIB  # Between looks at the free disk, and at whether the sender is still there.
SYNCS_IN_A_STEP = 512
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
        sources, warnings = await self._find(named, self.limits(), faults := Faults())
        check_names([each.name for each in sources])
        async with self._copies(sources, faults) as files:
            yield Attached(manifest_of(files), warnings)

    @asynccontextmanager
    async def gather(
        self,
        named: Sequence[tuple[str, WatchedPath]],
        beside: Sequence[Attachment],
        check: Callable[[], None],
    ) -> AsyncIterator[Attached]:
        """As `attach`, but whatever is wrong is only a warning.

        They join the files `beside`. Before any is copied, `check` may raise why none can go.
        """
        limits, faults = self.limits(), Faults(leave_out=True)
        room = limits._replace(
            files=limits.files - len(beside),
            files_size=limits.files_size - sum(each.size for each in beside),
        )
        sources, warnings = Found([], [])
        if named := [each for each in named if os.path.lexists(each[1].path)]:
            sources, warnings = await self._find(named, room, faults)
        files, taken = list(beside), {each.name.partition("/")[0] for each in beside}

        def is_free(name: str) -> bool:
            return name.partition("/")[0] not in taken

        async with AsyncExitStack() as stack:
            try:
                if sources:
                    check()
                    free = (each.name for each in sources if is_free(each.name))
                    check_names([*(each.name for each in beside), *free])
                    copies = await stack.enter_async_context(self._copies(sources, faults))
                    files += [each for each in copies if is_free(each.name)]
                    lost = sorted(each.name for each in set(copies).difference(files))
                    faults.note(lost, "another attachment has the name")
            except CannotStore:
                faults.note([each.name for each in sources], "the disk has no room for a copy")
            except MeshpostError as error:
                faults.note([each.name for each in sources], str(error).rstrip("."))
            yield Attached(manifest_of(files), [*warnings, *faults.warnings])

    async def _find(
        self, named: Sequence[tuple[str, WatchedPath]], limits: Limits, faults: Faults
    ) -> Found:
        home = self.blobs.root.parent
        found: Found = await self.offload(partial(finding.find, named, limits, home, faults))
        return found

    @asynccontextmanager
    async def _copies(
        self, sources: Sequence[Source], faults: Faults
    ) -> AsyncIterator[Sequence[Attachment]]:
        self._check_room(sum(each.size + PER_FILE for each in sources))
        files: list[Attachment] = []
        with ExitStack() as stack:
            stack.callback(self.store.touch, attachments.RELEASED)
            try:
                scratch = stack.enter_context(self.blobs.scratch_folder())
                steps = self._copy_all(sources, scratch, files, faults)
                stack.enter_context(closing(steps))
                while await self.offload(partial(_step, steps)):
                    self._check_room(0)
            except OSError as error:
                raise CannotStore(
                    f"The node cannot copy the files ({error.strerror}), so nothing was sent. "
                    "Free some disk space, and try again."
                ) from None
            yield files

    def _check_room(self, size: int) -> None:
        floor, free = self.limits().free_disk, self.free_disk()
        if free - size < floor:
            raise CannotStore(
                f"A copy of these files would leave the node's disk under {show_size(floor)} free, "
                "so nothing was sent. Free some space, and try again."
            )

    def _copy_all(
        self, sources: Sequence[Source], scratch: Path, files: list[Attachment], faults: Faults
    ) -> Generator[int, None, None]:
        """Yields the bytes that it has dealt with."""
        copies: dict[str, Path] = {}
        for at, source in enumerate(sources):
            file = yield from _copy(source, copy := scratch / str(at), faults)
            if file is None:
                copy.unlink(missing_ok=True)
                continue
            files.append(file)
            self.blobs.pin(scratch, [file.blob])
            if file.blob in copies or self.blobs.has(file.blob, file.size):
                copy.unlink()
            else:
                copies[file.blob] = copy
        paths = list(copies.values())
        for start in range(0, len(paths), SYNCS_IN_A_STEP):
            sync_all(paths[start : start + SYNCS_IN_A_STEP])
            yield STEP
        self.blobs.add(copies)


def _step(steps: Iterator[int]) -> bool:
    """Whether there is more to do."""
    done = 0
    return any((done := done + size) >= STEP for size in steps)


def _copy(source: Source, copy: Path, faults: Faults) -> Generator[int, None, Attachment | None]:
    def unreadable(error: OSError) -> None:
        why = f"unreadable: {error.strerror}"
        faults.add(source.name, why, finding.cannot_read(source.path, error))

    digest, size = hashlib.sha256(), 0
    try:
        original = open(source.path.open(), "rb", buffering=0)  # noqa: PTH123, SIM115
    except OSError as error:
        unreadable(error)
        return None
    with original, copy.open("xb") as written:
        before = os.fstat(original.fileno())
        while stat.S_ISREG(before.st_mode) and size <= source.size:
            try:
                block = original.read(BLOCK)
            except OSError as error:
                unreadable(error)
                return None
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
        changed = BadInput(
            f"{quoted_path(source.path.shown)} changed while it was copied, so nothing was sent. "
            "Attach it once it is complete, or attach a copy."
        )
        faults.add(source.name, "changed while it was copied", changed)
        return None
    yield PER_FILE
    return Attachment(source.name, size, digest.hexdigest(), bool(before.st_mode & stat.S_IXUSR))
