"""What one kind of sentinel has to provide, and what it is given to work with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, Protocol, TypeVar

import trio

from envelope.ports import NEVER, Store
from envelope.status import AgentStatus
from meshpost.errors import MeshpostError
from meshpost.units import HOUR
from scheduler.config.section import Section
from scheduler.ports import GivenTasks
from scheduler.sentinels import slips
from scheduler.sentinels.paths import PathScope, WatchedPath
from scheduler.sentinels.poller import Poller
from scheduler.sentinels.registry import DEFAULT_LIFETIME

Params = TypeVar("Params", bound=Section)
Trigger = Callable[[], None]
# In a probe's memory: for each way in which it may have missed its signal, a sentence that says so.
MISSED = "missed"
RARELY = HOUR  # Between the looks of a kind whose `listen` tells of every change.


class ProbeFailed(MeshpostError):
    """The probe cannot go on. Its sentinel ends as killed, with this as the reason."""


class Evidence(NamedTuple):
    summary: str  # One sentence, which starts the notice.
    facts: dict[str, Any]  # JSON, for the notice's `data`. Keep it under 64 KiB.
    attachment: str = ""  # Follows the summary in the body, cut at the body limit.


class Followed(NamedTuple):
    heard: tuple[WatchedPath, ...] = ()  # By the kernel's events. The first matters most.
    checked: tuple[WatchedPath, ...] = ()  # By the slow check, for what no event tells.


class FileEvents(Protocol):
    async def follow(self, watched: WatchedPath, trigger: Trigger) -> None:
        """For ever: call `trigger` once it listens, and whenever `watched` may have changed."""

    async def follow_closely(self, followed: Followed, trigger: Trigger) -> None:
        """The same for several paths, and within a second even on a disk that gives no events."""

    def was_written(self, watched: WatchedPath) -> bool | None:
        """Whether a followed file's last change was a write. None if the kernel has not said."""


class ProbeContext(NamedTuple):
    scope: PathScope  # Every path goes through `scope.resolve`.
    env: Mapping[str, str]  # For commands: the node's, with the owner's PATH and tmux socket.
    store: Store
    files: FileEvents
    body_limit: int
    status_of: Callable[[str], AgentStatus | None]  # Raises NotFound; None when it is offline.
    instructions: Callable[[], Sequence[str]]  # The open tasks' texts, whose echo is no match.
    tasks: GivenTasks | None = None  # Its owner's.
    poller: Poller | None = None  # For `listen`, where the kernel will not tell.


class Probe(ABC, Generic[Params]):
    """Made afresh at arming and after each restart, so all that it must keep goes in `memory`."""

    params_type: ClassVar[type[Section]]
    every: ClassVar[float]  # Seconds between looks, when nothing triggers one.
    lifetime: ClassVar[float] = DEFAULT_LIFETIME  # Seconds, where none is given.
    # Whether a match is an event, such as a line, that stays true while `--and-file` is awaited.
    # If not it is a state, which must still hold when the file is there.
    is_event: ClassVar[bool] = False
    # Whether it can be kept to the folders that its owner has, and so is open to a container.
    is_confined: ClassVar[bool] = False
    # Seconds for `last_look`, where that must work through what came in time.
    time_to_finish: ClassVar[float] = 0

    def __init__(self, params: Params, context: ProbeContext, memory: dict[str, Any]) -> None:
        self.params, self.context, self.memory = params, context, memory
        self.seen: str | None = None  # The last thing that it saw, for when time runs out.
        self.look_within = NEVER  # Seconds. A look may ask for the next to come early.
        self.files: str | None = None  # A manifest for the notice, set by the look that matches.
        self.stall: float | None = None  # Seconds with the same `version` that end the wait.

    @abstractmethod
    def words(self) -> list[str]:
        """What follows `meshpost watch KIND` to arm it again. A `--` must come last."""

    @abstractmethod
    def describe(self) -> str:
        """What it waits for, to follow "waiting for": `/tmp/x to exist`."""

    async def arm(self, every: float) -> list[str]:
        """Note the starting state in `memory`. Returns warnings; raises BadInput to refuse."""
        return []

    @abstractmethod
    async def look(self) -> Evidence | None:
        """Never overlaps with itself, must not block the node, and may be cancelled."""

    async def last_look(self) -> Evidence | None:
        """When its time has run out."""
        return await self.look()

    def version(self) -> list[Any]:
        """For a kind that sets `stall`: JSON that changes with each sign of life."""
        return []

    async def listen(self, trigger: Trigger) -> None:
        """Call `trigger` when a look is worthwhile, and at the start if events can be missed."""
        await trio.sleep_forever()


def path_warnings(typed: str, watched: WatchedPath) -> list[str]:
    return [] if watched.stat() else slips.of_missing_path(typed, watched.shown)
