"""`watch file PATH [--changed]`: a file or folder that exists, or that changes."""

from typing import Any

import trio

from meshpost.units import MINUTE, show_time
from scheduler.config.section import Section
from scheduler.sentinels.paths import MTIME_STEP, version_of
from scheduler.sentinels.probe import Evidence, Probe, ProbeContext, Trigger, path_warnings

LAST_TIME = 253_402_300_799  # The end of the year 9999. A file can claim any time.


class Params(Section):
    path: str
    changed: bool | None = None


class File(Probe[Params]):
    params_type = Params
    every = 5 * MINUTE  # File events have a slow check of their own.
    is_confined = True

    def __init__(self, params: Params, context: ProbeContext, memory: dict[str, Any]) -> None:
        super().__init__(params, context, memory)
        self._watched = context.scope.resolve(params.path)

    def words(self) -> list[str]:
        return [self._watched.shown, *(["--changed"] if self.params.changed else [])]

    def describe(self) -> str:
        return f"{self._watched.shown} to {'change' if self.params.changed else 'exist'}"

    async def arm(self, every: float) -> list[str]:
        found = self._watched.stat()
        if found and self.params.changed:
            self.memory["was"] = version_of(found)
            await trio.sleep(MTIME_STEP)
        return path_warnings(self.params.path, self._watched)

    async def listen(self, trigger: Trigger) -> None:
        await self.context.files.follow(self._watched, trigger)

    async def look(self) -> Evidence | None:
        found, was, path = self._watched.stat(), self.memory.get("was"), self._watched.shown
        if version_of(found) == was:
            self.seen = f"{path} {'has not changed' if found else 'does not exist'}."
            return None
        if found is None:
            return Evidence(f"{path} was removed.", {"path": path, "change": "removed"})
        modified = show_time(min(max(found.st_mtime, 0), LAST_TIME))
        facts = {"path": path, "size": found.st_size, "modifiedAt": modified}
        if not self.params.changed:
            return Evidence(f"{path} exists.", facts)
        change = "modified" if was else "created"
        return Evidence(f"{path} was {change}.", facts | {"change": change})


KIND = File
