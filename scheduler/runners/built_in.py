"""`model` and `client` agents are run by meshpost's own commands, on the host or in a container."""

import os
import sys

from scheduler.spec import AgentSpec


def as_launched(spec: AgentSpec) -> AgentSpec:
    """Keys go from the node's environment to the runner's, and are stored nowhere."""
    inner = spec.model or spec.client
    if inner is None:
        return spec
    meshpost = ["meshpost"] if spec.docker else [sys.executable, "-P", "-m", "node"]
    command = [*meshpost, "run-model" if spec.model else "run-client"]
    keys = {name: os.environ[name] for name in inner.secrets if name in os.environ}
    return spec.model_copy(update={"command": command, "env": keys | spec.env})
