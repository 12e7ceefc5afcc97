"""The lock that gives a home to one process at a time.

It is on the folder itself, since a file can be deleted under its holder; and on node.lock, which
is all that the first release looks at, and all that some file systems can lock.
"""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from meshpost.errors import Refused
from meshpost.home import Home

_PAUSE = 0.02


@contextmanager
def locked(home: Home, timeout: float = 0) -> Iterator[None]:
    deadline = time.monotonic() + timeout
    while True:
        with ExitStack() as held:
            try:
                _lock_folder(held, home, fcntl.LOCK_EX)
                lock_file(held, home)
            except BlockingIOError:
                if time.monotonic() >= deadline:
                    raise Refused(
                        f"A node is already running at {home.path}. Stop it with `meshpost down`."
                    ) from None
            else:
                yield
                return
        time.sleep(_PAUSE)


def lock_file(held: ExitStack, home: Home) -> None:
    """Raises BlockingIOError if another process has it."""
    _lock(held, home.lock, os.O_WRONLY | os.O_CREAT, fcntl.LOCK_EX)


def is_locked(home: Home) -> bool:
    try:
        with ExitStack() as held:
            _lock_folder(held, home, fcntl.LOCK_SH)
            _lock(held, home.lock, os.O_RDONLY, fcntl.LOCK_SH)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _lock_folder(held: ExitStack, home: Home, how: int) -> None:
    try:
        _lock(held, home.path, os.O_RDONLY, how)
    except OSError as error:
        if isinstance(error, BlockingIOError):
            raise


def _lock(held: ExitStack, path: Path, flags: int, how: int) -> None:
    with ExitStack() as opening:
        opened = os.open(path, flags, 0o666)
        opening.callback(os.close, opened)
        fcntl.flock(opened, how | fcntl.LOCK_NB)
        held.push(opening.pop_all())
