"""A shim's own processes: who they are, what memory they take, and whether any is left.

On Linux the shim is a subreaper, so whatever its command starts stays among its descendants.
Elsewhere it knows only the command's process group, and the node searches for the rest.
"""

import os
import signal
import sys
import time
from contextlib import suppress

from scheduler.shim.files import Family

MOST_NAMED, LONGEST_NAME = 20, 200

_OWN_TOOLS = ("/meshpost mcp", " -m node mcp")  # A client may leave these, and no agent meant to.
_PR_SET_PDEATHSIG, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 1, 15, 36
_KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)  # The second is how a shell reports it.
_RUSAGE_UNIT = 1 if sys.platform == "darwin" else 1024

try:
    import ctypes

    _prctl = ctypes.CDLL(None).prctl
except (ImportError, AttributeError):
    _prctl = None  # type: ignore[assignment]


class Tree:
    def __init__(self) -> None:
        self.status: int | None = None  # The command's.
        self.exited: float | None = None
        self.peak_memory = 0
        self._command = 0
        self._family = Family(folder=os.stat(".").st_ino)
        self._oom_kills = [_oom_kills()] * 2  # At the last two looks.
        self._is_subreaper = bool(_prctl) and _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
        if self._is_subreaper:
            _prctl(_PR_SET_NAME, b"meshpost-shim", 0, 0, 0)

    def adopt(self, command: int) -> None:
        self._command = self._family.session = command
        self._remember([command])

    def reap(self) -> bool:
        """Whether any process is left."""
        try:
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                self.peak_memory = max(self.peak_memory, usage.ru_maxrss * _RUSAGE_UNIT)
                if pid == self._command and self.status is None:
                    self.status, self.exited = os.waitstatus_to_exitcode(status), time.monotonic()
        except ChildProcessError:
            return not self._is_subreaper and _signal(-self._command, 0)
        return True

    def is_surely_gone(self) -> bool:
        return self._is_subreaper and not self.reap()

    def look(self) -> None:
        """The system keeps the peak of each process, but not of several together."""
        members = _descendants(os.getpid())
        if len(members) > 1:
            self.peak_memory = max(self.peak_memory, sum(map(_share_of_memory, members)))
        self._oom_kills = [self._oom_kills[1], _oom_kills()]
        self._remember(members)

    def was_out_of_memory(self) -> bool:
        return self.status in _KILLED and _oom_kills() > self._oom_kills[0]

    def signal(self, number: int) -> None:
        """Once each. A signal to the group also reaches a child that is being forked just now."""
        for pid in _descendants(os.getpid()):
            with suppress(OSError):
                if os.getpgid(pid) != self._command:
                    os.kill(pid, number)
        _signal(-self._command, number)

    def signal_command(self, number: int) -> None:
        _signal(self._command, number)

    def name_leftovers(self) -> tuple[str, ...]:
        """Those that have lost their parent, and so were meant to go on by themselves."""
        orphans = [pid for pid in _children(os.getpid()) if pid != self._command]
        found = [(pid, _read(pid, "cmdline").replace("\0", " ").strip()) for pid in orphans]
        found = [(pid, words) for pid, words in found if words and not words.endswith(_OWN_TOOLS)]
        names = [f"{words[:LONGEST_NAME]} (pid {pid})" for pid, words in found]
        more = len(names) - MOST_NAMED
        return (*names[:MOST_NAMED], *([f"{more} more"] if more > 0 else []))

    def _remember(self, pids: list[int]) -> None:
        members = tuple((pid, identity(pid)) for pid in pids)
        if members != self._family.members:
            self._family.members = members
            with suppress(OSError):
                self._family.write(".")


def die_with_parent() -> None:
    if bool(_prctl):
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def identity(pid: int) -> str:
    """Not shared with a later process that has the same pid. Empty if that cannot be told."""
    fields = _read(pid, "stat").rpartition(")")[2].split()
    return f"{_read('sys', 'kernel/random/boot_id').strip()} {fields[19]}" if fields else ""


def _descendants(root: int) -> list[int]:
    found = _children(root)
    for pid in found:
        found += _children(pid)
    return found


def _children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [int(child) for each in threads for child in _read(pid, f"task/{each}/children").split()]


def _share_of_memory(pid: int) -> int:
    """A page that several processes share counts once among them."""
    return _number_after("\nPss:", _read(pid, "smaps_rollup")) * 1024


def _oom_kills() -> int:
    return _number_after("\noom_kill ", _read(".", "vmstat"))


def _number_after(label: str, text: str) -> int:
    return int((text.partition(label)[2] or "0").split(maxsplit=1)[0])


def _read(folder: int | str, name: str) -> str:
    try:
        with open(f"/proc/{folder}/{name}", "rb") as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _signal(target: int, number: int) -> bool:
    try:
        os.kill(target, number)
    except OSError:
        return False
    return True
