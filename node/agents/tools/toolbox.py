"""One agent's tools: listing them, and calling one. A result carries the urgent signals too."""

import json
import os
import tempfile
from contextlib import suppress
from functools import partial
from typing import Self

import anyio

from envelope.address import USER
from meshpost.client.asynchronous import AsyncClient
from meshpost.client.mail import checked
from meshpost.client.steps import Request
from meshpost.errors import BadInput, MeshpostError, NodeDown, NotFound, Refused
from meshpost.protocol.codec import Fields
from meshpost.records import Json
from meshpost.text import did_you_mean, quoted
from node.agents.hooks.dialects import MAIN_AGENT_TOOLS, NOT_FOR_SUBAGENTS
from node.agents.tools import catalogue, pages
from node.agents.tools.arguments import LONGEST_WAIT
from node.agents.tools.catalogue import Tool
from node.agents.tools.declaring import BUILTIN, ToolUser
from node.agents.tools.reading import Answer, Reader
from node.agents.tools.source import MAIN_AGENT, Source

LONGEST_CALL = LONGEST_WAIT + 5
LONGEST_LISTING = 7  # Seconds. Codex gives a server 10 to start.
TOO_LARGE = (
    f"The node did not copy the files within {LONGEST_CALL} s, so this may not have been sent. "
    "Attach less, or run the meshpost command with --attach, which has no such limit."
)


class NoSuchTool(BadInput):
    pass


class _Client(AsyncClient):
    """Keeps its warnings for the model, which does not see stderr."""

    def __init__(
        self, agent: str | None, home: str | os.PathLike[str] | None, warnings: dict[str, None]
    ) -> None:
        super().__init__(agent, home)
        self._warnings = warnings

    async def _request(self, request: Request, closings: int) -> Fields:
        """The node reads files as the user, and no client's sandbox or permissions bind it."""
        if request.args.get("attach") or request.args.get("repo"):
            within = [request.args.get("cwd"), tempfile.gettempdir(), "/tmp"]
            folders = [each for each in within if each not in (None, "/")]
            request = request._replace(args=request.args | {"within": folders})
        return await super()._request(request, closings)

    def _warn(self, sentence: str, kind: type[Warning]) -> None:
        self._warnings[sentence] = None


class Toolbox:
    """Acts as `agent`, or as the environment's activation. `page`: the bytes in a result."""

    def __init__(
        self,
        agent: str | None = None,
        home: str | os.PathLike[str] | None = None,
        page: int = pages.PAGE,
    ) -> None:
        self._warnings: dict[str, None] = {}  # In order, each once, until the next result.
        connect = partial(_Client, agent, home, self._warnings)
        self.client: AsyncClient = connect()
        self._reader = Reader(connect, page)
        self._registered = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._reader.aclose()
        await self.client.aclose()

    async def tools(self) -> list[Tool]:
        """A client asks once, so a node that is down must not leave it with no tools."""
        offered = catalogue.own(["*"])
        with anyio.move_on_after(LONGEST_LISTING), suppress(MeshpostError):
            caller = await self._caller()
            offered = catalogue.own(caller.allowed)
            offered += [
                Tool(name, each["description"] or each["name"], each["inputSchema"])
                for name, each in (await _from_toolpacks(caller)).items()
            ]
        return offered

    async def call(self, name: str, arguments: Json, source: Source = MAIN_AGENT) -> Answer:
        """A failure is an answer too, with `is_error` set."""
        return await self._answer(name, arguments, source)

    async def urgent(self) -> Answer:
        """The pending P1 signals alone, for after a tool that is not meshpost's. Perhaps empty."""
        return await self._answer(None, {}, MAIN_AGENT)

    async def _answer(self, name: str | None, arguments: Json, source: Source) -> Answer:
        answer, caller = Answer(self._reader, source), None
        try:
            with anyio.move_on_after(LONGEST_CALL) as deadline:
                try:
                    caller = await self._caller()
                    if name is not None:
                        answer.text = await _perform(caller, name, arguments, answer)
                except MeshpostError as error:
                    self._registered &= not isinstance(error, NotFound)
                    if name is not None:
                        answer.text, answer.is_error = explained(error), True
                        answer.no_such_tool = source.is_mcp and isinstance(error, NoSuchTool)
                if caller and not (
                    answer.no_such_tool or answer.ends_turn or answer.parts or answer.urgent
                ):
                    if source.is_subagent is None and name not in MAIN_AGENT_TOOLS:
                        await caller.announce_urgent(answer)
                    elif not source.is_subagent:
                        await caller.add_urgent(answer)
            await anyio.lowlevel.checkpoint()
        except BaseException:
            await answer.withdraw()
            raise
        if deadline.cancelled_caught and name and not (answer.text or answer.parts):
            answer.text = "The node did not answer in time. Check it with: meshpost status"
            if arguments.get("attach"):
                answer.text = TOO_LARGE
            answer.is_error = True
        mail = pages.shown(caller.node, answer.parts) if caller and answer.parts else ""
        blocks = [answer.urgent, mail]
        blocks.insert(len(blocks) if name == "receive" else 0, answer.text)
        answer.text = "\n\n".join(filter(None, [*blocks, *self._warnings]))
        self._warnings.clear()
        return answer

    async def _caller(self) -> ToolUser:
        """Asked at each call, since the node may have come up or reloaded since the last."""
        about = await self.client.call("self")
        agent, in_activation = about["agent"], about["activation"] is not None
        if not (self._registered or in_activation or agent == USER):
            with suppress(Refused):  # A project's file describes it.
                await self.client.call("agents.add", name=agent)
            self._registered = True
        allowed = about["settings"].get("tools", ["*"])
        return ToolUser(self.client, agent, about["node"], in_activation, allowed)


async def _perform(caller: ToolUser, name: str, given: Json, answer: Answer) -> str:
    if answer.source.is_subagent and name in MAIN_AGENT_TOOLS:
        raise Refused(NOT_FOR_SUBAGENTS)
    if name in BUILTIN:
        return await BUILTIN[name].tool.read(given).perform(caller, answer)
    return await _call_toolpack(caller, name, given)


async def _from_toolpacks(caller: ToolUser) -> dict[str, Json]:
    if not caller.in_activation:
        return {}
    found = {each["name"]: each for each in await caller.client.call("tools")}
    return {safe: found[name] for safe, name in catalogue.safe_names(found).items()}


async def _call_toolpack(caller: ToolUser, name: str, given: Json) -> str:
    known = await _from_toolpacks(caller)
    if name not in known:
        names = [*(each.name for each in catalogue.own(caller.allowed)), *known]
        advice = did_you_mean(name, names, f"Yours are: {', '.join(names[:30])}.")
        raise NoSuchTool(f"There is no tool {quoted(name)}. {advice}")
    called = {"name": known[name]["name"], "arguments": checked(given), "wait": LONGEST_WAIT}
    result = (await caller.client.call("tool.call", **called))["result"]
    return result if result and isinstance(result, str) else json.dumps(result, ensure_ascii=False)


def explained(error: MeshpostError) -> str:
    if type(error) is NodeDown:
        return f"{error}\nIf you cannot, ask your user to. Then call this tool again."
    return str(error)
