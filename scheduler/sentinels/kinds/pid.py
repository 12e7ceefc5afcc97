"""`watch pid PID`: the end of one process, and of no other that gets its number."""

import os
import re
import resource
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import psutil
import trio
from pydantic import Field

from meshpost.client.watching import own_pid_namespace
from meshpost.errors import BadInput
from scheduler.config.section import Section
from scheduler.sentinels.probe import RARELY, Evidence, Probe, Trigger

SHARE = 4  # At most one in so many of the node's descriptors is a pidfd. More pids are polled.
KERNEL_THREAD = 0x00200000  # PF_KTHREAD, among a process's flags.

_OTHER_WAY = "Have the job write a file when it ends, and watch that."
_pidfds: set[int] = set()


class Params(Section):
    pid: int = Field(gt=0, lt=2**31)
    namespace: int | None = None  # The inode of the caller's pid namespace, where `pid` counts.


class ProcessInfo(NamedTuple):
    start: str  # With the pid, names one process for ever.
    name: str
    is_zombie: bool


class Pid(Probe[Params]):
    params_type = Params
    every = RARELY

    def words(self) -> list[str]:
        return [str(self.params.pid)]

    def describe(self) -> str:
        return f"{self._title()} to end"

    async def arm(self, every: float) -> list[str]:
        typed, namespace = self.params.pid, self.params.namespace
        if namespace is not None and namespace != own_pid_namespace():
            self.memory["pid"] = await trio.to_thread.run_sync(_pid_outside, typed, namespace)
        if (process := process_info(self._pid)) is None:
            raise BadInput(
                f"No process here has the pid {self.params.pid}. It may have ended already; "
                "check with `ps`."
            )
        if _is_kernel_thread(self._pid):
            raise BadInput(
                f"On this machine {typed} is the kernel's {process.name}, and no program. A number "
                f"from a sandbox or a container means nothing outside it. {_OTHER_WAY}"
            )
        self.memory.update(start=process.start, name=process.name)
        if self._pid == 1:
            return [f"Here 1 is {process.name}, which outlasts the node. Is it a container's pid?"]
        return []

    async def listen(self, trigger: Trigger) -> None:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // SHARE
        if sys.platform == "linux" and len(_pidfds) < most:
            with suppress(OSError, AttributeError):  # Not every kernel and Python has pidfds.
                _pidfds.add(pidfd := os.pidfd_open(self._pid))
                try:
                    trigger()  # The number may have passed to another process before the open.
                    await trio.lowlevel.wait_readable(pidfd)
                finally:
                    _pidfds.remove(pidfd)
                    os.close(pidfd)
        assert self.context.poller
        while True:
            trigger()
            await self.context.poller.until(self._may_have_ended)

    async def look(self) -> Evidence | None:
        if self._is_running():
            self.seen = "It is still running."
            return None
        facts = {"pid": self.params.pid, "name": self.memory["name"]}
        return Evidence(f"The {self._title()} has ended.", facts)

    def _is_running(self) -> bool:
        process = process_info(self._pid)
        return bool(process and process.start == self.memory["start"] and not process.is_zombie)

    def _may_have_ended(self) -> bool:
        try:
            return not self._is_running()
        except BadInput:  # Its look says why.
            return True

    @property
    def _pid(self) -> int:
        """As the node counts."""
        return int(self.memory.get("pid", self.params.pid))

    def _title(self) -> str:
        name = self.memory.get("name")
        return f"process {self.params.pid}" + (f" ({name})" if name else "")


def _pid_outside(pid: int, namespace: int) -> int:
    """A process has a number in its own namespace, and one in each that contains that."""
    is_visible = False
    for outside in psutil.pids() if sys.platform == "linux" else ():
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            if Path(f"/proc/{outside}/ns/pid").stat().st_ino == namespace:
                status, is_visible = Path(f"/proc/{outside}/status").read_bytes(), True
                if re.search(rb"(?m)^NSpid:.*\s%d$" % pid, status):
                    return outside
    if is_visible:
        raise BadInput(
            f"No process has the pid {pid} in your sandbox, which has pids of its own. It may have "
            f"ended, or be from another command's sandbox or from outside. {_OTHER_WAY}"
        )
    raise BadInput(
        f"You and the node have different pids, as a sandbox or a container does, and the node "
        f"cannot see your process {pid}. {_OTHER_WAY}"
    )


def _is_kernel_thread(pid: int) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError):
        line = Path(f"/proc/{pid}/stat").read_text(errors="replace")
        return bool(int(line.rpartition(")")[2].split()[6]) & KERNEL_THREAD)
    return False


@cache
def _boot() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def process_info(pid: int) -> ProcessInfo | None:
    if sys.platform == "linux":
        # Not psutil's start time, which moves here whenever the clock is set: a false alarm.
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:  # noqa: PTH123
                line = file.read(4096).decode(errors="replace")
        except (FileNotFoundError, ProcessLookupError):
            return None
        name, _, rest = line.partition("(")[2].rpartition(")")
        fields = rest.split()
        state, threads, ticks = fields[0], fields[17], fields[19]
        # A process whose first thread has ended shows as a zombie while the others work on.
        return ProcessInfo(f"{_boot()} {ticks}", name, state in "ZX" and int(threads) <= 1)
    try:
        process = psutil.Process(pid)
        is_zombie = process.status() == psutil.STATUS_ZOMBIE
        return ProcessInfo(f"{process.create_time():.2f}", process.name(), is_zombie)
    except psutil.ZombieProcess:
        return ProcessInfo("", "", True)
    except psutil.NoSuchProcess:
        return None
    except psutil.AccessDenied:
        raise BadInput(f"This user may not see the process {pid}. Watch a file instead.") from None


KIND = Pid
