"""Running a short command: for a limited time, with limited output, leaving nothing behind."""

import errno
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

import trio

from scheduler.runners.passing_errors import raise_shortage_in

TIMEOUT = 15  # Seconds.
MAX_OUTPUT = 32 * 1024 * 1024
_DRAIN = 1  # Seconds. Only a process that has left the group can hold a pipe open for longer.


class CommandResult(NamedTuple):
    status: int | None  # None if its time ran out.
    output: str
    errors: str

    @property
    def complaint(self) -> str:
        if self.status is None:
            return "no answer in time"
        first = self.errors.strip().partition("\n")[0].removeprefix("fatal: ")
        return first[:300].rstrip(".") or f"exit status {self.status}"

    def raise_if_passing(self) -> None:
        """An OSError, if it failed for a reason that says nothing of what it was asked."""
        if self.status is None:
            raise OSError(errno.ETIMEDOUT, self.complaint)
        if self.status == -signal.SIGKILL:  # As when memory runs out.
            raise OSError(errno.EINTR, "its command was killed")
        if self.status:
            raise_shortage_in(self.errors)


async def run(
    words: Sequence[str],
    env: Mapping[str, str],
    cwd: str = "/",
    seconds: float = TIMEOUT,
    keep: int = MAX_OUTPUT,
    stdin: IO[bytes] | int = subprocess.DEVNULL,
) -> CommandResult:
    """Keeps the last `keep` bytes of each stream. Raises OSError if it cannot be started."""
    output, errors = bytearray(), bytearray()

    async def collect(pipe: trio.abc.ReceiveStream, kept: bytearray) -> None:
        async with pipe:
            async for chunk in pipe:
                kept += chunk
                del kept[:-keep]

    process = await trio.lowlevel.open_process(
        list(words),
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd,
        env=dict(env),
        start_new_session=True,
    )
    assert process.stdout and process.stderr
    async with trio.open_nursery() as readers:
        readers.start_soon(collect, process.stdout, output)
        readers.start_soon(collect, process.stderr, errors)
        status = await _wait_then_kill(process, seconds)
        readers.cancel_scope.deadline = trio.current_time() + _DRAIN
    return CommandResult(status, output.decode(errors="replace"), errors.decode(errors="replace"))


async def _wait_then_kill(process: trio.Process, seconds: float) -> int | None:
    try:
        with trio.move_on_after(seconds):
            return await process.wait()
        return None
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with trio.move_on_after(_DRAIN, shield=True):
            await process.wait()
