"""Keeps one round going for each notice in node.yaml. With none, it watches nothing."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import trio

from envelope.ports import Clock, Transaction
from node.notices import bookmarks, telling
from node.notices.bulletin import Bulletin, sample
from node.notices.round import Round
from node.notices.spec import Notice
from node.store.writer import Writer


class Notifier:
    def __init__(self, store: Writer, clock: Clock, node: str, home: Path) -> None:
        self._store, self._clock, self._node, self._home = store, clock, node, home
        self.rounds: dict[str, Round] = {}  # By the notice's key.
        self._secrets: dict[str, str] = {}
        self._starts, self._to_start = trio.open_memory_channel[Round](float("inf"))

    async def run(self) -> None:
        async with trio.open_nursery() as tasks:
            async for each in self._to_start:
                tasks.start_soon(each.run)

    def configure(self, tx: Transaction, notices: Sequence[Notice]) -> None:
        wanted = {notice.key: notice for notice in notices}
        tx.after_commit(partial(self._adopt, wanted, bookmarks.keep_only(tx, wanted)))

    async def test(self, notice: Notice) -> str | None:
        """Tell a sample. Returns what went wrong."""
        bulletin = sample(self._node, notice.bodies, notice.on[0], self._clock.now())
        try:
            await self._tell(notice, bulletin)
        except telling.Untold as error:
            return str(error)
        if waiting := self.rounds.get(notice.key):
            waiting.retry_now()
        return None

    def _adopt(self, wanted: dict[str, Notice], marks: dict[str, int]) -> None:
        for key in self.rounds.keys() - wanted.keys():
            self.rounds.pop(key).scope.cancel()
        for key, notice in wanted.items():
            # Taken out of the environment, which agents' processes inherit.
            for name in os.environ.keys() & notice.variables:
                self._secrets[name] = os.environ.pop(name)
            if key in self.rounds:
                self.rounds[key].retry_now()
                continue
            made = Round(self._store, self._clock, self._node, notice, self._tell, marks[key])
            self.rounds[key] = made
            self._starts.send_nowait(made)

    async def _tell(self, notice: Notice, bulletin: Bulletin) -> None:
        await telling.tell(notice, bulletin, self._home, self._secrets)
