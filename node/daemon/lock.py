"""The lock that gives a home to one process at a time."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager

from meshpost.errors import Refused
from meshpost.home import Home

_PAUSE = 0.02


@contextmanager
def locked(home: Home, timeout: float = 0) -> Iterator[None]:
    deadline = time.monotonic() + timeout
    with home.lock.open("a") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise Refused(
                        f"A node is already running at {home.path}. Stop it with `meshpost down`."
                    ) from None
                time.sleep(_PAUSE)
        yield


def is_locked(home: Home) -> bool:
    try:
        with home.lock.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
