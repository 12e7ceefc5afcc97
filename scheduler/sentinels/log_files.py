"""A log and the files that rotation has made of it: opening them, and positions in them."""

import errno
import gzip
import hashlib
import os
import posixpath
import re
import stat
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase
from typing import NamedTuple

from scheduler.runners.passing_errors import is_passing
from scheduler.sentinels.paths import WatchedPath
from scheduler.sentinels.probe import ProbeFailed

FINGERPRINT = 1024  # Bytes before a position.
MAX_ROTATED = 16  # The newest rotated files, which are all that is looked at.
MAX_UNPACKED = 256 * 1024 * 1024  # How far into a compressed file a position is looked for.

_ROTATED = r"[._-](\d[\d._T-]*|old|bak)(\.gz)?"


class Position(NamedTuple):
    offset: int = 0
    digest: str = ""
    cut: bool = False

    @classmethod
    def after(cls, before: bytes, offset: int, cut: bool) -> "Position":
        return cls(offset, hashlib.sha256(before).hexdigest()[:16], cut)

    @classmethod
    def at(cls, file: BufferedIOBase, offset: int, cut: bool = False) -> "Position":
        file.seek(max(offset - FINGERPRINT, 0))
        return cls.after(file.read(min(offset, FINGERPRINT)), offset, cut)

    def is_in(self, file: BufferedIOBase) -> bool:
        if isinstance(file, gzip.GzipFile) and self.offset > MAX_UNPACKED:
            raise EOFError
        return not self.offset or Position.at(file, self.offset, self.cut) == self


class LogFile(NamedTuple):
    """One that is open, so that it can be read to its end even if rotation removes it."""

    name: str
    content: BufferedIOBase
    found: os.stat_result  # When it was opened.

    @property
    def inode(self) -> str:
        return str(self.found.st_ino)

    @property
    def is_packed(self) -> bool:
        return isinstance(self.content, gzip.GzipFile)


def open_log(watched: WatchedPath, stack: ExitStack, unpack: bool = False) -> LogFile | None:
    try:
        descriptor = watched.open()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        return None
    stack.callback(os.close, descriptor)
    if not stat.S_ISREG((found := os.fstat(descriptor)).st_mode):
        raise ProbeFailed(
            f"{watched.shown} is not a plain file. Name the file that the lines go to."
        )
    raw = stack.enter_context(os.fdopen(descriptor, "rb", closefd=False))
    return LogFile(watched.path.name, gzip.GzipFile(fileobj=raw) if unpack else raw, found)


def open_rotated(log: WatchedPath, followed: Collection[str], stack: ExitStack) -> list[LogFile]:
    """The files beside the log that it may once have been, oldest first."""
    listed = _rotated(log, followed)
    for _ in range(MAX_ROTATED):
        with ExitStack() as attempt:
            files = []
            for watched, _inode in listed:
                with unless_unreadable():
                    files.append(open_log(watched, attempt, watched.path.suffix == ".gz"))
            # Renames in between could hide a file.
            before, listed = listed, _rotated(log, followed)
            if set(before) == set(listed):
                stack.enter_context(attempt.pop_all())
                return [file for file in files if file]
    raise OSError(errno.EBUSY, "it is rotated faster than it can be opened")


def folder_of(log: WatchedPath) -> WatchedPath:
    """A log that is itself its owner's mount has no folder that may be seen."""
    if log.path == log.root:
        return log
    return WatchedPath(posixpath.dirname(log.shown), log.path.parent, log.root)


def has_rotated_name(log: WatchedPath, name: str) -> bool:
    return bool(re.fullmatch(re.escape(log.path.name) + _ROTATED, name))


@contextmanager
def unless_unreadable() -> Iterator[None]:
    """A rotated file may be half compressed, or not ours to read."""
    try:
        yield
    except (OSError, EOFError, zlib.error, ProbeFailed) as error:
        if is_passing(error):
            raise


def _rotated(log: WatchedPath, followed: Collection[str]) -> list[tuple[WatchedPath, int]]:
    own, files = log.path, []
    folder = folder_of(log)
    with unless_unreadable():
        descriptor = folder.open()
        try:
            names = os.listdir(descriptor)  # noqa: PTH208
        finally:
            os.close(descriptor)
        for name in (name for name in names if name.startswith(own.stem) and name != own.name):
            found = (watched := folder.child(name)).stat()
            if found and (has_rotated_name(log, name) or str(found.st_ino) in followed):
                files.append((found.st_mtime_ns, name, watched, found.st_ino))
    return [(watched, inode) for _, _, watched, inode in sorted(files)[-MAX_ROTATED:]]
