"""What the scheduler needs from its node: the mail, and a way to start and end runners."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from sqlite3 import Connection
from typing import Any, NamedTuple, Protocol

from envelope.limits import Limits
from envelope.message import Draft, Message
from envelope.ports import Transaction
from envelope.status import AgentStatus
from scheduler.config.spec import AgentSpec

TICK = "tick"  # Topic: something that concerns the scheduler has changed.


class ObservedStatus(NamedTuple):
    status: AgentStatus
    skew: float  # Its node's clock less ours.


class Attached(NamedTuple):
    """Files that the node has its own copy of."""

    manifest: str | None = None
    warnings: Sequence[str] = ()  # What was left out.


class Collected(NamedTuple):
    """What goes back with a task's notice."""

    files: Attached
    facts: Mapping[str, Any]  # For its data.


class TaskResult(NamedTuple):
    id: str
    state: str
    worker: str
    text: str  # Its notice, with the report; or why it has none.


class TaskResults(NamedTuple):
    each: Sequence[TaskResult]
    files: str | None  # One manifest for all.
    of_files: str  # A sentence that says where they are, if there are any.


class GivenTasks(Protocol):
    """Those that one agent gave, by their ids."""

    def find(self, db: Connection, typed: str) -> str:
        """The whole id. Raises NotFound."""

    def topics(self, db: Connection, ids: Sequence[str]) -> list[str]: ...

    def moving(self, db: Connection, ids: Sequence[str]) -> list[str]:
        """Those that may yet end without their giver."""

    def results(self, db: Connection, ids: Sequence[str]) -> TaskResults: ...


class Mailer(Protocol):
    """Messages are named by their numbers on this node."""

    @property
    def name(self) -> str: ...

    @property
    def limits(self) -> Limits: ...

    def load(self, db: Connection, numbers: Sequence[int]) -> Mapping[int, Message]: ...

    def show(self, db: Connection, message: Message, reader: str, again: bool) -> dict[str, Any]:
        """As `to_json`, with its files put where that agent can read them."""

    def result_of(self, run: str, given: Attached) -> AbstractAsyncContextManager[Collected]:
        """The files for the notice of that task's sentinel: `given`, and those in its out/.

        It raises nothing for their sake. Send the notice inside the block.
        """

    def gather(
        self, notice: Draft, named: Sequence[tuple[str, Any]]
    ) -> AbstractAsyncContextManager[Attached]:
        """Copies of these `WatchedPath`s, under these names, on the same terms."""

    def notify(self, tx: Transaction, draft: Draft) -> str:
        """Send for the node itself. No quota stops it, and if it cannot go it bounces."""

    def resolve(self, db: Connection, project: str, typed: str, itself: str | None = None) -> str:
        """The whole address. Raises for an unknown node, or an unknown name on this one."""

    def read_without_waking(self, tx: Transaction, message_id: str) -> None:
        """Count local mail that was just sent as read, so that it wakes nobody."""

    def is_unread(self, db: Connection, message_id: str) -> bool:
        """Whether mail that this node sent is still on its way, held or waiting."""

    def instructions(self, db: Connection) -> list[str]:
        """The texts of the open tasks that this node has given or taken."""

    def tasks_of(self, giver: str, listener: str) -> GivenTasks:
        """`listener` is the address that is to get their results."""

    def worked_on(self, db: Connection, agent: str, activation: str) -> list[tuple[str, str]]:
        """The id and the title of each task that this activation is working on."""

    def mark_read(self, tx: Transaction, numbers: Sequence[int]) -> None: ...

    def mark_failed(self, tx: Transaction, numbers: Sequence[int], reason: str) -> None: ...

    def tell_of_attempt(self, tx: Transaction, numbers: Sequence[int], reason: str) -> None:
        """Show the senders that their mail's agent failed on it, and will have it again."""

    def end_activation(self, tx: Transaction, activation: str, why: str) -> None:
        """For mail that takes back what it was working on."""

    def lists_agents(self, db: Connection, node: str) -> bool:
        """Whether that peer is online, and has told us of its agents."""

    def observe(self, db: Connection, node: str, agent: str) -> ObservedStatus | None:
        """A peer's agent, while that peer is online."""


class LaunchRequest(NamedTuple):
    """An activation that is on disk, and has yet to be launched."""

    activation: str
    project: str
    agent: str
    spec: AgentSpec
    token: str
    files: dict[str, str]  # By path in its folder. The launcher takes each out as it writes it.
    log_limit: int


class Launcher(Protocol):
    closings: int  # Callers that wait to stop the node. While there is one, nothing starts.

    def folder(self, activation: str) -> Path: ...

    def launch(self, request: LaunchRequest) -> None: ...

    def end(self, activation: str, after: float = 0) -> None:
        """End its runner, unless that ends by itself within `after` seconds."""
