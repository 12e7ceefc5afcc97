"""Whether the kernel hears of every change on a path's disk. Of another machine's it does not."""

import os

import psutil
import trio

KEEP = 1  # Seconds for which the table of mounts is believed.
_LOCAL = {
    *("apfs", "bcachefs", "btrfs", "ext2", "ext3", "ext4", "f2fs"),
    *("hfs", "overlay", "ramfs", "tmpfs", "xfs", "zfs"),
}


class Disks:
    def __init__(self) -> None:
        self._types: dict[str, str] = {}  # By where each is mounted.
        self._read_at: float | None = None

    def gives_events(self, path: str) -> bool:
        """`path` has no link in it. In doubt it does not."""
        if self._read_at is None or trio.current_time() - self._read_at > KEEP:
            try:
                mounts = psutil.disk_partitions(all=True)
            except (OSError, UnicodeError):
                return False
            self._types = {each.mountpoint: each.fstype for each in mounts}
            self._read_at = trio.current_time()
        while path not in self._types and path != "/":
            path = os.path.dirname(path)  # noqa: PTH120
        return self._types.get(path) in _LOCAL
