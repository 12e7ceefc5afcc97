"""What the scheduler asks of a runner, whatever it runs in."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from scheduler.config.agent_spec import ACTIVATION
from scheduler.config.spec import AgentSpec

# The files in an activation's folder. The scheduler writes those under input/ before the launch.
INPUT, STDIN = "input/input.json", "input/stdin"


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


class End(NamedTuple):
    outcome: Outcome | None  # None if it was stopped, or its machine was.
    leftovers: Sequence[str] = ()  # The processes that it left behind, which were ended.


class Running(NamedTuple):
    """All that a later node needs to find a runner again."""

    activation: str
    agent: str
    folder: Path
    handle: str | None  # What the runner had remembered.


Remember = Callable[[str], Awaitable[None]]


class Runner(Protocol):
    """Cancelling a call leaves the runner as it is, so that it outlives its node.

    Once `attach` or `stop` has returned, nothing of the runner is alive.
    """

    async def start(self, launch: Launch, remember: Remember) -> Outcome | None:
        """The outcome, if it could not be started. `remember` is called once it may have been."""

    async def attach(self, running: Running) -> End:
        """Wait for its end, which may have come already, or under an earlier node."""

    async def stop(self, running: Running) -> End:
        """End it, however far its start has got. If it has ended by itself, that end counts."""
