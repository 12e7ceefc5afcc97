"""Which process has node.db locked for writing. The kernel is asked, and no lock is taken."""

import fcntl
import os
import struct
import sys
import time
from contextlib import suppress
from pathlib import Path

HELD_FOR = 1.0  # Seconds. A writer that lets go sooner holds nobody up.
_PAUSE = 0.1
# The bytes that SQLite locks, by the ending of their file: for a write, and to shut all others out.
_BYTES = {"-shm": (120, 1), "": (0x40000000, 512)}


def lasting_holder(database: Path, but: int | None) -> int | None:
    """Its pid, which is under 1 for a process that cannot be seen from here.

    Call it while this process has no connection: closing a file drops all its locks on that file.
    """
    deadline, first = time.monotonic() + HELD_FOR, _holder(database)
    while first not in (None, but) and _holder(database) == first:
        if time.monotonic() > deadline:
            return first
        time.sleep(_PAUSE)
    return None


def _holder(database: Path) -> int | None:
    # The layout of `struct flock`.
    names, layout = ("start", "length", "pid", "type", "whence"), "qqihh8x"
    if sys.platform == "linux":
        names, layout = ("type", "whence", "start", "length", "pid"), "hhqqi4x"
    for ending, (start, length) in _BYTES.items():
        asked = {"type": fcntl.F_RDLCK, "start": start, "length": length}
        with suppress(OSError), Path(os.path.realpath(database) + ending).open("rb") as file:
            packed = struct.pack(layout, *(asked.get(name, 0) for name in names))
            answer = struct.unpack(layout, fcntl.fcntl(file, fcntl.F_GETLK, packed))
            if answer[names.index("type")] != fcntl.F_UNLCK:
                return int(answer[names.index("pid")])
    return None
