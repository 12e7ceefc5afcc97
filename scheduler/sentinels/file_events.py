"""Tells sentinels when a path may have changed: the kernel's events, with a slow check behind."""

import errno
import logging
import os
import sys
from collections.abc import Iterable
from typing import Protocol

import trio

from scheduler.sentinels.paths import WatchedPath
from scheduler.sentinels.probe import Trigger
from scheduler.sentinels.watch_points import CONTENT, ITSELF, WatchPoint, watch_points

SLOW_CHECK = 5  # Seconds. It catches what no event tells: network disks, mounts, mapped files.
POLL = 0.25  # Seconds between checks of a path that the kernel will not watch.
GATHER = 0.01  # Seconds between reads of events, so that a busy file cannot keep the node busy.
BATCH = 200  # Paths that are checked before other work gets a turn.

log = logging.getLogger(__name__)


class Kernel(Protocol):
    def fileno(self) -> int: ...

    def add(self, point: WatchPoint) -> int:
        """The same watch for the same file or folder."""

    def remove(self, watch: int) -> None: ...

    def read(self) -> set[tuple[int, str]] | None:
        """Watches, each with the entry that changed, if that is known. None if events were lost."""

    def was_written(self, watch: int) -> bool | None:
        """Whether a file's last change was to its content, and not to its times or mode."""

    def close(self) -> None: ...


def open_kernel() -> Kernel:
    if sys.platform == "linux":
        from scheduler.sentinels.inotify import Inotify

        return Inotify()
    if sys.platform == "darwin":
        from scheduler.sentinels.kqueue import Kqueue

        return Kqueue()
    raise OSError(errno.ENOSYS, "this system has none")


class _Follower:
    def __init__(self, watched: WatchedPath) -> None:
        self.path = str(watched.path)
        self.changed = trio.Event()
        self.watches: set[tuple[int, str]] = set()  # Each with the interest in it.
        self.state: tuple[int, ...] | None = None


class FileWatcher:
    def __init__(self) -> None:
        self._kernel: Kernel | None = None
        self._followers: set[_Follower] = set()
        self._polled: set[_Follower] = set()
        self._interests: dict[int, dict[str, set[_Follower]]] = {}
        self._needed, self._opened, self._must_poll = trio.Event(), trio.Event(), trio.Event()
        self._has_warned = False

    async def run(self) -> None:
        await self._needed.wait()
        try:
            async with trio.open_nursery() as tasks:
                tasks.start_soon(self._check_slowly)
                tasks.start_soon(self._poll)
                await self._opened.wait()
                await self._read_events()
        finally:
            kernel, self._kernel = self._kernel, None
            if kernel:
                kernel.close()

    async def follow(self, watched: WatchedPath, trigger: Trigger) -> None:
        self._followers.add(follower := _Follower(watched))
        self._needed.set()
        try:
            points = watch_points(watched)
            while True:
                follower.changed = trio.Event()
                self._watch(follower, points)
                follower.state = _state_of(follower.path)
                trigger()
                # The folders on the way may have changed before its watches were in place.
                if points == watch_points(watched):
                    await follower.changed.wait()
                else:
                    await trio.sleep(GATHER)
                points = watch_points(watched)
        finally:
            self._followers.remove(follower)
            self._polled.discard(follower)
            self._release(follower, follower.watches)

    def was_written(self, watched: WatchedPath) -> bool | None:
        for follower in self._followers:
            if follower.path == str(watched.path) and self._kernel:
                for watch, interest in follower.watches:
                    if interest == CONTENT:
                        return self._kernel.was_written(watch)
        return None

    def _watch(self, follower: _Follower, points: list[WatchPoint]) -> None:
        before, follower.watches = follower.watches, set()
        self._polled.discard(follower)
        for point in points:
            try:
                if not self._opened.is_set():
                    self._kernel = open_kernel()
                    self._opened.set()
                if self._kernel is None:  # The node is stopping.
                    break
                watch = self._kernel.add(point)
            except OSError as error:
                if point.interest != ITSELF:
                    self._fall_back(follower, error)
            else:
                follower.watches.add((watch, point.interest))
                self._interests.setdefault(watch, {}).setdefault(point.interest, set()).add(
                    follower
                )
        self._release(follower, before - follower.watches)

    def _fall_back(self, follower: _Follower, error: OSError) -> None:
        self._polled.add(follower)
        self._must_poll.set()
        if error.errno in (errno.ENOSPC, errno.EMFILE) and not self._has_warned:
            self._has_warned = True
            log.warning(
                "out of file watches, so some paths are polled; "
                "raise fs.inotify.max_user_watches and max_user_instances, or `ulimit -n`"
            )

    def _release(self, follower: _Follower, watches: Iterable[tuple[int, str]]) -> None:
        for watch, interest in watches:
            interests = self._interests[watch]
            interests[interest].remove(follower)
            if not interests[interest]:
                del interests[interest]
            if not interests:
                del self._interests[watch]
                if self._kernel:
                    self._kernel.remove(watch)

    async def _read_events(self) -> None:
        while self._kernel:
            await trio.lowlevel.wait_readable(self._kernel.fileno())
            if (events := self._kernel.read()) is None:
                _mark_changed(self._followers)
            for watch, name in events or ():
                interests = self._interests.get(watch, {})
                for interest in (name, CONTENT) if name else interests:
                    _mark_changed(interests.get(interest, ()))
            await trio.sleep(GATHER)

    async def _check_slowly(self) -> None:
        while True:
            await trio.sleep(SLOW_CHECK)
            await _check(self._followers)

    async def _poll(self) -> None:
        while True:
            await self._must_poll.wait()
            while self._polled:
                await trio.sleep(POLL)
                await _check(self._polled)
            self._must_poll = trio.Event()


def _mark_changed(followers: Iterable[_Follower]) -> None:
    for follower in followers:
        follower.changed.set()


async def _check(followers: Iterable[_Follower]) -> None:
    """One `stat` each, and no task is woken: this is all that a waiting sentinel costs."""
    for count, follower in enumerate(list(followers), 1):
        if _state_of(follower.path) != follower.state:
            follower.changed.set()
        if count % BATCH == 0:
            await trio.lowlevel.checkpoint()


def _state_of(path: str) -> tuple[int, ...] | None:
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
