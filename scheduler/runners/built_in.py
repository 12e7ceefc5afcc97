"""`model` and `client` agents are run by meshpost's own commands, on the host or in a container."""

import os

from scheduler.config.spec import AgentSpec
from scheduler.runners.installation import MESHPOST


def as_launched(spec: AgentSpec) -> AgentSpec:
    """A client's keys go from the node's environment to its own. A model's runner asks for its."""
    if not (spec.model or spec.client):
        return spec
    meshpost = ("meshpost",) if spec.docker else MESHPOST
    command = [*meshpost, "run-model" if spec.model else "run-client"]
    secrets = spec.client.secrets if spec.client else []
    keys = {name: os.environ[name] for name in secrets if name in os.environ}
    return spec.model_copy(update={"command": command, "env": keys | spec.env})
