"""Where an agent's container sees the host's folders, and paths from one view to the other.

No I/O, so no link is followed. A container can leave a link to anywhere in what it may write:
whoever opens a host path on its behalf must check that the resolved path still maps back.
"""

import posixpath
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from scheduler.agent_spec import ARTIFACTS, TASKS, WORKSPACE, DockerSpec


class Place(NamedTuple):
    host: Path
    container: str
    readonly: bool = False


def own_places(home: Path, project: str, name: str) -> list[Place]:
    """The folders that the node keeps for an agent. `name` is without its project."""
    return [
        Place(home / "workspaces" / project / name, WORKSPACE),
        Place(home / "artifacts" / project, ARTIFACTS),
        Place(home / "tasks" / project / name, TASKS),
    ]


def places_of(home: Path, project: str, name: str, docker: DockerSpec) -> list[Place]:
    """All that outlasts an activation: the agent's own folders, and its mounts."""
    mounts = [Place(each.source, each.target, each.readonly) for each in docker.mounts]
    return own_places(home, project, name) + mounts


def to_host(places: Iterable[Place], path: str) -> Path | None:
    """None if only the container has `path`. A relative one starts at /workspace."""
    inside = PurePosixPath(posixpath.normpath("/" + posixpath.join(WORKSPACE, path).lstrip("/")))
    holding = [each for each in places if inside.is_relative_to(each.container)]
    # A mount hides what an outer one has at its target.
    place = max(holding, key=lambda each: len(each.container), default=None)
    return place and place.host / inside.relative_to(place.container)


def to_container(places: Iterable[Place], path: Path) -> str | None:
    """None if the container cannot see the host's `path`."""
    places, path = list(places), Path(posixpath.normpath(path))
    for place in places:
        if path.is_relative_to(host := posixpath.normpath(place.host)):
            inside = str(place.container / path.relative_to(host))
            if (back := to_host(places, inside)) and posixpath.normpath(back) == str(path):
                return inside
    return None
