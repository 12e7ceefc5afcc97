"""What the engine is asked to make for an activation. No I/O."""

import hashlib
import posixpath
from collections.abc import Iterable
from typing import Any

from scheduler.config.agent_spec import ACTIVATION, SOCKET_FOLDER, WORKSPACE
from scheduler.runners.docker.bind_mounts import BindMount
from scheduler.runners.runner import INPUT, Launch

NODE_LABEL, AGENT_LABEL = "meshpost.node", "meshpost.agent"
ACTIVATION_LABEL = "meshpost.activation"
# A task's checkout belongs to the node's user, and git refuses another user's unless told so.
_ANY_OWNER = {
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "safe.directory",
    "GIT_CONFIG_VALUE_0": "*",
}


def fingerprint(*parts: bytes) -> str:
    return hashlib.blake2b(b"\0".join(parts), digest_size=8).hexdigest()


def container_name(node: str, agent: str) -> str:
    """The same for each activation, so that the engine itself refuses a second one at a time."""
    return f"meshpost-{agent.replace('/', '-')}-{fingerprint(node.encode(), agent.encode())}"


def container_config(
    launch: Launch, node: str, binds: Iterable[BindMount], socket_name: str, own_user: str
) -> dict[str, Any]:
    """The body of the engine's `POST /containers/create`."""
    spec, docker = launch.spec, launch.spec.docker
    assert docker
    environment = {
        "HOME": WORKSPACE,  # The user is seldom one that the image knows.
        "TINI_KILL_PROCESS_GROUP": "1",  # The init passes TERM to the command's children too.
        **(_ANY_OWNER if docker.user else {}),
        **spec.env,
        **docker.env,
        "MESHPOST_SOCKET": posixpath.join(SOCKET_FOLDER, socket_name),
        "MESHPOST_TOKEN": launch.token,
        "MESHPOST_AGENT": launch.agent,
        "MESHPOST_ACTIVATION": launch.activation,
        "MESHPOST_INPUT": posixpath.join(ACTIVATION, posixpath.basename(INPUT)),
    }
    mounts = [
        {"Type": "bind", "Source": str(host), "Target": target, "ReadOnly": readonly}
        for host, target, readonly in binds
    ]
    return {
        "Image": docker.image,
        "Cmd": spec.command,
        "Env": [f"{name}={value}" for name, value in environment.items()],
        "User": docker.user or own_user,
        "WorkingDir": WORKSPACE,
        "Labels": {
            NODE_LABEL: node,
            AGENT_LABEL: launch.agent,
            ACTIVATION_LABEL: launch.activation,
        },
        "OpenStdin": True,
        "StdinOnce": True,
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": {
            "Init": True,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "Mounts": mounts,
            "NetworkMode": docker.network or "default",
            "Memory": docker.memory or 0,
            "MemorySwap": docker.memory or 0,  # Memory and swap together: so, no swap.
            "NanoCpus": round((docker.cpus or 0) * 1e9),
            "PidsLimit": docker.pids,
            # The activation's own log has a cap, and the engine's would have none.
            "LogConfig": {"Type": "none"},
        },
    }
