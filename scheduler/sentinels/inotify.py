"""File events on Linux: one inotify instance, with one watch for each file or folder."""

from contextlib import suppress

from inotify_simple import INotify, flags  # type: ignore[import-untyped]

from scheduler.sentinels.watch_points import CONTENT, ITSELF, WatchPoint

_ITSELF = flags.MOVE_SELF | flags.DELETE_SELF | flags.MASK_ADD | flags.DONT_FOLLOW
_ENTRIES = _ITSELF | flags.CREATE | flags.DELETE | flags.MOVED_FROM | flags.MOVED_TO
_MASKS = {ITSELF: _ITSELF, CONTENT: _ENTRIES | flags.MODIFY | flags.ATTRIB}


class Inotify:
    def __init__(self) -> None:
        self._instance = INotify(nonblocking=True)
        self._written: dict[int, bool] = {}

    def fileno(self) -> int:
        return int(self._instance.fileno())

    def add(self, point: WatchPoint) -> int:
        return int(self._instance.add_watch(point.path, _MASKS.get(point.interest, _ENTRIES)))

    def remove(self, watch: int) -> None:
        self._written.pop(watch, None)
        with suppress(OSError):  # It went with its file.
            self._instance.rm_watch(watch)

    def read(self) -> set[tuple[int, str]] | None:
        events = self._instance.read(timeout=0)
        if any(event.mask & flags.Q_OVERFLOW for event in events):
            self._written.clear()
            return None
        for event in events:
            if event.mask & flags.IGNORED:
                self._written.pop(event.wd, None)
            elif event.mask & (flags.MODIFY | flags.ATTRIB) and not event.name:
                self._written[event.wd] = bool(event.mask & flags.MODIFY)
        return {(event.wd, event.name) for event in events}

    def was_written(self, watch: int) -> bool | None:
        return self._written.get(watch)

    def close(self) -> None:
        self._instance.close()
