"""Reads what is new in a log, wherever rotation has put it.

A position in a log is known by the bytes before it, so it is found again in a renamed, copied or
compressed file, and after a restart. No file stays open between looks.
"""

import errno
import gzip
import hashlib
import os
import posixpath
import re
import stat
import zlib
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from typing import Any, NamedTuple

from scheduler.sentinels import lines
from scheduler.sentinels.paths import WatchedPath
from scheduler.sentinels.probe import ProbeFailed

FINGERPRINT = 1024  # Bytes before a position.
MAX_ROTATED = 16  # The newest rotated files, which are all that is looked at.
MAX_UNPACKED = 256 * 1024 * 1024  # How far into a compressed file a position is looked for.

_ROTATED = r"[._-](\d[\d._T-]*|old|bak)(\.gz)?"
Batches = Generator[list[str], None, None]


class Position(NamedTuple):
    offset: int = 0
    digest: str = ""
    cut: bool = False

    @classmethod
    def at(cls, file: BufferedIOBase, offset: int, cut: bool = False) -> "Position":
        file.seek(max(offset - FINGERPRINT, 0))
        before = file.read(min(offset, FINGERPRINT))
        return cls(offset, _digest(before), cut)

    def is_in(self, file: BufferedIOBase) -> bool:
        if isinstance(file, gzip.GzipFile) and self.offset > MAX_UNPACKED:
            raise EOFError
        return not self.offset or Position.at(file, self.offset, self.cut) == self


