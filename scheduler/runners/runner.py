"""What the scheduler asks of a runner, whatever it runs in."""

from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from scheduler.config.agent_spec import ACTIVATION
from scheduler.config.spec import AgentSpec

# The files in an activation's folder. The scheduler writes those under input/ before the launch.
INPUT, STDIN, LOG = "input/input.json", "input/stdin", "output.log"


def long_text_file(signal: str) -> str:
    return f"input/{signal}.txt"


def path_for_agent(spec: AgentSpec, folder: Path, file: str) -> str:
    """Of a file under input/, as the runner sees it."""
    return f"{ACTIVATION}/{Path(file).name}" if spec.docker else str((folder / file).absolute())


class Launch(NamedTuple):
    activation: str
    project: str
    agent: str  # Its local part.
    spec: AgentSpec
    folder: Path
    token: str
    log_limit: int  # Bytes of stdout and stderr kept in the log.
    reply_limit: int  # Bytes of stdout that `reply: stdout` may send.


class Outcome(NamedTuple):
    error: str | None  # Why it failed, with the end of stderr; None when it completed.
    stdout: str = ""  # Only for `reply: stdout`.


# Stores what a later node needs to find this runner again.
Remember = Callable[[str], Awaitable[None]]


class Runner(Protocol):
    async def run(self, launch: Launch, remember: Remember) -> Outcome:
        """Run to the end. Nothing of it is alive once this returns, raises or is cancelled."""

    async def end_leftovers(self, handles: Mapping[str, str | None]) -> None:
        """End what a killed node left running: activation ids, each with what was remembered."""
