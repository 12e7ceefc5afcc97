"""The tools that finish work: `done` and `end_turn`."""

from collections.abc import Sequence

from pydantic import Field

from envelope.address import USER
from meshpost.client.tasks import what_the_giver_hears
from meshpost.errors import Refused
from meshpost.records import Json
from node.agents.tools.arguments import Texts
from node.agents.tools.declaring import BuiltinTool, ToolUser, builtin
from node.agents.tools.reading import Answer
from node.agents.tools.wording import left_out, one_of
from scheduler.config import tools


@builtin("done", tools.DONE)
class Done(BuiltinTool):
    """Finish your task."""

    run: str = Field(description="Run or task id")
    blocked: bool = False
    notes: str | None = None
    commit: str | None = None
    report: str | None = None
    attach: Texts = None

    async def perform(self, caller: ToolUser, answer: Answer) -> str:
        if caller.agent == USER:
            tasks = [each async for each in caller.client.pages("tasks", taken=True)]
            own = [
                each[n]
                for each in tasks
                if caller.is_own(each["worker"])
                for n in ("id", "run")
                if n in each
            ]
            self.run = one_of(own, self.run, "open task")
        if self.attach:
            ended = await caller.client.done(**self.model_dump())
        else:  # Without files, the client's `done` would also write in any folder that is named.
            ended = await caller.client.call("done", **self.model_dump(exclude={"attach"}))
        told = f"The task is {ended['status']}. {what_the_giver_hears(ended)}"
        return told + left_out(ended.get("warnings", ()))


@builtin("end_turn", tools.WAIT, tools.SUBMIT)
class EndTurn(BuiltinTool):
    """End your turn; mail wakes you."""

    report: str = Field("", description="Only to submit the whole project")

    @classmethod
    def narrow(cls, schema: Json, allowed: Sequence[str]) -> None:
        if not tools.allows(allowed, tools.SUBMIT):
            del schema["properties"]["report"]
        elif not tools.allows(allowed, tools.WAIT):
            schema["required"] = ["report"]

    async def perform(self, caller: ToolUser, answer: Answer) -> str:
        if answer.reader.has_only_copy:
            raise Refused("Your turn has not ended: read this first, then end it again.")
        text = "Your turn is over: stop now."
        if self.report.strip():
            project = await caller.client.submit(self.report)
            text = f"The project {project['name']} is submitted. {text}"
        elif caller.agent != USER:  # The node keeps no turns for the operator.
            await caller.client.wait()
        answer.ends_turn = True
        return text