class LogTail:
    """In `memory`: `inode` and `place`, of the log itself; `former`, positions by inode in the
    files that it was before; `old` and `since`, where and when the text from before arming ends.
    """

    def __init__(self, watched: WatchedPath, memory: dict[str, Any]) -> None:
        self._watched, self._memory = watched, memory
        self._folder = WatchedPath(
            posixpath.dirname(watched.shown), watched.path.parent, watched.root
        )
        self._read: dict[str, tuple[int, int]] = {}  # The time and size of each rotated file.
        self.unfinished = b""

    def begin(self) -> tuple[Position, bytes]:
        """Start after the last whole line. Returns the very end, and the text between the two."""
        memory, end, rest = self._memory, Position(), b""
        memory.update(inode=None, place=end, former={}, old=[], since=0)
        for watched, found in self._rotated():
            memory["since"] = max(memory["since"], found.st_mtime_ns)
            with suppress(OSError, ProbeFailed), _opened(watched) as file:
                if file and watched.path.suffix != ".gz":
                    memory["old"].append(Position.at(file, found.st_size))
        with _opened(self._watched) as file:
            if file:
                found = os.fstat(file.fileno())
                start = file.seek(max(found.st_size - lines.CHUNK, 0))
                last = file.read(found.st_size - start)
                end, rest = Position.at(file, start + len(last)), last[lines.finished(last) :]
                memory["inode"] = str(found.st_ino)
                self.skip_to(Position.at(file, end.offset - len(rest), len(rest) == lines.CHUNK))
        return end, rest

    def skip_to(self, position: Position) -> None:
        self._memory["place"] = position
        self._memory["old"].append(position)

    def batches(self) -> Batches:
        """Blocks. A batch counts as read only once the next is asked for."""
        memory = self._memory
        with _opened(self._watched) as file:
            inode = str(os.fstat(file.fileno()).st_ino) if file else None
            if memory["inode"] and not (file and self._goes_on_in(file, inode)):
                self._note(memory["inode"], Position(*memory["place"]))
                memory["place"] = Position()
            memory["inode"], position = inode, Position(*memory["place"])
            # Its writer may go on in a renamed log, and an empty log shows no sign of truncation.
            if memory["former"] or not position.offset:
                for watched, found in self._rotated():
                    with suppress(OSError, EOFError, zlib.error, ProbeFailed):
                        yield from self._catch_up(watched, found)
            if file:
                for batch, after in _from(file, position):
                    yield batch
                    memory["place"] = position = after
                file.seek(position.offset)
                self.unfinished = file.read(lines.SHOWN)

    def _goes_on_in(self, file: BufferedIOBase, inode: str | None) -> bool:
        """A new file with the same text is the same log saved again, unless the old one is kept."""
        if not Position(*self._memory["place"]).is_in(file):
            return False
        own = self._memory["inode"]
        return inode == own or all(str(found.st_ino) != own for _, found in self._rotated())

    def _catch_up(self, watched: WatchedPath, found: os.stat_result) -> Batches:
        memory, inode, stamp = self._memory, str(found.st_ino), (found.st_mtime_ns, found.st_size)
        is_old = found.st_mtime_ns <= memory["since"] and inode not in memory["former"]
        if is_old or self._read.get(inode) == stamp:
            return
        with _opened(watched) as raw:
            if raw is None:
                return
            file = gzip.GzipFile(fileobj=raw) if watched.path.suffix == ".gz" else raw
            known = sorted(Position(*each) for each in (*memory["former"].values(), *memory["old"]))
            shared = [position for position in known if position.is_in(file)]
            own = Position(*memory["former"].get(inode, ()))  # An inode may have been used again.
            if self._has_rotated_name(watched.path.name) or own in shared:
                for batch, after in _from(file, max(shared, default=Position())):
                    yield batch
                    self._note(inode, after)
        self._read[inode] = stamp

    def _note(self, inode: str, position: Position) -> None:
        former = self._memory["former"]
        former.pop(inode, None)
        former[inode] = position
        if len(former) > 2 * MAX_ROTATED:
            del former[next(iter(former))]

    def _rotated(self) -> list[tuple[WatchedPath, os.stat_result]]:
        """The files beside the log that it may once have been, oldest first."""
        own, files = self._watched.path, []
        followed = {self._memory["inode"], *self._memory["former"]}
        if own == self._watched.root:
            return []
        with suppress(OSError):
            folder = self._folder.open()
            try:
                names = os.listdir(folder)  # noqa: PTH208
            finally:
                os.close(folder)
            for name in (name for name in names if name.startswith(own.stem) and name != own.name):
                found = (watched := self._folder.child(name)).stat()
                if found and (self._has_rotated_name(name) or str(found.st_ino) in followed):
                    files.append((watched, found))
        return sorted(files, key=lambda each: each[1].st_mtime_ns)[-MAX_ROTATED:]

    def _has_rotated_name(self, name: str) -> bool:
        return bool(re.fullmatch(re.escape(self._watched.path.name) + _ROTATED, name))


def _from(file: BufferedIOBase, position: Position) -> Iterator[tuple[list[str], Position]]:
    # Going back in a compressed file would unpack it again, so this only reads forwards.
    start = file.seek(max(position.offset - FINGERPRINT, 0))
    before, chunk = file.read(position.offset - start), b""
    while True:
        chunk += file.read(lines.CHUNK - len(chunk))
        taken = lines.take(chunk, position.cut)
        if not taken.size:
            return
        before, chunk = (before + chunk[: taken.size])[-FINGERPRINT:], chunk[taken.size :]
        position = Position(position.offset + taken.size, _digest(before), taken.cut)
        yield taken.lines, position


def _digest(before: bytes) -> str:
    return hashlib.sha256(before).hexdigest()[:16]


@contextmanager
def _opened(watched: WatchedPath) -> Iterator[BufferedIOBase | None]:
    try:
        descriptor = watched.open()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            raise
        descriptor = None
    if descriptor is None:
        yield None
    elif stat.S_ISREG(os.fstat(descriptor).st_mode):
        with os.fdopen(descriptor, "rb") as file:
            yield file
    else:
        os.close(descriptor)
        raise ProbeFailed(
            f"{watched.shown} is not a plain file. Name the file that the lines go to."
        )
