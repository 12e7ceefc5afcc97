"""An agent as the rest of the mesh sees it."""

from typing import Any, NamedTuple

from envelope.address import MAX_NAME, is_local_part
from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields
from meshpost.units import LAST_TIME

MAX_AGENTS = 10_000  # On one node.
IDLE, BUSY, FAILED, STOPPED, OFFLINE = "idle", "busy", "failed", "stopped", "offline"

# Topics: one of this node's agents changed; a peer or one of its agents did.
OWN_STATUS, PEER_STATUS = "own status", "peer status"


class AgentStatus(NamedTuple):
    agent: str
    role: str | None
    status: str
    since: float  # By the agent's own node's clock. It also tells one busy period from the next.
    # Told only of an agent with a role, for those who choose among them.
    load: int = 0  # Its unread messages.
    paused: bool = False  # Its project is not running.
    attached: bool = False
    tasks: int = 0  # Those that it has yet to finish, but for any that have stalled.

    def to_wire(self) -> dict[str, Any]:
        wire = self._asdict()
        return {name: wire[name] for name in wire if wire[name] or name not in self._field_defaults}

    @classmethod
    def from_wire(cls, wire: Fields) -> "AgentStatus":
        status = cls(
            wire.need("agent", str),
            wire.get("role", str),
            wire.need("status", str),
            min(max(wire.need("since", float), 0), LAST_TIME),
            max(wire.get("load", int) or 0, 0),
            bool(wire.get("paused", bool)),
            bool(wire.get("attached", bool)),
            max(wire.get("tasks", int) or 0, 0),
        )
        too_long = max(len(status.role or ""), len(status.status)) > MAX_NAME
        if too_long or not is_local_part(status.agent):
            raise Malformed("An agent's status has a bad name.")
        return status


class StatusNews(NamedTuple):
    """What changed among a node's agents. `whole` news replaces all that was known."""

    revision: int
    whole: bool
    agents: list[AgentStatus]
