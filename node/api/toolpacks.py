"""Operations on the tools that toolpacks add."""

from typing import Any, TypedDict

from envelope.address import parse_name, split_local_part
from envelope.ports import NEVER
from meshpost.errors import NotFound, Refused, TimedOut
from node.api.arguments import Arguments, ByName, Duration, Json
from node.api.call import Call, operation
from scheduler.config import tools
from scheduler.state import agents, projects
from scheduler.toolpacks.calling import no_such_tool
from scheduler.toolpacks.pool import ToolpackPool
from scheduler.toolpacks.wire import Tool


class InProject(Arguments):
    project: str | None = None


class ListedTool(TypedDict):
    name: str
    description: str
    inputSchema: Json


@operation("tools")
async def list_tools(call: Call, args: InProject, toolpacks: ToolpackPool) -> list[ListedTool]:
    """The toolpacks' tools that the caller may use."""
    return [
        {"name": name, "description": tool.description, "inputSchema": tool.input_schema}
        for name, tool in (await _permitted(call, toolpacks, _project(call, args))).items()
    ]


class ToolCall(ByName, InProject):
    arguments: Json | None = None
    wait: Duration | None = None


class ToolResult(TypedDict):
    result: Any


@operation("tool.call")
async def call_tool(call: Call, args: ToolCall, toolpacks: ToolpackPool) -> ToolResult:
    """Calls a toolpack's tool, whose name an agent needs in its `tools`. After `wait` it fails
    with the code `timed-out`, and a tool that has begun goes on. Without `wait`, Python's
    `Client.call` gives up after 30 s.
    """
    pack, dot, function = args.name.strip().partition(".")
    name, arguments = pack.lower() + dot + function, args.arguments or {}
    project = _project(call, args)
    if not call.caller.is_operator:
        # A name that no agent has would have no allow-list.
        agents.named(call.db, call.caller.agent)
        call.check_tool(name)
    await call.log_if_admin()
    try:
        with call.clock.timeout_after(args.wait or NEVER):
            return {"result": await toolpacks.call(project, call.actor(), name, arguments)}
    except NotFound:
        raise no_such_tool(name, await _permitted(call, toolpacks, _project(call, args))) from None
    raise TimedOut(f"{name} has not answered in time. If it has begun, it goes on.")


class ListedPack(TypedDict):
    project: str
    file: str
    error: str | None


@operation("toolpacks")
async def list_packs(call: Call, args: InProject, toolpacks: ToolpackPool) -> list[ListedPack]:
    """A project's toolpacks. The operator sees every project's, unless one is named."""
    everything = call.caller.is_operator and args.project is None
    return [
        {"project": each.project, "file": str(each.path), "error": each.error}
        for each in await toolpacks.statuses(None if everything else _project(call, args))
    ]


async def load_afresh(toolpacks: ToolpackPool, project: str | None) -> list[str]:
    """Start the packs from their files again: one project's, or all. Says why any failed."""
    toolpacks.reload(project)
    return [each.error for each in await toolpacks.statuses(project) if each.error]


def _project(call: Call, args: InProject) -> str:
    own, typed = split_local_part(call.caller.agent)[0], args.project
    name = own if typed is None else parse_name(typed, "a project")
    if name != own and not call.caller.is_operator:
        raise Refused(f"{call.caller.agent} may use only the toolpacks of its project, {own}.")
    return projects.named(call.db, name).name


async def _permitted(call: Call, toolpacks: ToolpackPool, project: str) -> dict[str, Tool]:
    found = await toolpacks.tools(project)
    spec = call.plans.agent(call.db, call.caller.agent)
    return {n: tool for n, tool in found.items() if spec is None or tools.allows(spec.tools, n)}
