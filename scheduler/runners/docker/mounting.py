"""Makes an agent's folders, and refuses the mounts that would hand it the node or the engine."""

import os
from collections.abc import Iterable
from pathlib import Path

from envelope.address import split_local_part
from meshpost.errors import MeshpostError
from scheduler.config.agent_spec import ACTIVATION, SOCKET_FOLDER
from scheduler.runners.docker.bind_mounts import BindMount, own_mounts
from scheduler.runners.runner import INPUT, Launch

_USUAL_ENGINE = Path("/var/run/docker.sock")


def prepare(
    launch: Launch, home: Path, guest_socket: Path, engine: str, others: Iterable[str] = ()
) -> list[BindMount]:
    """Everything to mount for this activation. The engines are named as in DOCKER_HOST."""
    assert launch.spec.docker
    binds = own_mounts(home, launch.project, split_local_part(launch.agent)[1])
    shared = [home / each.host.relative_to(home).parts[0] for each in binds]
    sockets = [_USUAL_ENGINE, *_sockets([engine]), *filter(os.path.exists, _sockets(others))]
    try:
        for bind in binds:
            bind.host.mkdir(parents=True, exist_ok=True)
            # For any `user`. On the host, the home's own mode keeps others out.
            bind.host.chmod(0o755 if bind.readonly else 0o777)
        for mount in launch.spec.docker.mounts:
            mount.source.stat()
            source = mount.source.resolve()
            if danger := _danger(mount.source, source, home, shared, sockets):
                raise MeshpostError(
                    f"The mount {str(mount.source)!r} {danger}. Mount only what the agent needs."
                )
            binds.append(BindMount(source, mount.target, mount.readonly))
    except OSError as error:
        raise MeshpostError(
            f"Cannot mount {str(error.filename)!r}: {error.strerror}. Make it, or check the "
            "agent's docker.mounts."
        ) from None
    return [
        *binds,
        BindMount((launch.folder / INPUT).parent.absolute(), ACTIVATION, readonly=True),
        BindMount(guest_socket.parent, SOCKET_FOLDER, readonly=True),
    ]


def _sockets(addresses: Iterable[str]) -> list[Path]:
    parts = (each.partition("://") for each in addresses)
    return [Path("/", path) for scheme, _, path in parts if scheme.endswith("unix")]


def _danger(
    typed: Path, source: Path, home: Path, shared: Iterable[Path], sockets: Iterable[Path]
) -> str | None:
    real_home = home.resolve()
    if real_home.is_relative_to(source):
        return "holds the node's home, with its key and all its mail"
    if source.is_relative_to(real_home):
        first = source.relative_to(real_home).parts[0]
        if first.startswith("node.") or first in ("runs", "guest", "files", "attachments"):
            return "is private to the node"
    if any(each.resolve().is_relative_to(source) for each in sockets):
        return "holds the Docker socket, which would give the agent this machine"
    for folder in shared:
        if typed.is_relative_to(folder) and source != folder.resolve() / typed.relative_to(folder):
            return "goes through a link that an agent may have made"
    return None
