"""One activation of a `model` agent: its settings, key, stored conversation and tools."""

import ctypes
import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any

from pydantic_ai.messages import INVALID_JSON_KEY
from pydantic_ai.tools import ToolDefinition

from meshpost.client.asynchronous import AsyncClient
from meshpost.errors import BadInput, MeshpostError
from node.agents.model_runner.container_tools import CONTAINER_TOOLS, attachment_reader
from node.agents.model_runner.loop import ModelLoop, Result, SavedStep
from node.agents.model_runner.provider import Provider
from node.agents.tools import Tool, Toolbox
from scheduler.config import tools
from scheduler.config.model_spec import ModelSpec

MAX_RESULT = 32_000  # Bytes of one tool's result. With a small context, about a sixth of that.
MIN_RESULT = 2_000
_PR_SET_DUMPABLE = 4
# The node refuses these to a model agent, since they reach the whole machine.
_UNCONFINED = ("pid", "tmux", "git", "http", "cmd")


async def run(prompt: str, warn: Callable[[str], None]) -> str:
    """Returns the model's last text. `warn` gets a line before each retry of a request."""
    _hide_own_memory()
    async with AsyncClient() as client:
        about, begun = await client.call("self"), await client.call("model.begin")
        spec, allowed = (about["settings"][each] for each in ("model", "tools"))
        spec = ModelSpec.model_validate(spec)
        provider = Provider(spec, begun["key"], begun["baseUrl"], warn)
        room = max(MIN_RESULT, min(MAX_RESULT, spec.context_tokens // 2))

        async def store(step: SavedStep) -> None:
            await client.call("step", memory=step.memory, note=step.note, **step.cost.for_step())

        async with Toolbox(page=room) as toolbox:
            model_tools = ModelTools(
                toolbox,
                await toolbox.tools(),
                allowed,
                about["inContainer"],
                room,
                about.get("files"),
            )
            memory = (await client.call("memory.get"))["content"]
            return await ModelLoop(spec, provider, model_tools, store).run(memory, prompt)


def _hide_own_memory() -> None:
    """The shell tool runs as the same user, and could otherwise read the key through /proc."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_DUMPABLE, 0, 0, 0, 0)


class ModelTools:
    """meshpost's tools, the toolpacks', and in a container the file and shell tools."""

    def __init__(
        self,
        toolbox: Toolbox,
        offered: Sequence[Tool],
        allowed: Sequence[str],
        in_container: bool,
        room: int,
        files: str | None,
    ) -> None:
        """`room` is the most bytes in one result. `files` is the folder of its attachments."""
        self._toolbox, self._room = toolbox, room
        taken = {each.name for each in offered}
        on_host = {"read_attachment": attachment_reader(files)} if files else {}
        self._container_tools = {
            name: tool
            for name, tool in (CONTAINER_TOOLS if in_container else on_host).items()
            if tools.allows(allowed, tool.permission) and name not in taken
        }
        offered = [_confined(each) for each in offered]
        offered += [
            Tool(n, inspect.getdoc(t) or n, t.offered()) for n, t in self._container_tools.items()
        ]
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
            if name in self._container_tools:
                text = await self._container_tools[name].read(arguments).run(self._room)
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
    """A small model does better with an enum, for which the MCP server's list has no room."""
    if tool.name == "watch":
        kind, args = (tool.schema["properties"][each] for each in ("kind", "args"))
        listed = kind.pop("description").partition(": ")[2].split("; ")
        barred = () if "on" in tool.schema["properties"] else _UNCONFINED
        usages = [each for each in listed if each.split()[0] not in barred]
        kind["enum"], args["description"] = [e.split()[0] for e in usages], "; ".join(usages)
    return tool
