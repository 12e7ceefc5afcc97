"""Who is waiting for each attached agent's mail, and the tasks that ring for the rest."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import trio

from envelope.ports import Store, Transaction
from envelope.status import OWN_STATUS
from scheduler.attached import doorbell
from scheduler.attached.wake_methods import Failed, NotNow, Pull
from scheduler.state import signals

RETRY_PAUSE = 2  # Seconds, while the client would not see a ring.

log = logging.getLogger(__name__)


class Waker:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._readers: Counter[str] = Counter()
        self._waiters: dict[str, tuple[str | None, trio.CancelScope]] = {}
        self._tended: set[str] = set()

    async def run(self) -> None:
        def untended(tx: Transaction) -> set[str] | None:
            return set(doorbell.with_pulls(tx.db)) - self._tended or None

        async with trio.open_nursery() as tasks:
            while True:
                for agent in await self._store.until([doorbell.PULLS], untended):
                    self._tended.add(agent)
                    tasks.start_soon(self._tend, agent)

    def way_to_wake(self, agent: str) -> str | None:
        if agent in self._readers:
            return "a reader is waiting for its mail"
        if agent in self._waiters:
            return "its client's hook wakes it"
        bell = doorbell.of(self._store.db, agent)
        pull = Pull.load(bell.pull) if bell.at_rest and not bell.error else None
        return f"{pull.kind} wakes it" if pull and pull.client_status() else None

    @contextmanager
    def reading(self, agent: str) -> Iterator[None]:
        """While a `recv` waits, it takes the mail, and no bell rings."""
        self._readers[agent] += 1
        try:
            yield
        finally:
            self._readers[agent] -= 1
            if not self._readers[agent]:
                del self._readers[agent]
                if agent in self._waiters or agent in self._tended:
                    self._store.touch(signals.topic(agent))

    async def wait(self, agent: str, session: str | None) -> bool:
        """True when the bell rings; False when a newer waiter came, or the session ended."""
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

    async def _tend(self, agent: str) -> None:
        while isinstance(
            pull := await self._store.until(_topics(agent), partial(self._due, agent)), Pull
        ):
            try:
                await pull.ring(doorbell.line(agent))
            except NotNow:
                await trio.sleep(RETRY_PAUSE)
                await self._store.insist(partial(_take_back, agent))
            except Failed as error:
                await self._store.insist(partial(_note_failure, agent, f"{pull.kind}: {error}"))
        self._tended.discard(agent)
        self._store.touch(doorbell.PULLS)

    def _due(self, agent: str, tx: Transaction) -> Pull | bool | None:
        """The pull, once it is to be rung. False if there no longer is one."""
        bell = doorbell.of(tx.db, agent)
        pull = Pull.load(bell.pull)
        if pull is None and bell.pull:
            log.warning("%s cannot be woken until its client's next hook: unknown method", agent)
        if pull is None or pull.client_status() is None:
            doorbell.save(tx, bell._replace(pull=None))
            return False
        is_due = bell.at_rest and agent not in self._waiters and self._ring(agent, tx)
        return pull if is_due else None


def _topics(agent: str) -> list[str]:
    return [signals.topic(agent), OWN_STATUS]


def _take_back(agent: str, tx: Transaction) -> None:
    bell = doorbell.of(tx.db, agent)
    if bell.rung_at is not None:
        doorbell.save(tx, bell._replace(rung=0, rung_at=None))


def _note_failure(agent: str, error: str, tx: Transaction) -> None:
    doorbell.save(tx, doorbell.of(tx.db, agent)._replace(error=error))
    tx.log("agent.ring_failed", subject=agent, error=error)
