"""The part of `meshpost connect`'s settings that an activation needs."""

from node.agents.connect import settings
from node.agents.connect.settings import Identity
from node.agents.hooks.dialects import DIALECTS, TOOL, Json


def server() -> Json:
    return settings.mcp_server(Identity())


def hooks(client: str) -> Json:
    """Only the tool boundary: the scheduler knows who is busy, and starts the next turn itself."""
    moments, table = DIALECTS[client].moments, settings.hooks(client, Identity())
    return {event: groups for event, groups in table.items() if moments[event] == TOOL}
