"""An exposed agent's card. Anyone who can reach the gateway may read it, so it says little."""

from importlib.metadata import version

from a2a.types import a2a_pb2 as wire
from a2a.utils.constants import PROTOCOL_VERSION_1_0, TransportProtocol

_MODES = ["text/plain", "application/json", "*/*"]


def card_of(agent: str, url: str) -> wire.AgentCard:
    bearer = wire.HTTPAuthSecurityScheme(scheme="Bearer", description="From this node's operator.")
    return wire.AgentCard(
        name=agent,
        description=f"The agent {agent}, through meshpost. A request may be held for approval.",
        version=version("meshpost"),
        supported_interfaces=[
            wire.AgentInterface(
                url=url, protocol_binding=each.value, protocol_version=PROTOCOL_VERSION_1_0
            )
            for each in (TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON)
        ],
        capabilities=wire.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"bearer": wire.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[wire.SecurityRequirement(schemes={"bearer": wire.StringList()})],
        default_input_modes=_MODES,
        default_output_modes=_MODES,
        skills=[
            wire.AgentSkill(
                id="task",
                name="Take a task",
                description="Takes a task as text, data and files, and returns a report and files.",
                tags=["task"],
            )
        ],
    )
