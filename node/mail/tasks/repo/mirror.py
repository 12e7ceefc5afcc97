"""A private copy of what an agent can write to, so that git never works in the original.

There, a setting could name a program to run, and a link could lead out of the agent's folders.
The copy has neither. Its files are hard links where they can be.
"""

import errno
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby, islice
from pathlib import Path

import trio

from meshpost.text import quoted_path
from meshpost.units import show_size
from node.mail.tasks.repo.git import Git, GitFailed
from scheduler.sentinels.paths import WatchedPath

MAX_FILES = 1_000_000
MAX_DEPTH = 20  # Of the folders in a .git.

_FOLDERS = ("objects", "refs", "info", "worktrees")
_DATA = re.compile(
    r"HEAD|packed-refs|shallow|index|sharedindex\.\w+|info/exclude|refs/.+"
    r"|worktrees/[^/]+/(HEAD|gitdir)|objects/(\w\w/\w+|pack/[\w-]+\.(pack|idx))"
)
_GONE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


async def repository(git: Git, theirs: WatchedPath, is_sha256: bool) -> Git:
    """The objects, refs and index of that .git, under the node's own settings."""
    made = await git.create(path := git.new_path(), is_sha256)
    await made.ask("config", "core.bare", "false")
    copy = partial(_copy, theirs, _data_in(theirs), path, git.max_size)
    await trio.to_thread.run_sync(copy)
    return made


async def files(git: Git, theirs: WatchedPath, names: Iterable[str]) -> Path:
    """Those that are there. A link stays a link, and a folder is left empty."""
    (path := git.new_path()).mkdir()
    links = await trio.to_thread.run_sync(_copy, theirs, sorted(set(names)), path, git.max_size)
    for name, target in links.items():  # Last, so that nothing is written through one.
        with suppress(FileExistsError):
            (path / name).symlink_to(target)
    return path


def put(source: Path, root: WatchedPath, name: str) -> None:
    """Copy one of the node's files to that name below an agent's folder, whole or not at all."""
    *folders, last = name.split("/")
    for each in folders:
        with opened(root) as parent, suppress(FileExistsError):
            os.mkdir(each, dir_fd=parent)
        root = root.child(each)
    draft = f"{last}.lock"  # As git names it, so that the two keep out of each other's way.
    with opened(root) as parent, source.open("rb") as original:
        made = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o644, dir_fd=parent)
        try:
            with os.fdopen(made, "wb") as copy:
                shutil.copyfileobj(original, copy)
                copy.flush()
                os.fsync(made)
            os.rename(draft, last, src_dir_fd=parent, dst_dir_fd=parent)
        except OSError:
            os.unlink(draft, dir_fd=parent)
            raise
        os.fsync(parent)


def is_folder(path: WatchedPath) -> bool:
    return (found := path.stat()) is not None and stat.S_ISDIR(found.st_mode)


@contextmanager
def opened(path: WatchedPath) -> Iterator[int]:
    descriptor = path.open()
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _data_in(git_dir: WatchedPath) -> Iterator[str]:
    def below(folder: WatchedPath, prefix: str) -> Iterator[str]:
        with opened(folder) as here, os.scandir(here) as listing:
            entries = [
                (e.name, e.is_dir(follow_symlinks=False)) for e in islice(listing, MAX_FILES)
            ]
        yield from (prefix + name for name, is_dir in entries if not is_dir)
        for name, is_dir in entries:
            if is_dir and (prefix or name in _FOLDERS) and prefix.count("/") < MAX_DEPTH:
                with suppress(FileNotFoundError):
                    yield from below(folder.child(name), f"{prefix}{name}/")

    return filter(_DATA.fullmatch, below(git_dir, ""))


def _copy(root: WatchedPath, names: Iterable[str], to: Path, room: int) -> dict[str, str]:
    """Returns the links that it met, with their targets."""
    links, count, size = {}, 0, 0
    for folder, group in groupby(names, lambda name: name.rpartition("/")[0]):
        if {"..", ".git"} & set(folder.split("/")) or folder.startswith("/"):
            continue
        with _unless_gone(root, folder), opened(root.child(folder)) as here:
            (to / folder).mkdir(parents=True, exist_ok=True)
            for name in group:
                with _unless_gone(root, name):
                    last = name.rpartition("/")[2]
                    found = os.stat(last, dir_fd=here, follow_symlinks=False)
                    count, size = count + 1, size + found.st_size
                    if count > MAX_FILES or size > room:
                        most = f"{MAX_FILES:,} files or {show_size(room)} (limits.filesSize)"
                        raise GitFailed(f"{quoted_path(root.shown)} has more than {most}")
                    if stat.S_ISLNK(found.st_mode):
                        links[name] = os.readlink(last, dir_fd=here)
                    elif stat.S_ISDIR(found.st_mode):
                        (to / name).mkdir(exist_ok=True)
                    elif stat.S_ISREG(found.st_mode) and last != ".git":
                        _link(here, last, to / name)
    return links


def _link(folder: int, name: str, to: Path) -> None:
    to.unlink(missing_ok=True)
    try:
        os.link(name, to, src_dir_fd=folder, follow_symlinks=False)
    except OSError:  # It is on another disk, or is another user's.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with os.fdopen(os.open(name, flags, dir_fd=folder), "rb") as original:
            if stat.S_ISREG(mode := os.fstat(original.fileno()).st_mode):
                with to.open("xb") as copy:
                    shutil.copyfileobj(original, copy)
                to.chmod(0o755 if mode & stat.S_IXUSR else 0o644)
    if not stat.S_ISREG(to.lstat().st_mode):  # It was replaced since it was looked at.
        to.unlink()


@contextmanager
def _unless_gone(root: WatchedPath, name: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _GONE:
            shown = quoted_path(root.child(name).shown)
            raise GitFailed(f"{shown} cannot be copied: {error.strerror}") from None
