"""`watch pid PID`: the end of one process, and of no other that gets its number."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
import trio
from pydantic import Field

from meshpost.errors import BadInput
from meshpost.units import MINUTE
from scheduler.config.section import Section
from scheduler.sentinels.probe import Evidence, Probe, Trigger

POLL = 0.25  # Seconds between looks, where the kernel will not tell.
MAX_PIDFDS = 256  # More are polled: links and runners need descriptors too.

_pidfds: set[int] = set()


class Params(Section):
    pid: int = Field(gt=0, lt=2**31)


class ProcessInfo(NamedTuple):
    start: str  # With the pid, names one process for ever.
    name: str
    is_zombie: bool


class Pid(Probe[Params]):
    params_type = Params
    every = MINUTE

    def words(self) -> list[str]:
        return [str(self.params.pid)]

    def describe(self) -> str:
        return f"{self._title()} to end"

    async def arm(self, every: float) -> list[str]:
        if (process := process_info(self.params.pid)) is None:
            raise BadInput(
                f"No process here has the pid {self.params.pid}. It may have ended already; "
                "check with `ps`."
            )
        self.memory.update(start=process.start, name=process.name)
        return []

    async def listen(self, trigger: Trigger) -> None:
        if sys.platform == "linux" and len(_pidfds) < MAX_PIDFDS:
            with suppress(OSError, AttributeError):  # Not every kernel and Python has pidfds.
                _pidfds.add(pidfd := os.pidfd_open(self.params.pid))
                try:
                    trigger()  # The number may have passed to another process before the open.
                    await trio.lowlevel.wait_readable(pidfd)
                finally:
                    _pidfds.remove(pidfd)
                    os.close(pidfd)
        while True:
            trigger()
            await trio.sleep(POLL)

    async def look(self) -> Evidence | None:
        process = process_info(self.params.pid)
        if process and process.start == self.memory["start"] and not process.is_zombie:
            self.seen = "It is still running."
            return None
        facts = {"pid": self.params.pid, "name": self.memory["name"]}
        return Evidence(f"The {self._title()} has ended.", facts)

    def _title(self) -> str:
        name = self.memory.get("name")
        return f"process {self.params.pid}" + (f" ({name})" if name else "")


def process_info(pid: int) -> ProcessInfo | None:
    if sys.platform == "linux":
        # Not psutil's start time, which moves here whenever the clock is set: a false alarm.
        try:
            line = Path(f"/proc/{pid}/stat").read_text(errors="replace")
        except (FileNotFoundError, ProcessLookupError):
            return None
        name, _, rest = line.partition("(")[2].rpartition(")")
        state, threads, ticks = (rest.split()[index] for index in (0, 17, 19))
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        # A process whose first thread has ended shows as a zombie while the others work on.
        return ProcessInfo(f"{boot} {ticks}", name, state in "ZX" and int(threads) <= 1)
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
