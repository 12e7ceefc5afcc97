"""The node's side of its shims: starting one, stopping one, and learning how it ended."""

import errno
import os
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import trio

from meshpost.home import short_path
from scheduler import shim
from scheduler.runners.installation import inherited
from scheduler.runners.passing_errors import outlast
from scheduler.runners.process_tree import ProcessTree
from scheduler.shim import files, processes
from scheduler.shim.files import Exit, Family, Request

LEFTOVER_GRACE = 2  # Seconds between TERM and KILL for what has no shim to end it.

_SERVER = (sys.executable, "-S", "-P", str(Path(shim.__file__).with_name("__main__.py")))


class NoExit(NamedTuple):
    """There is no shim, and no record of an end. Nothing of the command is left."""

    was_started: bool
    was_watched: bool  # Its shim lived under this node, so the machine has not restarted.


class Shims:
    """A shim's folder is named by the id of its job or its activation. This must be closed."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._server: tuple[subprocess.Popen[bytes], socket.socket] | None = None
        self._watched: set[Path] = set()

    async def start(self, folder: Path) -> None:
        """On the request in that folder, which must have no shim. Raises OSError."""
        await outlast("start a shim", partial(self._start, folder))

    async def wait(self, folder: Path, stop: bool = False) -> Exit | NoExit:
        await outlast("reach a shim", partial(self._until_gone, folder, stop))
        end = await outlast("read a shim's exit", partial(self._collect, folder))
        self._watched.discard(folder)
        return end

    def close(self) -> None:
        """The shims go on."""
        if self._server:
            (process, channel), self._server = self._server, None
            channel.close()  # It first forks those that it was asked for.
            with suppress(subprocess.TimeoutExpired):
                process.wait(LEFTOVER_GRACE)

    async def _start(self, folder: Path) -> None:
        with trio.socket.socket(socket.AF_UNIX) as own:
            with ExitStack() as passed:
                listener = passed.enter_context(socket.socket(socket.AF_UNIX))
                (folder / files.SOCKET).unlink(missing_ok=True)
                with short_path(folder / files.SOCKET) as path:
                    listener.bind(path)
                    listener.listen()
                    await own.connect(path)
                passed.callback(os.close, opened := os.open(folder, os.O_RDONLY))
                self._hand_over(opened, listener.fileno())
            self._watched.add(folder)
            with suppress(ConnectionError):
                await own.recv(1)
        if (folder / Request.FILE).exists():
            raise OSError(errno.EAGAIN, "it ended before it had begun. See node.log")

    def _hand_over(self, folder: int, listener: int) -> None:
        if self._server and self._server[0].poll() is not None:
            self.close()
        self._server = self._server or _start_server()
        try:
            socket.send_fds(self._server[1], [b"."], [folder, listener])
        except ConnectionError:
            raise OSError(errno.EAGAIN, "the server of the shims has ended") from None

    async def _until_gone(self, folder: Path, stop: bool) -> None:
        gone = (FileNotFoundError, NotADirectoryError, ConnectionError)
        with trio.socket.socket(socket.AF_UNIX) as own, suppress(*gone):
            with short_path(folder / files.SOCKET) as path:
                await own.connect(path)
            self._watched.add(folder)
            if stop:
                await own.send(files.STOP)
            while await own.recv(1):
                pass

    async def _collect(self, folder: Path) -> Exit | NoExit:
        end, was_watched = Exit(), folder in self._watched
        if (has_exit := end.load(folder)) and end.all_gone:
            return end
        if (folder / Request.FILE).exists():
            return NoExit(False, was_watched)
        if (family := Family()).load(folder) and family.folder != folder.stat().st_ino:
            family = Family()  # This home is a copy.
        known = [pid for pid, was in family.members if was and processes.identity(pid) == was]
        # After a longer time its number may be another session's.
        sessions = [family.session] if was_watched and family.session else []
        await ProcessTree(self._home, folder.name, sessions, known).end(LEFTOVER_GRACE)
        return end if has_exit else NoExit(True, was_watched)


def _start_server() -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs, ExitStack() as undo:
        undo.enter_context(ours).setblocking(False)
        server = subprocess.Popen(
            _SERVER,
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            cwd="/",
            env=inherited(),
            start_new_session=True,
        )
        undo.pop_all()
    return server, ours


def tidy(folder: Path) -> None:
    """Once the end is in the database. The log stays."""
    for name in (files.SOCKET, Request.FILE, Family.FILE, Exit.FILE):
        with suppress(OSError):
            (folder / name).unlink()
