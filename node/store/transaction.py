"""One caller's share of a commit, and what SQLite's errors mean for it."""

import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from envelope.ports import NEVER
from meshpost.errors import CannotStore
from node.store import events
from node.store.database import CLOSE_IT, insert_rows, is_locked_out

# Nothing was synced, and SQLite has undone the rest, so a later try is safe.
_PASSING = ("SQLITE_FULL", "SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_IOERR_WRITE", "SQLITE_IOERR_SHM")
# After a failed sync the kernel may have dropped the pages: what is on disk is unknown.
_FATAL = ("SQLITE_IOERR", "SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_READONLY", "SQLITE_CANTOPEN")


class OpenTransaction:
    def __init__(self, db: sqlite3.Connection, now: float, tended: Mapping[str, float]) -> None:
        self.db, self.now, self._tended = db, now, tended
        self.by: str | None = None
        self.events: list[events.Row] = []
        self.topics: dict[str, None] = {}
        self.actions: list[Callable[[], object]] = []

    def insert_rows(self, into: str, rows: Sequence[Sequence[object]]) -> None:
        insert_rows(self.db, into, rows)

    def log(
        self, event: str, message: int | None = None, subject: str | None = None, **detail: Any
    ) -> None:
        self.events.append((self.now, event, message, subject, self._text(detail)))

    def log_each(self, event: str, messages: Iterable[int], **detail: Any) -> None:
        now, text = self.now, self._text(detail)
        self.events += [(now, event, number, None, text) for number in messages]

    def touch(self, topic: str) -> None:
        self.topics[topic] = None

    def touch_by(self, topic: str, wall: float) -> None:
        if wall < self._tended.get(topic, NEVER):
            self.touch(topic)

    def after_commit(self, action: Callable[[], object]) -> None:
        self.actions.append(action)

    def _text(self, detail: dict[str, Any]) -> str | None:
        if self.by:
            detail["by"] = detail.get("by") or self.by
        return events.detail_text(detail) if detail else None


def is_passing(error: Exception) -> bool:
    return _name(error).startswith(_PASSING)


def is_fatal(error: Exception) -> bool:
    return _name(error).startswith(_FATAL) and not is_passing(error)


def cannot_store(error: Exception) -> CannotStore:
    return CannotStore(f"The node cannot write ({error}). {remedy(error)}, and try again.")


def remedy(error: Exception) -> str:
    return CLOSE_IT if is_locked_out(error) else "Free some disk space"


def _name(error: Exception) -> str:
    return getattr(error, "sqlite_errorname", None) or ""
