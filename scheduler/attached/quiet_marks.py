"""Files that let the hook after a tool call end in its shell, without starting Python.

A mark is there only while that hook would change nothing: its session is busy, has no urgent mail
and none to confirm, and its status is not due for renewal. The mark goes before the commit that
ends any of this, so whoever has sent mail knows that the next hook will ask the node.
"""

import logging
import shutil
from pathlib import Path
from sqlite3 import Connection

import trio

from envelope.ports import Clock, Store, Transaction
from envelope.priority import Priority
from envelope.status import OWN_STATUS
from scheduler.attached import sessions, turns
from scheduler.attached.sessions import Session
from scheduler.state import agents, signals

MAX_MARK = 200  # Bytes.

log = logging.getLogger(__name__)


def name_for(session: Session, given: str | None) -> str | None:
    """`given` starts with the hook's parent, which is the client only if its shell left by exec."""
    if not given or "/" in given or not given.isprintable() or len(given.encode()) > MAX_MARK:
        return None
    parent, dot, rest = given.partition(".")
    return f"{session.pid or parent}.{rest}" if dot and parent.isdecimal() else None


class QuietMarks:
    def __init__(self, store: Store, clock: Clock, folder: Path) -> None:
        self._store, self._clock, self._folder = store, clock, folder
        self._kept: dict[str, list[Session]] = {}  # Each mark, with the sessions that it is for.

    async def run(self, *, task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)  # A node that was killed leaves its marks.
        async with trio.open_nursery() as self._tasks:
            task_status.started()
            await trio.sleep_forever()

    async def offer(self, session: Session, busy: float) -> None:
        """After a hook in its turn. `busy` is how long that status lasts."""
        if session.mark and session.mark not in self._kept:
            self._kept[session.mark] = sessions.with_mark(self._store.db, session)
            self._tasks.start_soon(self._keep, session.mark, session, busy, tried := trio.Event())
            await tried.wait()

    async def _keep(self, mark: str, session: Session, busy: float, tried: trio.Event) -> None:
        path, sharing = self._folder / mark, self._kept[mark]
        until = min((turns.renewal_at(each, busy) for each in sharing), default=0)

        def is_over(tx: Transaction) -> bool | None:
            is_same = tx.now < until and sessions.with_mark(tx.db, session) == sharing
            if not (is_same and all(_needs_no_hook(tx.db, each) for each in sharing)):
                _remove(path)
                return True
            if not tried.is_set():
                self._folder.mkdir(mode=0o700, exist_ok=True)
                path.touch(0o600)
                tried.set()
            return None

        topics = [sessions.CHANGED, OWN_STATUS, *(signals.topic(each.agent) for each in sharing)]
        try:
            with self._clock.timeout_at(until):
                await self._store.until(topics, is_over, first=True)
        except Exception as error:  # Hooks only take longer.
            log.warning("cannot keep %s: %s", path, error)
        finally:
            _remove(path)
            del self._kept[mark]
            tried.set()


def _needs_no_hook(db: Connection, session: Session) -> bool:
    agent = agents.get(db, session.agent)
    is_busy = agent is not None and agent.state == agents.RUNNING
    return is_busy and not (turns.shown(db, session) or _has_urgent(db, session.agent))


def _has_urgent(db: Connection, agent: str) -> bool:
    first = next(signals.waiting(db, agent), None)
    return first is not None and first.priority <= Priority.P1


def _remove(path: Path) -> None:
    try:
        path.unlink()
    except (FileNotFoundError, NotADirectoryError):
        pass
    except OSError as error:
        log.error("urgent mail waits for the end of a turn until this is removed: %s", error)
