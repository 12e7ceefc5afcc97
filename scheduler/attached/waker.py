"""Who is waiting for each attached agent's mail, and the tasks that wake those that do not."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from sqlite3 import Connection

import trio

from envelope.ports import Store, Transaction
from envelope.status import OWN_STATUS
from scheduler.attached import doorbell, sessions
from scheduler.attached.sessions import Session
from scheduler.attached.wake_methods import CODEX, NotNow, WakeFailed, WakeMethod
from scheduler.state import signals

RETRY_PAUSE = 2  # Seconds, while the client would not see a ring.

log = logging.getLogger(__name__)


class Waker:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._readers: Counter[str] = Counter()
        self._waiters: dict[tuple[str, str, int], trio.CancelScope] = {}
        self._followed: set[str] = set()

    async def run(self) -> None:
        def not_yet_followed(tx: Transaction) -> set[str] | None:
            return sessions.with_wake_methods(tx.db) - self._followed or None

        async with trio.open_nursery() as tasks:
            while True:
                for agent in await self._store.until([sessions.CHANGED], not_yet_followed):
                    self._followed.add(agent)
                    tasks.start_soon(self._wake_when_due, agent)

    def way_to_wake(self, agent: str) -> str | None:
        if agent in self._readers:
            return "a reader is waiting for its mail"
        session, method = self._reachable(self._store.db, agent)
        if method and not doorbell.of(self._store.db, agent).error:
            return f"{method.kind} wakes it"
        return "its client's hook wakes it" if session and not method else None

    @contextmanager
    def reading(self, agent: str) -> Iterator[None]:
        """While a `recv` waits, it takes the mail, and the doorbell does not ring."""
        self._readers[agent] += 1
        try:
            yield
        finally:
            self._readers[agent] -= 1
            if not self._readers[agent]:
                del self._readers[agent]
                if agent in self._followed or any(key[0] == agent for key in self._waiters):
                    self._store.touch(signals.topic(agent))

    async def wait(self, session: Session) -> bool:
        """True when the doorbell rings; False when the session has a newer waiter, or has ended."""
        agent, key = session.agent, session.key

        def rings(tx: Transaction) -> bool | None:
            if sessions.current(tx.db, session) is None:
                return False
            chosen = self._reachable(tx.db, agent)[0]
            return (chosen and chosen.key == key and self._ring(agent, tx)) or None

        if older := self._waiters.get(key):
            older.cancel()
        waiter = self._waiters[key] = trio.CancelScope()
        try:
            with waiter:
                return await self._store.until(_topics(agent), rings)
            return False
        finally:
            if self._waiters.get(key) is waiter:
                del self._waiters[key]
                self._store.touch(signals.topic(agent))

    def _reachable(self, db: Connection, agent: str) -> tuple[Session | None, WakeMethod | None]:
        """The session last heard from that can be woken. With a waiter it needs no method."""
        may_be_asking = False
        for session in sorted(sessions.of(db, agent), key=lambda each: each.lost_its_terminal):
            if session.key in self._waiters and not session.has_died:
                return session, None
            method = WakeMethod.load(session.wake_method)
            # Codex queues the line, whereas keys might answer a question in the middle of a turn.
            may_type = session.at_rest and not may_be_asking
            if method and (may_type or method.kind == CODEX) and method.client_status():
                return session, method
            may_be_asking |= not (session.pid or session.at_rest)  # It may be in any pane.
        return None, None

    def _ring(self, agent: str, tx: Transaction) -> bool:
        return agent not in self._readers and doorbell.ring(tx, agent)

    async def _wake_when_due(self, agent: str) -> None:
        due = partial(self._method_if_due, agent)
        while isinstance(method := await self._store.until(_topics(agent), due), WakeMethod):
            try:
                await method.ring(doorbell.line(agent, method.client))
            except NotNow:
                await trio.sleep(RETRY_PAUSE)
                await self._store.insist(partial(_undo_ring, agent))
            except WakeFailed as error:
                await self._store.insist(partial(_note_failure, agent, f"{method.kind}: {error}"))
        self._followed.discard(agent)
        self._store.touch(sessions.CHANGED)

    def _method_if_due(self, agent: str, tx: Transaction) -> WakeMethod | bool | None:
        """A wake method, once the doorbell is to ring by it. False if there no longer is any."""
        if not [each for each in sessions.of(tx.db, agent) if _keeps_its_method(tx, each)]:
            return False
        method = self._reachable(tx.db, agent)[1]
        return method if method and self._ring(agent, tx) else None


def _keeps_its_method(tx: Transaction, session: Session) -> bool:
    method = WakeMethod.load(session.wake_method)
    if method is None and session.wake_method:
        log.warning("%s cannot be woken until its next hook: unknown method", session.agent)
    if method and method.client_status():
        return True
    sessions.save(tx, session._replace(wake_method=None))
    return False


def _topics(agent: str) -> list[str]:
    return [signals.topic(agent), OWN_STATUS]


def _undo_ring(agent: str, tx: Transaction) -> None:
    if doorbell.of(tx.db, agent).rung_at is not None:
        doorbell.forget_ring(tx, agent)


def _note_failure(agent: str, error: str, tx: Transaction) -> None:
    doorbell.save(tx, doorbell.of(tx.db, agent)._replace(error=error))
    tx.log("agent.ring_failed", subject=agent, error=error)
