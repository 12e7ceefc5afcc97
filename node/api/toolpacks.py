"""Operations on the tools that toolpacks add."""

from envelope.address import parse_name, split_local_part
from envelope.ports import NEVER
from meshpost.errors import NotFound, Refused, TimedOut
from node.api.call import Call, Json, operation
from scheduler.config import tools
from scheduler.state import agents, projects
from scheduler.toolpacks.calling import no_such_tool
from scheduler.toolpacks.wire import Tool


@operation("tools")
async def list_tools(call: Call) -> list[Json]:
    return [
        {"name": name, "description": tool.description, "inputSchema": tool.input_schema}
        for name, tool in (await _permitted(call)).items()
    ]


@operation("tool.call")
async def call_tool(call: Call) -> Json:
    pack, dot, function = call.args.need("name", str).strip().partition(".")
    name, arguments = pack.lower() + dot + function, call.args.get("arguments", dict) or {}
    project = _project(call)
    if not call.caller.is_operator:
        # A name that no agent has would have no allow-list.
        agents.named(call.db, call.caller.agent)
        call.check_tool(name)
    try:
        with call.node.clock.timeout_after(call.duration("wait") or NEVER):
            result = await call.node.toolpacks.call(project, call.actor(), name, arguments)
            return {"result": result}
    except NotFound:
        raise no_such_tool(name, await _permitted(call)) from None
    raise TimedOut(f"{name} has not answered in time. If it has begun, it goes on.")


@operation("toolpacks")
async def list_packs(call: Call) -> list[Json]:
    """The operator sees every project's, unless one is named."""
    everything = call.caller.is_operator and call.args.get("project", str) is None
    return [
        {"project": each.project, "file": str(each.path), "error": each.error}
        for each in await call.node.toolpacks.standings(None if everything else _project(call))
    ]


async def load_afresh(call: Call, project: str | None) -> Json:
    """Start the packs from their files again: one project's, or all. Says which failed."""
    call.node.toolpacks.reload(project)
    standings = await call.node.toolpacks.standings(project)
    return {"toolpackErrors": [each.error for each in standings if each.error]}


def _project(call: Call) -> str:
    own, typed = split_local_part(call.caller.agent)[0], call.args.get("project", str)
    name = own if typed is None else parse_name(typed, "a project")
    if name != own and not call.caller.is_operator:
        raise Refused(f"{call.caller.agent} may use only the toolpacks of its project, {own}.")
    return projects.named(call.db, name).name


async def _permitted(call: Call) -> dict[str, Tool]:
    found = await call.node.toolpacks.tools(_project(call))
    spec = call.node.mail.plans.agent(call.db, call.caller.agent)
    return {n: tool for n, tool in found.items() if spec is None or tools.allows(spec.tools, n)}
