"""Runs an activation as a host process, under a shim."""

import errno
import os
import signal
from collections.abc import Sequence
from pathlib import Path

from meshpost.text import quoted
from scheduler.runners import outcomes
from scheduler.runners.installation import inherited, with_meshpost
from scheduler.runners.passing_errors import outlast
from scheduler.runners.process_tree import MARKER, ProcessTree, pid_of
from scheduler.runners.runner import INPUT, STDIN, End, Launch, Outcome, Remember, Running
from scheduler.runners.shims import LEFTOVER_GRACE, NoExit, Shims
from scheduler.shim.files import Exit, Request

HANDLE = "shim"
HEAD_START = 0.6  # Of the grace.


class ProcessRunner:
    def __init__(self, home: Path, shims: Shims) -> None:
        self._home, self._shims = home.absolute(), shims

    async def start(self, launch: Launch, remember: Remember) -> Outcome | None:
        assert launch.spec.command
        environment = with_meshpost(inherited() | launch.spec.env) | {
            "MESHPOST_HOME": str(self._home),
            "MESHPOST_AGENT": launch.agent,
            "MESHPOST_TOKEN": launch.token,
            "MESHPOST_INPUT": str((launch.folder / INPUT).absolute()),
            MARKER: launch.activation,
        }
        request = request_for(launch, launch.spec.command, environment)
        request.cwd = str(launch.spec.cwd or self._home)
        if launch.spec.client and launch.spec.client.name == "acp":  # It is cancelled by a message.
            request.head_start = request.grace * HEAD_START
        if failed := await start_shim(self._shims, launch.folder, request):
            return failed
        await remember(HANDLE)
        return None

    async def attach(self, running: Running, stop: bool = False) -> End:
        # The first release had no shims, and remembered the command itself.
        if running.handle and (leader := pid_of(running.handle)):
            await ProcessTree(self._home, running.activation, [leader]).end(LEFTOVER_GRACE)
        end = await self._shims.wait(running.folder, stop)
        return outcomes.end_of(end, None if isinstance(end, NoExit) else _why_it_failed(end))

    async def stop(self, running: Running) -> End:
        return await self.attach(running, stop=True)


def request_for(launch: Launch, command: Sequence[str], environment: dict[str, str]) -> Request:
    spec = launch.spec
    return Request(
        command=list(command),
        cwd="/",
        env=environment,
        stdin=str((launch.folder / STDIN).absolute()),
        log_limit=launch.log_limit,
        reply_limit=launch.reply_limit if spec.reply == "stdout" else None,
        grace=spec.grace_ms / 1000,
        limit=spec.timeout_ms and spec.timeout_ms / 1000,
    )


async def start_shim(shims: Shims, folder: Path, request: Request) -> Outcome | None:
    async def write() -> None:
        request.write(folder)

    try:
        await outlast("write a shim's request", write)
        await shims.start(folder)
    except OSError as error:
        return Outcome(f"Cannot start its shim: {error.strerror or error}.")
    return None


def _why_it_failed(end: Exit) -> str | None:
    if end.errno:
        return f"Cannot start {quoted(end.program)}: {_why_it_cannot_start(end)}"
    if end.status is None:
        return "The command could not be ended."
    if end.out_of_memory:
        return "The command was ended by the system's out-of-memory killer."
    if end.status < 0:
        return f"The command was ended by signal {-end.status} ({signal.strsignal(-end.status)})."
    return f"The command exited with status {end.status}." if end.status else None


def _why_it_cannot_start(end: Exit) -> str:
    why = os.strerror(end.errno)
    if end.errno in (errno.EINVAL, errno.E2BIG):
        return f"{why}. Check the agent's command and env."
    if end.culprit != end.program:
        return f"its folder {end.culprit!r}: {why}. Check the agent's cwd." if end.culprit else why
    if end.errno == errno.ENOENT and " " in end.program:
        return f"{why}. Put a comma between the program and each argument."
    return (
        f"{why}. Check the agent's command and PATH, and that a script is executable and has a "
        "good #! line."
    )
