"""What a node lends to `mesh` and `scheduler`: a way to run transactions, and a clock."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Transaction(Protocol):
    """One caller's share of a commit. If the caller raises, all that it did here is undone."""

    db: sqlite3.Connection
    now: float
    by: str | None  # An admin, whom each event then names.

    @property
    def events(self) -> Sequence[object]:
        """What has been logged so far."""

    def insert_rows(self, into: str, rows: Sequence[Sequence[object]]) -> None:
        """`into` is a table, with its columns unless each row has them all."""

    def log(
        self, event: str, message: int | None = None, subject: str | None = None, **detail: Any
    ) -> None:
        """Append an event about a message (by its number), or about a named subject."""

    def log_each(self, event: str, messages: Iterable[int], **detail: Any) -> None:
        """The same event about each of these."""

    def touch(self, topic: str) -> None:
        """Have the work that waits on `topic` tried again, within this same commit."""

    def touch_by(self, topic: str, wall: float) -> None:
        """Have the work that tends `topic` run by this time. Cheap if it would anyway."""

    def after_commit(self, action: Callable[[], object]) -> None:
        """Call `action` once this is on disk, and before any other transaction begins."""


Work = Callable[[Transaction], T]
NEVER = float("inf")


class Store(Protocol):
    @property
    def db(self) -> sqlite3.Connection:
        """For reading. No transaction is ever open across an `await`."""

    async def run(self, work: Work[T]) -> T:
        """Run `work` in a transaction, and return its result once that is on disk."""

    async def insist(self, work: Work[T]) -> T:
        """Like `run`, but outwait a full disk."""

    async def until(self, topics: Iterable[str], work: Work[T | None], first: bool = False) -> T:
        """Run `work` now, and whenever a topic is touched, until it returns something.

        With `first`, it runs ahead of all other work that the same touch wakes.
        """

    async def tend(self, topics: Iterable[str], work: Work[float]) -> None:
        """For ever: run `work` now, whenever a topic is touched, and at the time it returns."""

    def touch(self, topic: str) -> None:
        """Touch a topic for a change that is not in the database."""


class Timeout(Protocol):
    @property
    def cancelled_caught(self) -> bool: ...

    def cancel(self) -> None: ...

    def aim(self, wall: float) -> None:
        """Expire at this wall time instead."""


class Clock(Protocol):
    """Wall time. Unlike trio's clock it goes on while the machine sleeps, and it may jump."""

    def now(self) -> float: ...

    def timeout_at(self, wall: float) -> AbstractContextManager[Timeout]:
        """Leave the block, quietly, when the wall clock shows this time."""

    def timeout_after(self, seconds: float) -> AbstractContextManager[Timeout]:
        """Leave the block once this much time has passed, counting sleep."""
