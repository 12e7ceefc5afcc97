"""Tells sentinels when a path may have changed: the kernel's events, with a slow check behind."""

import errno
import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from stat import S_ISDIR, S_ISREG
from typing import Protocol, TypeVar

import trio

from scheduler.sentinels.disks import Disks
from scheduler.sentinels.paths import WatchedPath
from scheduler.sentinels.poller import Poller
from scheduler.sentinels.probe import Followed, Trigger
from scheduler.sentinels.watch_points import CONTENT, ITSELF, WatchPoint, watch_points

SLOW_CHECK = 5  # Seconds. It catches what no event tells: network disks, mounts, mapped files.
CLOSE_CHECK = 1  # Seconds, for paths that are followed closely and may give no events.
POLL = 0.25  # Seconds between checks of a path that the kernel will not watch.
GATHER = 0.01  # Seconds between reads of events, so that a busy file cannot keep the node busy.

T = TypeVar("T")
State = tuple[int, ...] | None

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
    def __init__(self, followed: Followed) -> None:
        self.followed = followed
        self.changed = trio.Event()
        self.watches: set[tuple[int, str]] = set()  # Each with the interest in it.


class FileWatcher:
    def __init__(self) -> None:
        self._kernel: Kernel | None = None
        self._followers: set[_Follower] = set()
        self._interests: dict[int, dict[str, set[_Follower]]] = {}
        self._slow, self._fast = Poller(SLOW_CHECK), Poller(POLL)
        self._close = Poller(CLOSE_CHECK, in_thread=True)  # It waits for other machines.
        self._disks, self._opened = Disks(), trio.Event()
        self._has_warned = False

    async def run(self) -> None:
        try:
            async with trio.open_nursery() as tasks:
                for poller in (self._slow, self._fast, self._close):
                    tasks.start_soon(poller.run)
                await self._opened.wait()
                await self._read_events()
        finally:
            kernel, self._kernel = self._kernel, None
            if kernel:
                kernel.close()

    async def follow(self, watched: WatchedPath, trigger: Trigger) -> None:
        await self._follow(Followed((watched,), (watched,)), trigger, is_close=False)

    async def follow_closely(self, followed: Followed, trigger: Trigger) -> None:
        await self._follow(followed, trigger, is_close=True)

    def was_written(self, watched: WatchedPath) -> bool | None:
        for follower in self._followers:
            if [each.path for each in follower.followed.heard] == [watched.path] and self._kernel:
                for watch, interest in follower.watches:
                    if interest == CONTENT:
                        return self._kernel.was_written(watch)
        return None

    async def _follow(self, followed: Followed, trigger: Trigger, is_close: bool) -> None:
        self._followers.add(follower := _Follower(followed))
        try:
            points = _points(followed.heard)
            while True:
                self._stop_checks(follower)
                follower.changed = trio.Event()
                is_watched = self._watch(follower, points)
                self._start_checks(follower, points, is_watched, is_close)
                trigger()
                # The folders on the way may have changed before its watches were in place.
                if points == _points(followed.heard):
                    await follower.changed.wait()
                else:
                    await trio.sleep(GATHER)
                points = _points(followed.heard)
        finally:
            self._followers.remove(follower)
            self._stop_checks(follower)
            self._release(follower, follower.watches)

    def _start_checks(
        self, follower: _Follower, points: list[WatchPoint], is_watched: bool, is_close: bool
    ) -> None:
        heard, checked = follower.followed
        if not is_watched:
            self._fast.add(follower.changed, _check_of(heard[:1]))
        points = points + _points(each for each in checked if each not in heard)
        near = {point.path for point in points if point.interest != ITSELF}
        if is_close and not (is_watched and all(map(self._disks.gives_events, near))):
            known = {each: _state_of(str(each.path)) for each in (*heard, *checked)}
            self._close.add(follower.changed, partial(_has_changed, _fresh_state_of, known))
        else:
            self._slow.add(follower.changed, _check_of(checked))

    def _stop_checks(self, follower: _Follower) -> None:
        for poller in (self._slow, self._fast, self._close):
            poller.discard(follower.changed)

    def _watch(self, follower: _Follower, points: list[WatchPoint]) -> bool:
        """Whether the kernel took all that matter."""
        before, follower.watches, is_watched = follower.watches, set(), True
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
                    is_watched = False
                    self._warn(error)
            else:
                follower.watches.add((watch, point.interest))
                self._interests.setdefault(watch, {}).setdefault(point.interest, set()).add(
                    follower
                )
        self._release(follower, before - follower.watches)
        return is_watched

    def _warn(self, error: OSError) -> None:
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


def _mark_changed(followers: Iterable[_Follower]) -> None:
    for follower in followers:
        follower.changed.set()


def _points(paths: Iterable[WatchedPath]) -> list[WatchPoint]:
    return list(dict.fromkeys(point for each in paths for point in watch_points(each)))


def _check_of(paths: Iterable[WatchedPath]) -> Callable[[], bool]:
    """One `stat` each, and no task is woken: this is all that a waiting sentinel costs."""
    names = [str(each.path) for each in paths]
    return partial(_has_changed, _state_of, {name: _state_of(name) for name in names})


def _has_changed(state_of: Callable[[T], State], known: dict[T, State]) -> bool:
    return any(state_of(path) != state for path, state in known.items())


def _state_of(path: str) -> State:
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _fresh_state_of(watched: WatchedPath) -> State:
    """NFS answers `stat` from a cache that may be a minute old, and asks its server at an open."""
    with suppress(OSError):
        # Merely opening a pipe or a device has effects.
        if (found := watched.stat()) and (S_ISREG(found.st_mode) or S_ISDIR(found.st_mode)):
            os.close(watched.open())
    return _state_of(str(watched.path))
