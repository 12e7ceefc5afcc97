"""Where an agent's container sees the host's folders. No I/O."""

from pathlib import Path
from typing import NamedTuple

from meshpost.home import Home
from scheduler.config.agent_spec import ARTIFACTS, FILES, TASKS, WORKSPACE, DockerSpec


class BindMount(NamedTuple):
    host: Path
    container: str
    readonly: bool = False


def workspace_of(home: Path, project: str, name: str) -> Path:
    return home / "workspaces" / project / name


def own_mounts(home: Path, project: str, name: str) -> list[BindMount]:
    """The folders that the node keeps for an agent. `name` is without its project."""
    return [
        BindMount(workspace_of(home, project, name), WORKSPACE),
        BindMount(home / "artifacts" / project, ARTIFACTS),
        BindMount(home / "tasks" / project / name, TASKS),
        BindMount(Home(home).attachments / project / name, FILES, readonly=True),
    ]


def bind_mounts_of(home: Path, project: str, name: str, docker: DockerSpec) -> list[BindMount]:
    """All that outlasts an activation: the agent's own folders, and its mounts."""
    mounts = [BindMount(each.source, each.target, each.readonly) for each in docker.mounts]
    return own_mounts(home, project, name) + mounts
