"""Where an agent's container sees the host's folders. No I/O."""

from pathlib import Path
from typing import NamedTuple

from scheduler.config.agent_spec import ARTIFACTS, TASKS, WORKSPACE, DockerSpec


class Place(NamedTuple):
    host: Path
    container: str
    readonly: bool = False


def workspace_of(home: Path, project: str, name: str) -> Path:
    return home / "workspaces" / project / name


def own_places(home: Path, project: str, name: str) -> list[Place]:
    """The folders that the node keeps for an agent. `name` is without its project."""
    return [
        Place(workspace_of(home, project, name), WORKSPACE),
        Place(home / "artifacts" / project, ARTIFACTS),
        Place(home / "tasks" / project / name, TASKS),
    ]


def places_of(home: Path, project: str, name: str, docker: DockerSpec) -> list[Place]:
    """All that outlasts an activation: the agent's own folders, and its mounts."""
    mounts = [Place(each.source, each.target, each.readonly) for each in docker.mounts]
    return own_places(home, project, name) + mounts
