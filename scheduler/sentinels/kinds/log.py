"""Waits for a new line in a file, or for the file to stop growing."""

import os
from contextlib import closing
from typing import Any

import trio

from envelope.ports import NEVER
from meshpost.errors import BadInput
from meshpost.text import quoted
from meshpost.units import MIB, MINUTE, exact_duration
from scheduler import plain_text
from scheduler.config.values import Duration
from scheduler.sentinels.following import Following
from scheduler.sentinels.line_probe import LineParams, LineProbe
from scheduler.sentinels.log_files import Position
from scheduler.sentinels.log_tail import LogTail
from scheduler.sentinels.paths import MTIME_STEP
from scheduler.sentinels.pattern import Pattern, aside
from scheduler.sentinels.prefilter import Prefilter
from scheduler.sentinels.probe import (
    RARELY,
    Evidence,
    FileEvents,
    Followed,
    ProbeContext,
    ProbeFailed,
    Trigger,
    path_warnings,
)
from scheduler.sentinels.text_encoding import Encoding

QUIET = 2  # Seconds for which a line with no end must stay as it is, to count.
WRITE_TIME = 0.1  # Seconds. A write sets a file's time before it adds to its size.
SHORTEST_STALL = 0.1  # Seconds.
LOOK_BACK = MIB  # The end of the old text, which is searched at arming.
LOOK_BACK_BUDGET = 0.5  # Seconds of CPU.
MAX_OLD_HITS = 20  # The newest, which are tested for an echo and a commit.


class LogParams(LineParams):
    path: str
    pattern: str = ""
    encoding: str | None = None
    stall: Duration | None = None
    from_start: bool = False


