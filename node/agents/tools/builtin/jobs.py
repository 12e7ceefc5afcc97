"""The tools for jobs: `run`, and `jobs` to list them, read a log or cancel one."""

from typing import Annotated

from pydantic import Field, WithJsonSchema

from meshpost.errors import BadInput, NotFound
from meshpost.records import Json
from meshpost.text import flattened, quoted, shortened
from meshpost.units import show_duration
from node.agents.tools import pages
from node.agents.tools.arguments import Texts, Unlisted
from node.agents.tools.declaring import RemoteTool, ToolUser, builtin
from node.agents.tools.reading import Answer
from node.agents.tools.wording import in_quotes, listing
from scheduler.config import tools

NAME = 60  # Characters of a command that name its job.

_AS_TEXT = WithJsonSchema({"type": "string"})  # It costs fewer tokens. A list is taken too.


@builtin("run", tools.RUN)
class Run(RemoteTool):
    """Run a long sh job; its end is mailed."""

    grant = tools.REMOTE_RUN
    command: Annotated[str | list[str], _AS_TEXT]
    slot: str | None = None
    fail_on: str | None = None
    stall: str | None = None
    lifetime: Unlisted[str | None] = Field(None, alias="for")
    collect: Annotated[Texts, _AS_TEXT] = None

    async def perform(self, caller: ToolUser, answer: Answer) -> str:
        words, name = self.command, None
        if isinstance(words, str):
            if not words.strip():
                raise BadInput("Give `command`, as you would type it in a shell.")
            name, words = shortened(flattened(words), NAME), ["sh", "-c", words]
        terms = self.model_dump(exclude={"command", "on"}, exclude_none=True)
        job = await self.acting(caller).client.run(words, name=name, **terms)
        return f"{_line(job.to_json())} Its end comes as mail, so do not poll."


@builtin("jobs", tools.RUN)
class Jobs(RemoteTool):
    """List jobs, or read one's log."""

    grant = tools.REMOTE_RUN
    id: str | None = None
    cancel: bool = False

    async def perform(self, caller: ToolUser, answer: Answer) -> str:
        caller = self.acting(caller)
        if self.id is None:
            if self.cancel:
                raise BadInput("Give the `id` of the job to cancel. With no arguments, this lists.")
            listed = [each.to_json() for each in await caller.client.jobs()]
            lines = [_line(each) for each in listed if caller.is_own(each["owner"])]
            return listing(lines, "`meshpost jobs` shows all.") or "You have no open jobs."
        job = await caller.client.show_job(self.id)
        if not caller.is_own(job.to_json()["owner"]):
            raise NotFound(f"You have no job {quoted(self.id)}. With no arguments, this lists.")
        if self.cancel:
            return _line((await caller.client.cancel_job(job.id)).to_json())
        room = answer.reader.page // 2
        page = await caller.client.call("jobs.logs", id=job.id, after=-room)
        text = page["text"] + page["unfinished"]
        while text and pages.size(text) > room:
            text = text[len(text) // 8 + 1 :]
        output = f"The end of its output: {in_quotes(text, room)}" if text else "No output."
        return f"{_line(page['job'])}\n{output}"


def _line(job: Json) -> str:
    line = f"Job {job['id']}, {in_quotes(job['name'])}: {job['state']}"
    if job["state"] == "queued" and job["slot"]:
        line += f" for the slot {job['slot']}"
    if job["seconds"]:
        line += f", {show_duration(job['seconds'])}"
    return f"{line}. Reason: {in_quotes(job['reason'])}" if job["reason"] else f"{line}."
