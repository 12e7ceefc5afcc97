"""`watch done DIR`: a valid DONE in a folder. Each task has one of these."""

import os
from stat import S_ISREG
from typing import Any

import trio

from meshpost.done_file import DONE, DRAFT, REPORT
from meshpost.errors import BadInput
from meshpost.units import MINUTE, show_size
from scheduler.config.section import Section
from scheduler.runners.passing_errors import is_passing
from scheduler.sentinels.done_fields import MAX_DONE, Unfinished, fields_of, summary_of
from scheduler.sentinels.paths import MTIME_STEP, version_of
from scheduler.sentinels.probe import (
    Evidence,
    Probe,
    ProbeContext,
    ProbeFailed,
    Trigger,
    path_warnings,
)

GRACE = 3  # Seconds that a DONE may stay unreadable and unchanged.
RETRY = 0.05


class Params(Section):
    dir: str


class Done(Probe[Params]):
    params_type = Params
    every = 5 * MINUTE  # File events have a slow check of their own.
    is_confined = True

    def __init__(self, params: Params, context: ProbeContext, memory: dict[str, Any]) -> None:
        super().__init__(params, context, memory)
        self._folder = context.scope.resolve(params.dir)
        self._done = self._folder.child(DONE)

    def words(self) -> list[str]:
        return [self._folder.shown]

    def describe(self) -> str:
        return f"a {DONE} in {self._folder.shown}"

    async def arm(self, every: float) -> list[str]:
        if (found := self._folder.stat()) and S_ISREG(found.st_mode):
            raise BadInput(f"{self._folder.shown} is a file. Name the folder that will get {DONE}.")
        if not found and self._folder.path.name == DONE:
            return [f"This waits for {self._done.shown}. Name the folder, without {DONE}."]
        if (old := self._version()) is None:
            return path_warnings(self.params.dir, self._folder)
        self.memory["old"] = old
        await trio.sleep(MTIME_STEP)
        return [f"{self._done.shown} is there already, and does not count. Only a new one will."]

    async def listen(self, trigger: Trigger) -> None:
        await self.context.files.follow(self._done, trigger)

    async def look(self) -> Evidence | None:
        tried, since = None, 0.0
        while (version := self._version()) not in (None, self.memory.get("old")):
            if version != tried:
                tried, since = version, trio.current_time()
            try:
                fields = self._fields()
            except BadInput as error:
                self.seen = f"{self._done.shown} {error}"
                if not isinstance(error, Unfinished) or trio.current_time() - since >= GRACE:
                    raise ProbeFailed(self.seen) from None
                await trio.sleep(RETRY)
            else:
                return self.evidence(fields)
        self.seen = f"Only the {DONE} from before arming." if version else self._progress()
        return None

    def evidence(self, fields: dict[str, Any]) -> Evidence:
        return Evidence(summary_of(self._folder.shown, fields), fields, self._report())

    def _version(self) -> list[int] | None:
        return version_of(self._done.stat(of_link=True))

    def _fields(self) -> dict[str, Any]:
        content = self._read(DONE, MAX_DONE + 1)
        if len(content) > MAX_DONE:
            raise BadInput(f"is over {show_size(MAX_DONE)}. Put the details in {REPORT}.")
        return fields_of(content)

    def _report(self) -> str:
        try:
            return self._read(REPORT, self.context.body_limit).decode("utf-8-sig", "replace")
        except BadInput:  # The work has ended all the same.
            return ""

    def _read(self, name: str, most: int) -> bytes:
        try:
            if (watched := self._folder.inside(name)) is None:
                raise BadInput("is a link out of its folder. Write the file itself there.")
            # Asked first, since merely opening a pipe or a device has effects.
            if (found := watched.stat()) and not S_ISREG(found.st_mode):
                raise BadInput("is not a regular file. Replace it with one.")
            descriptor = watched.open()
            try:
                return os.read(descriptor, most)
            finally:
                os.close(descriptor)
        except OSError as error:
            if is_passing(error):
                raise
            raise Unfinished(f"cannot be read: {error.strerror}.") from None

    def _progress(self) -> str:
        if self._folder.stat() is None:
            return f"{self._folder.shown} does not exist."
        there = [name for name in (REPORT, DRAFT) if self._folder.child(name).stat()]
        return f"No {DONE}" + (f", only {' and '.join(there)}." if there else ".")


KIND = Done
