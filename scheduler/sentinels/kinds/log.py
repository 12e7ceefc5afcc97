"""Waits for a new line in a file."""

from contextlib import closing
from typing import Any

import trio

from meshpost.errors import BadInput
from meshpost.text import quoted
from scheduler.sentinels import lines
from scheduler.sentinels.line_probe import LineParams, LineProbe
from scheduler.sentinels.log_tail import LogTail
from scheduler.sentinels.probe import Evidence, ProbeContext, ProbeFailed, Trigger


class LogParams(LineParams):
    path: str


class LogProbe(LineProbe[LogParams]):
    params_type = LogParams
    every = 2
    is_confined = True

    def __init__(self, params: LogParams, context: ProbeContext, memory: dict[str, Any]) -> None:
        super().__init__(params, context, memory)
        self._watched = context.scope.resolve(params.path)
        self._tail = LogTail(self._watched, memory)

    def words(self) -> list[str]:
        return self.words_for(self._watched.shown)

    def describe(self) -> str:
        return f"a line in {self._watched.shown} that matches {quoted(self.params.pattern)}"

    async def arm(self, every: float) -> list[str]:
        try:
            end, unfinished = self._tail.begin()
        except ProbeFailed as error:
            raise BadInput(str(error)) from None
        # A half-written line is read whole later, unless its old half is a match already.
        if await self.pattern.search(lines.split(unfinished.decode(errors="replace"))):
            self._tail.skip_to(end)
        return await self.check()

    async def look(self) -> Evidence | None:
        shown = self._watched.shown
        with closing(self._tail.batches()) as batches:
            while (batch := await trio.to_thread.run_sync(lambda: next(batches, None))) is not None:
                if evidence := await self._examine(batch):
                    return evidence
        if self.memory["inode"] is None:
            self.seen = f"{shown} does not exist."
        elif half := lines.split(self._tail.unfinished.decode(errors="replace")):
            self.seen = f"{half[0]} (this line has not ended yet)"
        elif "above" not in self.memory:
            self.seen = f"No new line in {shown}."
        return None

    async def listen(self, trigger: Trigger) -> None:
        await self.context.files.follow(self._watched, trigger)

    async def _examine(self, batch: list[str]) -> Evidence | None:
        if not batch:
            return None
        self.seen, shown = lines.excerpt(batch[-1]), self._watched.shown
        above = self.memory.get("above", [])  # An echo may be wrapped over two looks.
        hits = [(len(above) + index, match) for index, match in await self.pattern.search(batch)]
        evidence = await self.judge(above + batch, hits, shown, path=shown)
        self.memory["above"] = [line[-lines.SHOWN :] for line in (above + batch)[-2:]]
        return evidence


KIND = LogProbe
