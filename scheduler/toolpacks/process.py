"""A toolpack's process, from the node's side: starting it, asking it, and ending it."""

import logging
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio
from pydantic import ValidationError

from meshpost.errors import BadInput, MeshpostError
from meshpost.protocol.codec import FrameReader
from meshpost.units import show_duration
from scheduler.runners.installation import inherited
from scheduler.toolpacks.wire import Answer, Request, packed

LINES_A_MINUTE = 200  # Of what a pack prints, in the node's log.
LINE_BYTES = 1_000
FLOOD_PAUSE = 0.005  # Seconds between reads past that, so that a flood cannot keep the node busy.
REAP_WAIT = 2  # Seconds. One that cannot be killed must not hold the node for ever.

# No bytecode is saved, so an edit within the same second as the last is still seen.
_WORKER = (sys.executable, "-P", "-B", "-u", "-m", "scheduler.toolpacks.worker")
log = logging.getLogger(__name__)


class WorkerFailed(MeshpostError):
    """The process is of no more use. The text ends a sentence that starts with its name."""


class PackFile(NamedTuple):
    project: str
    path: Path
    home: Path

    @property
    def name(self) -> str:
        return self.path.stem.lower()

    @property
    def label(self) -> str:
        return f"toolpack {self.project}/{self.name}"


class Printout:
    """Puts a pack's output in the log, up to a rate that cannot push the node's own lines out."""

    def __init__(self, label: str) -> None:
        self._label, self._rest, self._room, self._renewal = label, b"", 0, float("-inf")

    def add(self, data: bytes, now: float) -> bool:
        """False while output is being dropped."""
        if now >= self._renewal:
            self._room, self._renewal = LINES_A_MINUTE, now + 60
        if self._room:
            *lines, rest = (self._rest + data).split(b"\n", self._room)
            for line in lines:
                log.info("%s printed: %s", self._label, line[:LINE_BYTES].decode(errors="replace"))
            self._room -= len(lines)
            self._rest = rest[:LINE_BYTES] if self._room else b""
            if self._room:
                return len(rest) <= LINE_BYTES
            log.warning("%s prints too much: the rest of this minute's is dropped", self._label)
        return False


class Process:
    """It must be ended, even if it did not start."""

    def __init__(self, file: PackFile, printout: Printout, on_exit: Callable[[], None]) -> None:
        self._file, self._printout, self._on_exit = file, printout, on_exit
        self._process: trio.Process | None = None
        self._reader = FrameReader()
        self._killed = False

    async def start(self, tasks: trio.Nursery) -> None:
        project, path, home = self._file
        folder = home / "toolpacks" / project / self._file.name
        try:
            ours, theirs = socket.socketpair()
            with ours, theirs:
                self._process = await trio.lowlevel.open_process(
                    [*_WORKER, str(theirs.fileno()), path, project, folder],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    env=inherited() | {"MESHPOST_HOME": str(home)},
                    start_new_session=True,
                )
                self._socket = trio.SocketStream(trio.socket.socket(fileno=ours.detach()))
        except (OSError, ValueError) as error:
            raise WorkerFailed(f"could not start: {error}.") from None
        tasks.start_soon(self._drain, self._process)
        tasks.start_soon(self._watch, self._process)

    async def ask(self, request: Request | None, seconds: float) -> Answer:
        assert self._process
        with trio.move_on_after(seconds):
            try:
                if request:
                    await self._socket.send_all(packed(request))
                while (fields := self._reader.pop()) is None:
                    if not (data := await self._socket.receive_some()):
                        raise trio.BrokenResourceError
                    self._reader.feed(data)
                return Answer.model_validate_json(fields.need("json", str))
            except (BadInput, ValidationError):
                raise WorkerFailed("gave an answer that the node cannot read.") from None
            except trio.BrokenResourceError:
                await self._process.wait()
                self.check()
        raise WorkerFailed(f"timed out after {show_duration(seconds)}.")

    def check(self) -> None:
        if self._process and (status := self._process.returncode) is not None:
            how = f"exited with status {status}" if status >= 0 else f"died of signal {-status}"
            raise WorkerFailed(f"{how}.")

    async def end(self) -> None:
        if process := self._process:
            self._kill(process)
            with trio.move_on_after(REAP_WAIT, shield=True):
                for stream in (self._socket, process.stdin, process.stdout):
                    assert stream
                    await stream.aclose()
                await process.wait()

    def _kill(self, process: trio.Process) -> None:
        # Once only: after that the group's number may pass to another.
        if not self._killed:
            self._killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)

    async def _watch(self, process: trio.Process) -> None:
        await process.wait()
        self._kill(process)  # A child that it forked would keep the socket open.
        self._on_exit()

    async def _drain(self, process: trio.Process) -> None:
        assert process.stdout
        with suppress(trio.ClosedResourceError):
            while data := await process.stdout.receive_some():
                if not self._printout.add(bytes(data), trio.current_time()):
                    await trio.sleep(FLOOD_PAUSE)
