"""Copying a message's files out of the node's read-only folder, as the caller and not the node."""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from meshpost.client.steps import Steps, Work
from meshpost.errors import BadInput, MeshpostError, Refused
from meshpost.home import SYNCS_AT_ONCE, sync
from meshpost.records import Attachment
from meshpost.text import quoted_path
from meshpost.units import MIB

BLOCK = MIB
BLOCKS_IN_A_STEP = 16  # An AsyncClient's call can be cancelled between steps.


def save(files: Sequence[Attachment], folder: Path, force: bool) -> Steps[list[str]]:
    with closing(_save(files, folder, force)) as blocks:
        while (yield Work(lambda: any(n == BLOCKS_IN_A_STEP for n, _ in enumerate(blocks, 1)))):
            pass
    return [str(folder / each.name) for each in files]


def _save(files: Sequence[Attachment], folder: Path, force: bool) -> Generator[None, None, None]:
    """All are copied and verified under other names before any gets its own."""
    placed: set[int] = set()
    try:
        _check_places(files, folder, force)
        folder.mkdir(parents=True, exist_ok=True)
        drafts = Path(tempfile.mkdtemp(prefix=".meshpost-saving-", dir=folder))
        try:
            for at, file in enumerate(files):
                yield from _copy(file, drafts / str(at))
            with ThreadPoolExecutor(SYNCS_AT_ONCE) as threads:
                yield from threads.map(sync, (drafts / str(at) for at in range(len(files))))
            for at, file in enumerate(files):
                _place(drafts / str(at), folder, file.name, force, placed)
                yield
        finally:
            shutil.rmtree(drafts, ignore_errors=True)
    except OSError as error:
        done = f"Only {len(placed):,} of {len(files):,} were" if placed else "Nothing was"
        raise MeshpostError(
            f"Cannot save in {quoted_path(str(folder))}: {error.strerror}. {done} saved. "
            "Mend that, or name another folder."
        ) from None


def _check_places(files: Sequence[Attachment], folder: Path, force: bool) -> None:
    if os.path.lexists(folder) and not folder.is_dir():
        raise BadInput(f"{quoted_path(str(folder))} is not a folder. Name the folder to save in.")
    taken = []
    for file in files:
        *parents, last = parts = file.name.split("/")
        if {"", ".", ".."}.intersection(parts):
            raise Refused(f"{quoted_path(file.name)} leads out of the folder. Nothing was saved.")
        path = folder
        for part in parents:
            if (mode := _mode(path := path / part)) and not stat.S_ISDIR(mode):
                raise _in_the_way(path, "a link" if stat.S_ISLNK(mode) else "a file")
        if mode := _mode(path := path / last):
            if stat.S_ISDIR(mode):
                raise _in_the_way(path, "a folder")
            taken.append(path)
    if taken and not force:
        more = f" and {len(taken) - 1:,} more are" if taken[1:] else " is"
        raise Refused(
            f"{quoted_path(str(taken[0]))}{more} already there, so nothing was saved. "
            "Name another folder, or overwrite with --force."
        )


def _mode(path: Path) -> int | None:
    try:
        return path.lstat().st_mode
    except FileNotFoundError:
        return None


def _in_the_way(path: Path, what: str) -> Refused:
    return Refused(
        f"{quoted_path(str(path))} is {what}, and is in the way, so nothing was saved. "
        "Move it, or name another folder."
    )


def _copy(file: Attachment, draft: Path) -> Iterator[None]:
    def unusable(why: str) -> MeshpostError:
        return MeshpostError(
            f"The node's copy of {quoted_path(file.name)} {why}, so nothing was saved. "
            "Run `meshpost doctor`, or ask for the files again."
        )

    if file.path is None:
        raise unusable("is lost")
    try:
        original = Path(file.path).open("rb")  # noqa: SIM115
    except OSError as error:
        raise unusable(f"cannot be read from here ({error.strerror})") from None
    digest = hashlib.sha256()
    with original:
        mode = 0o777 if os.fstat(original.fileno()).st_mode & stat.S_IXUSR else 0o666
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as copy:
            while block := original.read(BLOCK):
                digest.update(block)
                copy.write(block)
                yield
    if digest.hexdigest() != file.sha256:
        raise unusable("has changed since it was sent")


def _place(draft: Path, folder: Path, name: str, force: bool, placed: set[int]) -> None:
    """The folder may have changed since it was checked, or may take two names for one."""
    *parents, last = name.split("/")
    inode = draft.stat().st_ino
    with _opened(folder, parents) as parent:
        with suppress(FileNotFoundError):
            if os.lstat(last, dir_fd=parent).st_ino in placed:
                raise FileExistsError(0, f"its disk takes {quoted_path(name)} for another's name")
            if not force:
                raise FileExistsError(0, f"{quoted_path(name)} has just appeared there")
        os.replace(draft, last, dst_dir_fd=parent)
    placed.add(inode)


@contextmanager
def _opened(folder: Path, parts: Sequence[str]) -> Iterator[int]:
    """A folder below `folder`, made if need be, and reached through no link."""
    flags = os.O_RDONLY | os.O_DIRECTORY
    here = os.open(folder, flags)
    try:
        for part in parts:
            with suppress(FileExistsError):
                os.mkdir(part, dir_fd=here)
            above, here = here, os.open(part, flags | os.O_NOFOLLOW, dir_fd=here)
            os.close(above)
        yield here
    finally:
        os.close(here)
