"""Runs an activation as a host process in a session of its own."""

import os
import signal
import site
import subprocess
import sysconfig
from collections.abc import Awaitable, Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import psutil
import trio

from meshpost.text import quoted
from meshpost.units import MIB
from scheduler.runners.installation import inherited
from scheduler.runners.output import FLOOD_PAUSE, Output
from scheduler.runners.passing_errors import outlast
from scheduler.runners.process_tree import MARKER, ProcessTree, handle_of, pid_of
from scheduler.runners.runner import INPUT, STDIN, Launch, Outcome, Remember

LEFTOVER_GRACE = 2  # Seconds between TERM and KILL for what a killed node left.
# Seconds for which a pid that was in use at the launch is still taken to be unrelated.
# After a longer run it may have passed to a child of ours, so every process is checked.
PID_REUSE = 10

_LARGEST_PIPE = MIB


class ProcessRunner:
    def __init__(self, home: Path) -> None:
        self._home = home.absolute()
        self._scripts = _scripts_folder()

    async def run(self, launch: Launch, remember: Remember) -> Outcome:
        started = trio.current_time()
        try:
            unrelated, process = await outlast(
                f"start {launch.agent}", partial(self._spawn, launch)
            )
        except (OSError, ValueError) as error:
            return Outcome(self._why_it_cannot_start(launch, error))
        with closing(Output(launch)) as output, closing(_Pipes(process, output)) as pipes:
            try:
                if handle := await outlast(f"look at {launch.agent}", partial(_handle_of, process)):
                    await remember(handle)
                await pipes.drain_during(process.wait, stop_at_long_reply=True)
            finally:
                recent = trio.current_time() - started < PID_REUSE
                tree = ProcessTree([launch.activation], [process.pid], unrelated if recent else ())
                with trio.CancelScope(shield=True):
                    await pipes.drain_during(partial(tree.end, launch.spec.grace_ms / 1000))
                    # Reap it. One that cannot be killed must not hold the node for ever.
                    with trio.move_on_after(LEFTOVER_GRACE):
                        await process.wait()
        return output.outcome(_why_it_failed(process.returncode))

    async def end_leftovers(self, handles: Mapping[str, str | None]) -> None:
        if handles:
            leaders = [pid_of(handle) for handle in handles.values() if handle]
            await ProcessTree(handles, filter(None, leaders)).end(LEFTOVER_GRACE)

    async def _spawn(self, launch: Launch) -> tuple[list[int], trio.Process]:
        """With the pids that were there before it."""
        assert launch.spec.command
        with (launch.folder / STDIN).open("rb", buffering=0) as stdin:
            return psutil.pids(), await trio.lowlevel.open_process(
                launch.spec.command,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self._cwd(launch),
                env=self._environment(launch),
                start_new_session=True,
            )

    def _cwd(self, launch: Launch) -> str:
        return str(launch.spec.cwd or self._home)

    def _environment(self, launch: Launch) -> dict[str, str]:
        environment = inherited() | launch.spec.env
        return environment | {
            # Last, because the folder holds this installation's python3 too.
            "PATH": (environment.get("PATH") or os.defpath) + os.pathsep + self._scripts,
            "MESHPOST_HOME": str(self._home),
            "MESHPOST_AGENT": launch.agent,
            "MESHPOST_TOKEN": launch.token,
            "MESHPOST_INPUT": str((launch.folder / INPUT).absolute()),
            MARKER: launch.activation,
        }

    def _why_it_cannot_start(self, launch: Launch, error: OSError | ValueError) -> str:
        assert launch.spec.command
        program = launch.spec.command[0]
        if isinstance(error, ValueError):
            why = f"{error}. Check the agent's command and env."
        elif error.filename == self._cwd(launch):
            why = f"its folder {error.filename!r}: {error.strerror}. Check the agent's cwd."
        elif error.filename == program and isinstance(error, FileNotFoundError) and " " in program:
            why = f"{error.strerror}. Put a comma between the program and each argument."
        elif error.filename == program:
            why = (
                f"{error.strerror}. Check the agent's command and PATH, and that a script is "
                "executable and has a good #! line."
            )
        else:
            why = f"{error}."
        return f"Cannot start {quoted(program)}: {why}"


class _Pipes:
    """Carries a process's stdout and stderr to an `Output`."""

    def __init__(self, process: trio.Process, output: Output) -> None:
        assert isinstance(process.stdout, trio.lowlevel.FdStream)
        assert isinstance(process.stderr, trio.lowlevel.FdStream)
        self._output = output
        self._sinks = {process.stdout: output.add_stdout, process.stderr: output.add_stderr}

    async def drain_during(
        self, wait: Callable[[], Awaitable[object]], stop_at_long_reply: bool = False
    ) -> None:
        async def drain(pipe: trio.lowlevel.FdStream) -> None:
            while data := await pipe.receive_some():
                self._sinks[pipe](data)
                if stop_at_long_reply and self._output.reply_is_too_long:
                    nursery.cancel_scope.cancel()
                if self._output.log_is_full:
                    await trio.sleep(FLOOD_PAUSE)

        async with trio.open_nursery() as nursery:
            for pipe in self._sinks:
                nursery.start_soon(drain, pipe)
            await wait()
            nursery.cancel_scope.cancel()

    def close(self) -> None:
        """Take what the pipes hold now. Their end may never come: any child can keep them open."""
        for pipe, sink in self._sinks.items():
            with closing(pipe), suppress(BlockingIOError):
                sink(os.read(pipe.fileno(), _LARGEST_PIPE))


async def _handle_of(process: trio.Process) -> str | None:
    return handle_of(process.pid)


def _why_it_failed(status: int | None) -> str | None:
    if status is None:
        return "The command could not be ended."
    if status < 0:
        return f"The command was ended by signal {-status} ({signal.strsignal(-status)})."
    return f"The command exited with status {status}." if status else None


def _scripts_folder() -> str:
    """Where the installer put the `meshpost` command."""
    for_user = Path(__file__).is_relative_to(site.getusersitepackages())
    scheme = sysconfig.get_preferred_scheme("user" if for_user else "prefix")
    return sysconfig.get_path("scripts", scheme)
