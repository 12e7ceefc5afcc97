"""Waits for several tasks, and tells of all their results at once."""

from collections import Counter

from pydantic import Field

from meshpost.text import counted
from meshpost.units import DAY
from scheduler.config.section import Section
from scheduler.ports import GivenTasks
from scheduler.sentinels import notices
from scheduler.sentinels.probe import Evidence, Probe, Trigger

MAX_TASKS = 1_000
NAMED = 3  # Of the tasks that have yet to end.


class TasksParams(Section):
    ids: list[str] = Field(min_length=1, max_length=MAX_TASKS)


class TasksProbe(Probe[TasksParams]):
    params_type = TasksParams
    every = 600
    lifetime = DAY  # As long as a task's.
    is_confined = True

    def words(self) -> list[str]:
        return list(self.memory.get("ids", self.params.ids))

    def describe(self) -> str:
        ids = self.words()
        return f"{counted(len(ids), 'task') if ids[1:] else 'the task ' + ids[0]} to end"

    async def arm(self, every: float) -> list[str]:
        """A part of an id may match another task later, so the whole ones are kept."""
        found = (self._tasks.find(self.context.store.db, typed) for typed in self.params.ids)
        self.memory["ids"] = list(dict.fromkeys(found))
        return []

    async def look(self) -> Evidence | None:
        db, ids = self.context.store.db, self.words()
        if moving := self._tasks.moving(db, ids):
            more = f" and {len(moving) - NAMED:,} more" if moving[NAMED:] else ""
            self.seen = f"{len(moving):,} of {len(ids):,} to go: {', '.join(moving[:NAMED])}{more}."
            return None
        results, self.files, of_files = self._tasks.results(db, ids)
        tally = Counter(each.state for each in results)
        states = ", ".join(f"{count:,} {state}" for state, count in tally.items())
        summary = f"Results of {counted(len(ids), 'task')}: {states}. {of_files}".rstrip()
        sections = [(f"[{each.id}, {each.state}, {each.worker}]", each.text) for each in results]
        body = notices.together(sections, self.context.body_limit - len(summary))
        listed = [{"id": each.id, "state": each.state, "worker": each.worker} for each in results]
        return Evidence(summary + body, {"tasks": listed})

    async def listen(self, trigger: Trigger) -> None:
        topics = self._tasks.topics(self.context.store.db, self.words())
        await self.context.store.until(topics, lambda tx: trigger())

    @property
    def _tasks(self) -> GivenTasks:
        assert self.context.tasks is not None
        return self.context.tasks


KIND = TasksProbe
