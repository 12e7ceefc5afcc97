"""All the tools of a model agent: meshpost's, its toolpacks', and in a container the workbench."""

import inspect
from collections.abc import Sequence
from typing import Any

from pydantic_ai.messages import INVALID_JSON_KEY
from pydantic_ai.tools import ToolDefinition

from meshpost.errors import BadInput, MeshpostError
from node.agents.model_runner.loop import Result
from node.agents.model_runner.workbench import JOBS
from node.agents.tools import Tool, Toolbox
from scheduler.config import tools

# The node refuses these to a model agent, since they reach the whole machine.
_UNCONFINED = ("pid", "tmux", "git", "http", "cmd")


class Toolkit:
    def __init__(
        self,
        toolbox: Toolbox,
        offered: Sequence[Tool],
        allowed: Sequence[str],
        in_container: bool,
        room: int,
    ) -> None:
        """`room` is the most bytes in one result."""
        self._toolbox, self._room = toolbox, room
        taken = {each.name for each in offered}
        self._jobs = {
            name: job
            for name, job in JOBS.items()
            if in_container and tools.allows(allowed, job.permission) and name not in taken
        }
        offered = [_confined(each) for each in offered]
        offered += [Tool(n, inspect.getdoc(j) or n, j.offered()) for n, j in self._jobs.items()]
        # Strict schemas would make every optional argument a required one.
        self.definitions = [
            ToolDefinition(name=name, description=text, parameters_json_schema=schema, strict=False)
            for name, text, schema in offered
        ]

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        """Whatever became of the call, its result carries the P1 signals that came meanwhile."""
        text, failed = "", False
        try:
            if INVALID_JSON_KEY in arguments:
                raise BadInput("The arguments are not one JSON object. Call again with one.")
            if name in self._jobs:
                text = await self._jobs[name].read(arguments).run(self._room)
        except (MeshpostError, OSError, ValueError) as error:
            text, failed = f"Error: {error}", True
        answer = await (self._toolbox.urgent() if text else self._toolbox.call(name, arguments))
        more = f"Error: {answer.text}" if answer.is_error else answer.text
        return Result(
            "\n\n".join(filter(None, (text, more))),
            must_be_read=failed or answer.is_error or bool(answer.parts),
            ends_turn=answer.ends_turn,
            once_stored=answer.handed_over,
        )


def _confined(tool: Tool) -> Tool:
    if tool.name == "watch":
        kind, args = (tool.schema["properties"][each] for each in ("kind", "args"))
        kind["enum"] = [each for each in kind["enum"] if each not in _UNCONFINED]
        usages = args["description"].split("; ")
        args["description"] = "; ".join(e for e in usages if e.split()[0] in kind["enum"])
    return tool
