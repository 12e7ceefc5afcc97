"""Recognising a coding agent's client among this machine's processes."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import psutil

CLAUDE, CODEX, GEMINI = "claude", "codex", "gemini"
MAX_ANCESTORS = 100
# What each client sets for the programs that it starts.
_SESSION_VARIABLES = (
    "CLAUDE_CODE_SESSION_ID",
    "CODEX_SESSION_ID",
    "CODEX_THREAD_ID",
    "GEMINI_SESSION_ID",
)
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh", "fish", "ash")
_INTERPRETER = re.compile(r"node|bun|python")
# The ends of the paths under which the makers' installers put them.
_PROGRAM = re.compile(
    r"(?:^|/)(claude|codex|gemini)"
    r"(?:\.\w+|-(?:x86_64|aarch64)[^/]*|/versions/[^/]+|-code/cli\.js|-cli/dist/index\.js)?$"
)
_GONE = (psutil.Error, ValueError, OverflowError)


class ProcessId(NamedTuple):
    """A pid alone may be given out again."""

    pid: int
    started: float

    @classmethod
    def of(cls, process: psutil.Process) -> "ProcessId":
        return cls(process.pid, process.create_time())

    def matches(self, other: "ProcessId") -> bool:
        return self.pid == other.pid and abs(self.started - other.started) < 2  # Boot time drifts.

    def status(self) -> str | None:
        """None once it has ended."""
        try:
            process = psutil.Process(self.pid)
            status, is_same = process.status(), self.matches(ProcessId.of(process))
        except _GONE:
            return None
        return status if is_same and status != psutil.STATUS_ZOMBIE else None


def lineage(pid: int) -> Iterator[psutil.Process]:
    """That process, and then each above it, as far as they can be seen."""
    with suppress(*_GONE):
        for _ in range(MAX_ANCESTORS):
            yield (process := psutil.Process(pid))
            if not (pid := process.ppid()):
                return


def above_shells(pid: int, skip: int = 0) -> psutil.Process | None:
    """The first of its lineage that is no shell, after the first `skip`."""
    with suppress(*_GONE):
        return next((p for p in islice(lineage(pid), skip, None) if p.name() not in _SHELLS), None)
    return None


def client_in(process: psutil.Process) -> str | None:
    """Which client this process is, if any."""
    with suppress(*_GONE):
        first, *rest = process.cmdline()
        if Path(first).name.endswith("-sandbox"):  # Codex's program, as the jailer of one command.
            return None
        paths = [first, process.exe()]
        if _INTERPRETER.match(Path(first).name):
            paths += [word for word in rest if not word.startswith("-")][:1]
        return next((found[1] for path in paths if (found := _PROGRAM.search(path))), None)
    return None


def codex_terminals(folder: str) -> list[ProcessId]:
    """The interactive Codex programs in a folder, the newest first."""
    found = []
    for process in psutil.process_iter():
        with suppress(*_GONE):
            is_codex = process.name().startswith(CODEX) and is_terminal(process, 0)
            if is_codex and process.cwd() == folder:
                found.append(ProcessId.of(process))
    return sorted(found, key=lambda each: -each.started)


def is_terminal(process: psutil.Process, descriptor: int) -> bool:
    name = open_file(process, descriptor) or process.terminal() or ""
    return name.startswith(("/dev/pts/", "/dev/tty"))


def inherited_sessions(pid: int) -> set[str]:
    """The sessions that its environment names. That outlasts the shell which started it."""
    with suppress(*_GONE, OSError):
        environment = psutil.Process(pid).environ()
        return {name for each in _SESSION_VARIABLES if (name := environment.get(each))}
    return set()


def open_file(process: psutil.Process, descriptor: int) -> str | None:
    """None too on a system that does not show it."""
    with suppress(OSError):
        return str(Path(f"/proc/{process.pid}/fd/{descriptor}").readlink())
    return None