class LogProbe(LineProbe[LogParams]):
    params_type = LogParams
    every = RARELY
    is_confined = True
    time_to_finish = 5 * MINUTE

    def __init__(self, params: LogParams, context: ProbeContext, memory: dict[str, Any]) -> None:
        super().__init__(params, context, memory)
        self._watched = context.scope.resolve(params.path)
        self._events: FileEvents | None = None  # Once it listens.
        self._counts_at: dict[str, float] = {}  # For each unfinished line, by trio's clock.
        self.stall = params.stall
        if params.from_start:
            self.a_line = "A line"
        if not params.pattern:
            self.pattern = Pattern(r"\x00")  # No line has one.
        rules_out = Prefilter(self.pattern.typed).rules_out
        self._tail = LogTail(self._watched, Encoding.named(params.encoding), memory, rules_out)
        self._neighbours = Following()

    def words(self) -> list[str]:
        options = [f"--encoding={self.params.encoding}"] if self.params.encoding else []
        options += [f"--stall={exact_duration(self.stall)}"] if self.stall else []
        options += ["--from-start"] if self.params.from_start else []
        return options + self.words_for(self._watched.shown)

    def describe(self) -> str:
        shown, stall = self._watched.shown, self.stall and exact_duration(self.stall)
        if stall and not self.params.pattern:
            return f"{shown} to stop growing for {stall}"
        line = f"a line in {shown} that matches {quoted(self.params.pattern)}"
        return f"{line}, or a stall of {stall}" if stall else line

    async def arm(self, every: float) -> list[str]:
        params = self.params
        _check(params)
        try:
            end, unfinished, warnings = self._tail.begin(params.from_start)
        except ProbeFailed as error:
            raise BadInput(str(error)) from None
        # A half-written line is read whole later, unless its old half is a match already.
        if not params.from_start and await self.pattern.search(unfinished):
            self._tail.skip_to(end)
        await trio.sleep(MTIME_STEP)
        warnings += await self.check() if params.pattern else []
        warnings += [] if params.from_start else await self._look_back(end)
        return path_warnings(params.path, self._watched) + warnings

    async def look(self) -> Evidence | None:
        shown, found = self._watched.shown, self._watched.stat()  # Reading sets its access time.
        self.look_within = NEVER
        evidence = await self._read()
        if not evidence and await self._is_rewritten(found):
            evidence = await self._read()
        if evidence:
            return evidence
        self._neighbours.set(self._tail.neighbours())
        if self.memory["inode"] is None:
            self.seen = f"{shown} does not exist."
        elif half := self._tail.unfinished.get(self.memory["inode"]):
            self.seen = f"{plain_text.excerpt(half)} (this line has not ended yet)"
        elif "above" not in self.memory:
            old = self.memory.get("last")
            self.seen = f"{old} (from before arming)" if old else f"No new line in {shown}."
        elif self.seen is None:  # It was armed again.
            self.seen = self.memory["above"][-1]
        return await self._examine_quiet_lines()

    async def last_look(self) -> Evidence | None:
        if (evidence := await self.look()) or self.look_within == NEVER:
            return evidence
        await trio.sleep(self.look_within)
        return await self.look()

    def version(self) -> list[Any]:
        return self._tail.version()

    async def listen(self, trigger: Trigger) -> None:
        self._events = self.context.files
        async with trio.open_nursery() as tasks:
            tasks.start_soon(self._neighbours.run, self._events, trigger)
            await self._events.follow_closely(Followed((self._watched,), (self._watched,)), trigger)

    async def _look_back(self, end: Position) -> list[str]:
        """Warns if what is waited for may have happened already."""
        shown, old = (
            self._watched.shown,
            await aside(lambda: self._tail.lines_before(end, LOOK_BACK)),
        )
        if old and self.stall:
            self.memory["last"] = plain_text.excerpt(old[-1])
        try:
            hits = await aside(
                lambda: self.pattern.search_here(old, LOOK_BACK_BUDGET)[-MAX_OLD_HITS:]
            )
            found = await self.judge(old, hits[::-1], shown)
        except ProbeFailed as error:
            return [f"The old lines of {shown} were not searched: {error}"]
        if found is None:
            return []
        return [
            f"A line that is already in {shown} matches, and does not count: "
            f"{found.facts['line']!r}. To count old lines, use --from-start."
        ]

    async def _read(self) -> Evidence | None:
        with closing(self._tail.batches()) as batches:
            while (batch := await trio.to_thread.run_sync(lambda: next(batches, None))) is not None:
                if batch:
                    self.seen = plain_text.excerpt(batch[-1])
                    if evidence := await self._examine(batch):
                        return evidence
                    last = (self.memory.get("above", []) + batch[-2:])[-2:]
                    self.memory["above"] = [line[-plain_text.SHOWN :] for line in last]
        return None

    async def _is_rewritten(self, found: os.stat_result | None) -> bool:
        """A program that runs again may write the very same text, faster than a look."""
        if not (found and self._tail.has_only_new_time(found)):
            return False
        await trio.sleep(WRITE_TIME)
        if (later := self._watched.stat()) is None or later.st_size > found.st_size:
            return False
        is_written = self._events.was_written(self._watched) if self._events else None
        if is_written is None:  # `touch` sets the access time too.
            is_written = found.st_atime_ns < found.st_mtime_ns == found.st_ctime_ns
        self._tail.take_new_time(found, is_written)
        return is_written

    async def _examine_quiet_lines(self) -> Evidence | None:
        """They stay unread, so each is examined again, whole, if it goes on."""
        now, halves = trio.current_time(), list(self._tail.unfinished.values())
        hits = await self.pattern.search(halves) if halves else []
        waiting = (halves[index] for index, _ in hits)
        self._counts_at = {half: self._counts_at.get(half, now + QUIET) for half in waiting}
        for half, counts_at in self._counts_at.items():
            if counts_at <= now:
                if evidence := await self._examine([half]):
                    return evidence
                self._counts_at[half] = NEVER
        self.look_within = min(self._counts_at.values(), default=NEVER) - now
        return None

    async def _examine(self, batch: list[str]) -> Evidence | None:
        above = self.memory.get("above", [])  # An echo may be wrapped over two looks.
        hits = [(len(above) + index, match) for index, match in await self.pattern.search(batch)]
        return await self.judge(above + batch, hits, self._watched.shown, path=self._watched.shown)


def _check(params: LogParams) -> None:
    if params.stall is not None and params.stall < SHORTEST_STALL:
        raise BadInput(f"--stall must be at least {exact_duration(SHORTEST_STALL)}.")
    if params.pattern:
        return
    if "pattern" in params.model_fields_set:
        raise BadInput("The pattern '' needs no text to match. Name what the line says.")
    if params.stall is None:
        raise BadInput("A log sentinel needs a pattern, --stall, or both. Add one after the path.")
    if params.from_start or params.repo is not None or params.ignore:
        raise BadInput(
            "--from-start, --repo and --ignore bear only on a match. Give a pattern too."
        )


KIND = LogProbe
