"""Who is waiting for each attached agent's mail, and the tasks that wake those that do not."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import trio

from envelope.ports import Store, Transaction
from envelope.status import OWN_STATUS
from scheduler.attached import doorbell
from scheduler.attached.wake_methods import NotNow, WakeFailed, WakeMethod
from scheduler.state import signals

RETRY_PAUSE = 2  # Seconds, while the client would not see a ring.

log = logging.getLogger(__name__)


class Waker:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._readers: Counter[str] = Counter()
        self._waiters: dict[str, tuple[str | None, trio.CancelScope]] = {}
        self._followed: set[str] = set()

    async def run(self) -> None:
        def not_yet_followed(tx: Transaction) -> set[str] | None:
            return set(doorbell.with_wake_methods(tx.db)) - self._followed or None

        async with trio.open_nursery() as tasks:
            while True:
                for agent in await self._store.until([doorbell.WAKE_METHODS], not_yet_followed):
                    self._followed.add(agent)
                    tasks.start_soon(self._wake_when_due, agent)

    def way_to_wake(self, agent: str) -> str | None:
        if agent in self._readers:
            return "a reader is waiting for its mail"
        if agent in self._waiters:
            return "its client's hook wakes it"
        bell = doorbell.of(self._store.db, agent)
        method = WakeMethod.load(bell.wake_method) if bell.at_rest and not bell.error else None
        return f"{method.kind} wakes it" if method and method.client_status() else None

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
                if agent in self._waiters or agent in self._followed:
                    self._store.touch(signals.topic(agent))

    async def wait(self, agent: str, session: str | None) -> bool:
        """True when the doorbell rings; False when a newer waiter came, or the session ended."""
        if older := self._waiters.get(agent):
            older[1].cancel()
        waiter = self._waiters[agent] = session, trio.CancelScope()
        try:
            with waiter[1]:
                return await self._store.until(_topics(agent), partial(self._ring, agent))
            return False
        finally:
            if self._waiters.get(agent) is waiter:
                del self._waiters[agent]
                self._store.touch(signals.topic(agent))

    def dismiss(self, agent: str, session: str | None) -> None:
        """With no session, whichever waits."""
        if (waiter := self._waiters.get(agent)) and session in (None, waiter[0]):
            waiter[1].cancel()

    def _ring(self, agent: str, tx: Transaction) -> bool | None:
        return (agent not in self._readers and doorbell.ring(tx, agent)) or None

    async def _wake_when_due(self, agent: str) -> None:
        due = partial(self._method_if_due, agent)
        while isinstance(method := await self._store.until(_topics(agent), due), WakeMethod):
            try:
                await method.ring(doorbell.line(agent))
            except NotNow:
                await trio.sleep(RETRY_PAUSE)
                await self._store.insist(partial(_undo_ring, agent))
            except WakeFailed as error:
                await self._store.insist(partial(_note_failure, agent, f"{method.kind}: {error}"))
        self._followed.discard(agent)
        self._store.touch(doorbell.WAKE_METHODS)

    def _method_if_due(self, agent: str, tx: Transaction) -> WakeMethod | bool | None:
        """Its wake method, once the doorbell is to ring. False if there no longer is one."""
        bell = doorbell.of(tx.db, agent)
        method = WakeMethod.load(bell.wake_method)
        if method is None and bell.wake_method:
            log.warning("%s cannot be woken until its client's next hook: unknown method", agent)
        if method is None or method.client_status() is None:
            doorbell.save(tx, bell._replace(wake_method=None))
            return False
        is_due = bell.at_rest and agent not in self._waiters and self._ring(agent, tx)
        return method if is_due else None


def _topics(agent: str) -> list[str]:
    return [signals.topic(agent), OWN_STATUS]


def _undo_ring(agent: str, tx: Transaction) -> None:
    bell = doorbell.of(tx.db, agent)
    if bell.rung_at is not None:
        doorbell.save(tx, bell._replace(rung=0, rung_at=None))


def _note_failure(agent: str, error: str, tx: Transaction) -> None:
    doorbell.save(tx, doorbell.of(tx.db, agent)._replace(error=error))
    tx.log("agent.ring_failed", subject=agent, error=error)
