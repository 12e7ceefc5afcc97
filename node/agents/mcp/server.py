"""The MCP server: a toolbox behind the SDK's two handlers for tools."""

import os
from contextlib import AsyncExitStack
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

from meshpost.errors import BadInput, MeshpostError
from meshpost.units import show_size
from node.agents.hooks import checkout
from node.agents.hooks.node_socket import token
from node.agents.mcp.following import SessionToolboxes
from node.agents.mcp.wire import MAX_LINE, Incoming, Outgoing, PendingAnswers
from node.agents.tools import Source, Toolbox, catalogue
from node.agents.tools.toolbox import explained

# Some clients show the model this alone, until it searches for a tool.
INSTRUCTIONS = "Mail, tasks, jobs and wake-ups between agents."
# Claude Code hides every other tool behind a search, which costs the model a step.
AT_HAND = ("send", "receive")


async def serve(
    agent: str | None, home: str | None, auto: bool = False, within: tuple[str, ...] = ()
) -> None:
    """Returns when the client closes stdin. Outside the repositories named it has no tools."""
    pending, owned = PendingAnswers(), AsyncExitStack()
    is_wanted = checkout.is_within(os.path.realpath("."), within)
    own = None if auto and not (agent or token()) else Toolbox(agent, home)
    of_sessions = SessionToolboxes(home, owned)
    if own:
        owned.push_async_exit(own)

    async def list_tools(_: ServerRequestContext[Any], __: object) -> types.ListToolsResult:
        # A client asks before its session has a name.
        tools = await own.tools() if own else catalogue.own(["*"]) if is_wanted else []
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=each.name,
                    description=each.description,
                    input_schema=each.schema,
                    _meta={"anthropic/alwaysLoad": True} if each.name in AT_HAND else None,
                )
                for each in tools
            ]
        )

    async def call_tool(
        context: ServerRequestContext[Any], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        async with pending.settling:
            pass  # This call may ask for the part after the one that has just been written.
        source = Source.of(params.meta or {})
        try:
            toolbox = own or await of_sessions.of(source)
        except MeshpostError as error:
            why = types.TextContent(type="text", text=explained(error))
            return types.CallToolResult(content=[why], is_error=True)
        answer = await toolbox.call(params.name, params.arguments or {}, source)
        if answer.no_such_tool:
            raise MCPError(types.INVALID_PARAMS, answer.text)
        await pending.expect(context.request_id, answer)
        content = types.TextContent(type="text", text=answer.text)
        return types.CallToolResult(content=[content], is_error=answer.is_error)

    server = Server(
        "meshpost",
        version=version("meshpost"),
        instructions=INSTRUCTIONS if is_wanted else None,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
    )
    incoming = Incoming(pending)
    async with owned, stdio_server(incoming, Outgoing(pending)) as (reading, writing):
        await server.run(reading, writing, server.create_initialization_options())
    if incoming.was_too_long:
        raise BadInput(
            f"A request on stdin is over {show_size(MAX_LINE)}, or has no end. MCP takes one JSON "
            "message on each line: let an MCP client run this command."
        )
