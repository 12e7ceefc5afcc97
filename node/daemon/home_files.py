"""The home's files under a running node. What is deleted or replaced is made again, or saved."""

import logging
import os
import sqlite3
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import trio

from meshpost.errors import MeshpostError
from meshpost.home import Home, sync
from meshpost.units import MINUTE
from node.daemon import listening
from node.daemon.lock import lock_file
from node.upkeep.stuck.rules import Wait

LOOK_EVERY = 1  # Seconds.
RESCUE_EVERY = 30  # Seconds between tries at a copy of the database, which stalls the node.
REMEMBERED = 10 * MINUTE  # For how long `doctor` is told of a repair.

Handler = Callable[[trio.SocketStream], Awaitable[None]]

log = logging.getLogger(__name__)


class HomeFiles:
    """It knows each file by its inode, and opens none: that would drop SQLite's locks."""

    def __init__(self, home: Home, db: sqlite3.Connection, held: ExitStack) -> None:
        """`held` is closed when the node has stopped."""
        self._home, self._db, self._held = home, db, held
        self._real = Path(os.path.realpath(home.database))  # SQLite keeps its others beside this.
        self._db_files = [Path(f"{self._real}{end}") for end in ("", "-wal", "-shm")]
        self._inodes = {path: _inode(path) for path in (home.path, home.lock, *self._db_files)}
        self._listeners: dict[Path, trio.SocketListener] = {}
        self._repaired: dict[Path, float] = {}
        self._faults: dict[Path, str] = {}
        self._next_rescue = 0.0
        held.callback(self._remove_sockets)

    async def listen(self) -> None:
        """Callers can connect from now on, and are answered once `serve` runs."""
        for path in (self._home.socket, self._home.guest_socket):
            await self._listen(path)

    async def serve(self, own: Handler, guest: Handler) -> None:
        """Raises once the node must stop."""
        handlers = {self._home.socket: own, self._home.guest_socket: guest}
        async with trio.open_nursery() as tasks:
            for path, handle in handlers.items():
                tasks.start_soon(listening.serve, self._listeners[path], handle)
            while True:
                await trio.sleep(LOOK_EVERY)
                if trio.current_time() >= self._next_rescue:
                    try:
                        self.check_database()
                    except (OSError, sqlite3.Error) as error:
                        self._next_rescue = trio.current_time() + RESCUE_EVERY
                        self._note_fault(self._real, error)
                for path in filter(self._is_lost, (self._home.lock, *handlers)):
                    if await self._make_again(path) and path in handlers:
                        tasks.start_soon(listening.serve, self._listeners[path], handlers[path])

    def check_database(self) -> None:
        """A commit to a file with no name is lost with the process. So save it all, and raise."""
        home, real = self._home, self._real
        if self._is_lost(home.path):
            raise MeshpostError(
                f"{home.path} was moved or removed while the node ran. If it was moved, start the "
                "node there with --home."
            )
        if not (lost := next(filter(self._is_lost, self._db_files), None)):
            return
        copy = real.with_name(f"{real.name}.rescued-{int(time.time())}")
        _copy(self._db, copy)
        self._db.execute("PRAGMA query_only=ON")  # Nothing is acked that the copy lacks.
        is_replaced = self._is_lost(real) and real.exists()
        for path in self._db_files[1:]:  # SQLite would apply this log to whatever has the name.
            if not (is_replaced and self._is_lost(path)):
                path.unlink(missing_ok=True)
        if not is_replaced:
            copy.replace(real)
        sync(real.parent)
        if is_replaced:
            raise MeshpostError(
                f"{real} was replaced while the node ran, and its own mail is now in {copy.name}. "
                f"To keep that, move it over {real.name}; then run `meshpost up -d`."
            )
        raise MeshpostError(
            f"{lost} was removed while the node ran. The database was put back, with all its "
            "mail. Run `meshpost up -d`."
        )

    def repairs(self) -> list[str]:
        """The files that were lately made again."""
        since = trio.current_time() - REMEMBERED
        return [str(path) for path, at in self._repaired.items() if at > since]

    def waits(self, now: float) -> Iterator[Wait]:
        for path, reason in self._faults.items():
            what = f"{path} is no longer the node's, and cannot be made again"
            fix = "Clear that path, and see that the home has room. Do not kill the node till then."
            yield Wait("file", str(path), None, what, reason, fix, limit=0)

    async def _make_again(self, path: Path) -> bool:
        try:
            if path == self._home.lock:
                lock_file(self._held, self._home)
                self._inodes[path] = _inode(path)
            else:
                await self._listen(path)
        except OSError as error:
            self._note_fault(path, error)
            return False
        log.warning("%s was removed or replaced, and has been made again", path)
        self._faults.pop(path, None)
        self._repaired[path] = trio.current_time()
        return True

    async def _listen(self, path: Path) -> None:
        if is_guests := path == self._home.guest_socket:
            path.parent.mkdir(exist_ok=True)
            path.parent.chmod(0o755)
        old = self._listeners.get(path)
        self._listeners[path] = await listening.listen_unix(path, 0o666 if is_guests else 0o600)
        self._inodes[path] = _inode(path)
        if old:
            await old.aclose()

    def _note_fault(self, path: Path, error: Exception) -> None:
        if self._faults.get(path) != str(error):
            log.error("%s was removed or replaced, and cannot be made again: %s", path, error)
        self._faults[path] = str(error)

    def _is_lost(self, path: Path) -> bool:
        with suppress(OSError):  # A disk that does not answer now has lost nothing.
            return _inode(path) != self._inodes[path]
        return False

    def _remove_sockets(self) -> None:
        if not self._is_lost(self._home.path):  # Another node may have a new home at that path.
            for path in (self._home.socket, self._home.guest_socket):
                with suppress(OSError):
                    path.unlink()


def _inode(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return found.st_dev, found.st_ino


def _copy(db: sqlite3.Connection, path: Path) -> None:
    path.touch(0o600, exist_ok=False)
    try:
        with closing(sqlite3.connect(path)) as copy:
            db.backup(copy)
        sync(path)
    except (OSError, sqlite3.Error):
        path.unlink()
        raise
