"""The two ways in which the node itself wakes an idle client: `codex queue`, and tmux."""

import json
from pathlib import Path
from typing import NamedTuple

import psutil
import trio

from scheduler.attached import WAKE_ENV, processes
from scheduler.attached.processes import ProcessId
from scheduler.runners import short_command

CODEX, TMUX = "codex queue", "tmux"
# A client takes keys that come at once for a paste, in which Enter is only a new line.
BEFORE_ENTER = 0.3


class NotNow(Exception):
    """The client is there, and would not see the keys."""


class WakeFailed(Exception):
    pass


class WakeMethod(NamedTuple):
    kind: str
    via: str  # The codex program, or the tmux server's socket.
    target: str  # The thread, or the pane.
    env: dict[str, str]
    pid: int  # The client's. Once that has ended, its pane has a shell in it.
    started: float
    terminal: str | None = None

    @classmethod
    def load(cls, text: str | None) -> "WakeMethod | None":
        """None too for a kind that only another release knows. The next hook stores it anew."""
        fields = json.loads(text) if text else None
        if isinstance(fields, list) and fields[0] in (CODEX, TMUX):
            return cls(*fields[: len(cls._fields)])
        return None

    @property
    def client(self) -> str | None:
        return processes.CODEX if self.kind == CODEX else None

    def dump(self) -> str:
        return json.dumps(self)

    def client_status(self) -> str | None:
        """None once it has ended."""
        return ProcessId(self.pid, self.started).status()

    async def ring(self, line: str) -> None:
        if self.kind == CODEX:
            await self._run(self.via, "queue", f"--thread={self.target}", f"--message={line}")
            return
        state = await self._tmux("display-message", "-p", "#{pane_in_mode} #{pane_tty}")
        modes, _, terminal = state.partition(" ")
        if terminal != self.terminal:  # TMUX_PANE is inherited by whatever a pane starts.
            raise WakeFailed(f"the client is not in the pane {self.target}")
        if modes != "0" or self.client_status() == psutil.STATUS_STOPPED:
            raise NotNow
        await self._tmux("send-keys", "-l", line)
        await trio.sleep(BEFORE_ENTER)
        await self._tmux("send-keys", "Enter")

    async def _tmux(self, command: str, *words: str) -> str:
        return await self._run("tmux", "-S", self.via, command, "-t", self.target, *words)

    async def _run(self, *words: str) -> str:
        try:
            result = await short_command.run(words, self.env, keep=4096)
        except (OSError, ValueError) as error:
            raise WakeFailed(str(error)) from None
        if result.status != 0:
            raise WakeFailed(result.complaint)
        return result.output.strip()


def find(parent: int, session: str | None, env: dict[str, str]) -> WakeMethod | None:
    """From a hook's parent process and environment, which has TMUX only if the user opted in."""
    if (client := processes.above_shells(parent)) is None:
        return None
    try:
        program, started, terminal = client.exe(), client.create_time(), _terminal(client)
    except (psutil.Error, ValueError, OverflowError):
        return None
    kept = {name: env[name] for name in WAKE_ENV if name in env}
    if session and Path(program).name.startswith("codex"):
        return WakeMethod(CODEX, program, session, kept, client.pid, started)
    socket, pane = env.get("TMUX", "").rsplit(",", 2)[0], env.get("TMUX_PANE", "")
    if terminal and socket and pane.startswith("%") and pane[1:].isdecimal():
        return WakeMethod(TMUX, socket, pane, kept, client.pid, started, terminal)
    return None


def _terminal(process: psutil.Process) -> str | None:
    # On Linux psutil lists the terminals only once, and so misses any that is opened later.
    name = processes.open_file(process, 0) or ""
    return name if name.startswith("/dev/pts/") else process.terminal()
