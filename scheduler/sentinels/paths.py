"""Which paths a sentinel may read, which are no more than its owner's, and how to open them."""

import errno
import os
import posixpath
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from stat import S_ISLNK
from typing import NamedTuple

from meshpost.errors import BadInput, Refused
from meshpost.text import quoted

MAX_PATH = 4_000
MTIME_STEP = 0.01  # Seconds. Two writes within one tick of the kernel's clock get the same time.
_READ = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY  # A pipe or a terminal must not hold the node.


class WatchedPath(NamedTuple):
    shown: str  # As its owner sees it.
    path: Path  # On this machine.
    root: Path | None = None  # If set, no link below this is followed: it could lead out.

    def child(self, name: str) -> "WatchedPath":
        return WatchedPath(posixpath.join(self.shown, name), self.path / name, self.root)

    def open(self) -> int:
        """A descriptor for reading, of whatever is there. A forbidden link raises ELOOP."""
        if self.root is None:
            return os.open(self.path, _READ)
        here = os.open(self.root, _READ)
        for name in self.path.relative_to(self.root).parts:
            try:
                below = os.open(name, _READ | os.O_NOFOLLOW, dir_fd=here)
            finally:
                os.close(here)
            here = below
        return here

    def stat(self, of_link: bool = False) -> os.stat_result | None:
        """None while nothing is there, or only a forbidden link; unless the link is asked for."""
        try:
            if self.root is None or self.path == self.root:
                return self.path.stat(follow_symlinks=not of_link)
            folder = self._replace(path=self.path.parent).open()
            try:
                found = os.stat(self.path.name, dir_fd=folder, follow_symlinks=False)
            finally:
                os.close(folder)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise
        return found if of_link or not S_ISLNK(found.st_mode) else None

    def inside(self, name: str) -> "WatchedPath | None":
        """Where this folder's `name` leads, or None if that is out of the folder."""
        anchor = self.root or self.path
        root = Path(os.path.realpath(anchor))
        folder = root / self.path.relative_to(anchor)
        target = Path(os.path.realpath(folder / name))
        if not target.is_relative_to(folder):
            return None
        # With a root, so that a link which is swapped in after this is not followed.
        return WatchedPath(self.child(name).shown, target, root)


def version_of(found: os.stat_result | None) -> list[int] | None:
    """Differs once a file is written or replaced, and not after a `chmod` or a reboot. JSON."""
    return [found.st_ino, found.st_size, found.st_mtime_ns] if found else None


class PathScope(NamedTuple):
    cwd: str
    # The owner's folders, from where it sees each to where that is. None is the whole machine.
    mounts: Mapping[str, Path] | None = None

    def resolve(self, typed: str, verb: str = "watch") -> WatchedPath:
        if not typed or "\0" in typed or len(typed) > MAX_PATH:
            raise BadInput(f"{quoted(typed)} is not a path. Name a file or a folder.")
        if self.mounts is None:
            path = Path(self.cwd, os.path.expanduser(typed))  # noqa: PTH111
            return WatchedPath(str(path), path)
        shown = PurePosixPath("/", posixpath.normpath(posixpath.join(self.cwd, typed)).lstrip("/"))
        for target in sorted(self.mounts, key=len, reverse=True):
            if shown.is_relative_to(target):
                root = self.mounts[target]
                return WatchedPath(str(shown), root / shown.relative_to(target), root)
        own = ", ".join(self.mounts) or "none"
        raise Refused(f"This agent can {verb} only its own folders ({own}), and not {shown}.")
