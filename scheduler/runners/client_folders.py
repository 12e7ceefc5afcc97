"""The folders of a `client` agent on the host, to which its sentinels and attachments are kept."""

import os
from pathlib import Path

from envelope.address import split_local_part
from meshpost.errors import Refused
from meshpost.text import quoted
from scheduler.config import tools
from scheduler.config.agent_spec import FILES, TASKS, AgentSpec
from scheduler.runners.docker.bind_mounts import own_mounts, workspace_of


def working_folder(home: Path, agent: str, cwd: Path | None) -> Path:
    """Never the node's home: a client reads its own folder without asking, and the key is there."""
    if cwd and _real(cwd) != _real(home):
        return cwd
    return workspace_of(home, *split_local_part(agent))


def own_folders(home: Path, agent: str, spec: AgentSpec) -> list[Path]:
    working = working_folder(home, agent, spec.cwd)
    added = spec.client.added_folders if spec.client else ()
    kept = own_mounts(home, *split_local_part(agent))
    return [
        working,
        *(working / each for each in added),
        *(each.host for each in kept if each.container in (TASKS, FILES)),
    ]


def check_watched(home: Path, agent: str, spec: AgentSpec, kind: str, path: Path) -> None:
    """The node reads `path` as the operator, so the client's own checks would never see it."""
    tool = f"{tools.SENTINELS}.{kind}"
    if spec.client is None or tool in spec.tools:
        return
    folders = own_folders(home, agent, spec)
    if "\0" in str(path) or not any(_real(path).is_relative_to(_real(each)) for each in folders):
        raise Refused(
            f"{agent} can watch only its own folders ({', '.join(map(str, folders))}), and "
            f"{quoted(str(path))} leads out of them. {tools.how_to_name(tool)}"
        )


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a loop of links.
