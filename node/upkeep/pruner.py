"""When pruning runs, and in what order. Each package says what goes from its own tables."""

import os
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import trio

import mesh.delivery.pruning
import scheduler.pruning
from envelope.ports import Clock, Store, Transaction
from envelope.retention import Horizon, Stride
from mesh.delivery import outbox
from mesh.peers.peers import SELF
from meshpost.home import Home
from meshpost.protocol.lifecycle import PENDING
from meshpost.units import DAY, MINUTE
from node.mail import messages, pruning
from node.mail.context import MailContext
from node.mail.search import index
from node.store import database, folders
from scheduler.pruning import Ended
from scheduler.state import usage

EVERY = 5 * MINUTE
SHORTEST_RETENTION = 5  # Seconds. Whoever waits for a record's end must get to see it.
PAUSE = 0.005  # Seconds between steps.
REST = 0.5  # Seconds more between passes, for each step that found only what must stay.
# Pruning's clock gains at most this much for each second that the node runs. It makes up for
# nights and weekends, and leaves days to put right a clock that has jumped.
PACE = 10
BELIEVED_AFTER = 7 * DAY  # Of running. A jump that has lasted so long was no mistake.
_TRUSTED = "pruning_time"

Step = Callable[[Horizon, Any], Awaitable[Stride]]


class Pruner:
    def __init__(self, store: Store, clock: Clock, mail: MailContext, runs: Path) -> None:
        self._store, self._mail, self._runs = store, mail, runs
        self._started_at = clock.now()
        self._looked_at = self._agreed_at = trio.current_time()
        self._rest = 0.0

    async def wait_and_prune(self) -> None:
        await trio.sleep(min(EVERY, self._retention / 2) + self._rest)
        horizon = Horizon(await self._trusted_time(), self._retention, self._mail.limits.lifetime)
        tables: Sequence[Callable[[Transaction, Horizon, Any], Stride]] = (
            partial(pruning.mail, self._mail.handlers),
            pruning.events,
            pruning.withdrawals,
            pruning.chains,
            scheduler.pruning.signals,
            usage.prune,
            mesh.delivery.pruning.receipts,
        )
        records, jobs = scheduler.pruning, Home(self._runs.parent).jobs
        # Sentinels go first, since each refers to its task and its notice.
        steps: list[Step] = [
            partial(self._ended, records.old_sentinels, self._tasks_of, records.forget_sentinels),
            partial(
                self._ended,
                records.old_activations,
                lambda _: self._runs,
                records.forget_activations,
            ),
            partial(self._ended, records.old_jobs, lambda _: jobs, records.forget_jobs),
        ]
        steps += [partial(self._rows, table) for table in tables]
        self._rest = 0
        for step in steps:
            stride = await step(horizon, None)
            while stride.after is not None:
                self._rest += 0 if stride.removed else REST
                await trio.sleep(PAUSE)
                stride = await step(horizon, stride.after)

    @property
    def _retention(self) -> float:
        return max(self._mail.limits.retention, SHORTEST_RETENTION)

    async def _trusted_time(self) -> float:
        running = trio.current_time()
        ran, self._looked_at = running - self._looked_at, running

        def advance(tx: Transaction) -> float:
            last = float(database.setting(tx.db, _TRUSTED) or self._started_at)
            now = min(tx.now, last + PACE * ran)
            if now == tx.now or running - self._agreed_at > BELIEVED_AFTER:
                now, self._agreed_at = tx.now, running
            # A clock that is behind for a moment, as after a boot, must not set this one back.
            database.set_setting(tx.db, _TRUSTED, repr(max(now, last)))
            return now

        return await self._store.insist(advance)

    async def _rows(
        self, table: Callable[[Transaction, Horizon, Any], Stride], horizon: Horizon, after: Any
    ) -> Stride:
        stride = await self._store.insist(lambda tx: table(tx, horizon, after))
        while stride.removed and index.has_stale(self._store.db):
            await self._store.insist(index.mend)
        return stride

    async def _ended(
        self,
        find: Callable[[Transaction, Horizon, int | None], tuple[list[Ended], int | None]],
        folders_of: Callable[[str], Path],
        forget: Callable[[Transaction, Sequence[Ended]], None],
        horizon: Horizon,
        after: int | None,
    ) -> Stride:
        """Folders first, so that a crash leaves none that no row leads to."""
        found, onward = await self._store.insist(lambda tx: find(tx, horizon, after))
        old = self._reported(found)
        paths = [folders_of(each.agent) / each.folder for each in old if each.folder]
        if present := list(filter(os.path.lexists, paths)):
            await trio.to_thread.run_sync(folders.remove, present, abandon_on_cancel=True)
        if old:
            await self._store.insist(lambda tx: forget(tx, old))
        return Stride(onward, len(old))

    def _tasks_of(self, agent: str) -> Path:
        return self._mail.workplaces.for_tasks(self._store.db, agent).path

    def _reported(self, old: Sequence[Ended]) -> list[Ended]:
        """A notice that is still on its way may have to be made again, without its files."""
        db = self._store.db
        numbers = messages.numbers_of(db, (each.notice for each in old if each.notice), SELF)
        sent = outbox.entries(db, list(numbers.values()))
        on_their_way = {
            notice
            for notice, number in numbers.items()
            if number in sent and sent[number].state in PENDING
        }
        return [each for each in old if each.notice not in on_their_way]
