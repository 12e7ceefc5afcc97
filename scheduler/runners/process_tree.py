"""Searching for the processes of an activation or a job that has no shim to end them."""

import os
import signal
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import trio

from scheduler.runners.passing_errors import outlast

MARKER, JOB_MARKER = "MESHPOST_ACTIVATION", "MESHPOST_JOB"
# Seconds to wait after KILL. What outlives that is stuck in the kernel, or is another user's.
KILL_WAIT = 5

_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.05
_MOST_LISTINGS = 8
_EXEC_WAIT = 0.1


def handle_of(pid: int) -> str | None:
    """Names this process and no later one with its pid; None once it is gone."""
    try:
        return f"{pid} {psutil.Process(pid).create_time():.2f}"
    except psutil.Error:
        return None


def pid_of(handle: str) -> int | None:
    """The pid of the process that `handle` names, if that very process still exists."""
    pid = handle.partition(" ")[0]
    return int(pid) if pid.isdecimal() and handle_of(int(pid)) == handle else None


class ProcessTree:
    """The processes in some sessions, the `known`, and any whose environment has this id.

    That must name `home` too: a copy of a home has the ids of the work that the original runs.
    """

    def __init__(
        self, home: Path, marker: str, sessions: Iterable[int], known: Iterable[int] = ()
    ) -> None:
        self._marks = (os.path.realpath(home), marker)
        self._sessions, self._known = set(sessions), set(known)
        # A node that one of its own agents started carries that agent's marker.
        self._unrelated = {os.getpid()}

    async def end(self, grace: float) -> None:
        """TERM, up to `grace` seconds, then KILL. It cannot be cancelled."""
        with trio.CancelScope(shield=True):
            await outlast("end what has no shim", partial(self._end, grace))

    async def _end(self, grace: float) -> None:
        if not await self._signal_until_gone(signal.SIGTERM, grace):
            await self._signal_until_gone(signal.SIGKILL, KILL_WAIT)

    async def _signal_until_gone(self, number: signal.Signals, seconds: float) -> bool:
        deadline, pause = trio.current_time() + seconds, _FIRST_PAUSE
        told: set[int] = set()
        while targets := await trio.to_thread.run_sync(self._targets):
            # A second TERM would cut short the clean-up that the first one began.
            for target in targets - told if number == signal.SIGTERM else targets:
                with suppress(ProcessLookupError, PermissionError):
                    os.kill(target, number)
            told |= targets
            if trio.current_time() >= deadline:
                return False
            await trio.sleep_until(min(trio.current_time() + pause, deadline))
            pause = min(pause * 2, _LONGEST_PAUSE)
        return True

    def _targets(self) -> set[int]:
        """The living, as `kill` takes them: a pid, or a process group as a negative number."""
        seen: set[int] = set()
        # A process may fork and exit between the listing and the look at it, so list again.
        for _ in range(_MOST_LISTINGS):
            pids = set(psutil.pids()) - self._unrelated - seen
            if not pids:
                break
            if targets := self._targets_among(pids):
                return targets
            seen |= pids
        return set()

    def _targets_among(self, pids: set[int]) -> set[int]:
        living: list[tuple[int, int, int, bool]] = []
        for pid in pids:
            with suppress(psutil.Error, OSError):
                # Session 0 holds the kernel's threads, and what entered a container from outside.
                if (session := os.getsid(pid)) == 0:
                    continue
                process = psutil.Process(pid)
                if process.status() == psutil.STATUS_ZOMBIE:
                    continue
                ours = session in self._sessions or pid in self._known
                ours = ours or _marks(process) == self._marks
                living.append((pid, os.getpgid(pid), session, ours))
                if ours and session == pid:
                    self._sessions.add(session)
        targets, own_group = set(), os.getpgrp()
        for pid, group, session, ours in living:
            if session in self._sessions:
                # A signal to the group also reaches a child that is being forked just now.
                targets.add(pid if group == own_group else -group)
            elif ours:
                targets.add(pid)
            else:
                self._unrelated.add(pid)
        return targets


def _marks(process: psutil.Process) -> tuple[str, str] | None:
    environment = process.environ()
    if not environment:
        # In the middle of an exec, a process shows neither an environment nor a command line.
        deadline = time.monotonic() + _EXEC_WAIT
        while not process.cmdline() and time.monotonic() < deadline:
            time.sleep(_FIRST_PAUSE)
        environment = process.environ()
    marker = environment.get(MARKER) or environment.get(JOB_MARKER)
    return (os.path.realpath(environment.get("MESHPOST_HOME", "/")), marker) if marker else None
