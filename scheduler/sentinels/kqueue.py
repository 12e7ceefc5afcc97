"""File events on macOS: one kqueue, with one descriptor for each file or folder."""

import errno
import os
import resource
import select
import sys
from typing import TYPE_CHECKING

from scheduler.sentinels.watch_points import ITSELF, WatchPoint

assert sys.platform == "darwin" or not TYPE_CHECKING

SHARE = 4  # At most one in so many of the node's descriptors is a watch.


class Kqueue:
    def __init__(self) -> None:
        self._queue = select.kqueue()
        self._most = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // SHARE
        self._watches: dict[tuple[int, int], int] = {}  # By device and inode.
        self._files: dict[int, tuple[int, int]] = {}
        self._notes: dict[int, int] = {}

    def fileno(self) -> int:
        return self._queue.fileno()

    def add(self, point: WatchPoint) -> int:
        found = os.lstat(point.path)
        if (watch := self._watches.get(file := (found.st_dev, found.st_ino))) is None:
            if len(self._watches) >= self._most:
                raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
            watch = os.open(point.path, os.O_EVTONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
            self._watches[file], self._files[watch], self._notes[watch] = watch, file, 0
        self._notes[watch] |= select.KQ_NOTE_DELETE | select.KQ_NOTE_RENAME | select.KQ_NOTE_REVOKE
        if point.interest != ITSELF:
            self._notes[watch] |= select.KQ_NOTE_WRITE | select.KQ_NOTE_ATTRIB
        how = select.KQ_EV_ADD | select.KQ_EV_CLEAR
        change = select.kevent(watch, select.KQ_FILTER_VNODE, how, self._notes[watch])
        self._queue.control([change], 0)
        return watch

    def remove(self, watch: int) -> None:
        del self._watches[self._files.pop(watch)], self._notes[watch]
        os.close(watch)

    def read(self) -> set[tuple[int, str]] | None:
        """A kqueue does not say which entry of a folder changed."""
        return {(event.ident, "") for event in self._queue.control(None, len(self._files), 0)}

    def was_written(self, watch: int) -> bool | None:
        return None

    def close(self) -> None:
        for watch in list(self._files):
            self.remove(watch)
        self._queue.close()
