"""What `doctor` can learn only from inside a running node."""

import os

import trio
from pydantic.alias_generators import to_camel

from meshpost.errors import BadInput
from node.api.call import Call, Json, operation
from node.config.load import load_node
from node.config.settings import NodeConfig, NodeSettings


@operation("checkup", operator=True)
async def checkup(call: Call) -> Json:
    running = call.node.config
    try:
        written = await trio.to_thread.run_sync(load_node, call.host.home.config)
    except BadInput:
        written = running
    started = call.host.settings.model_copy(update={"name": call.node.name})
    wanted = written.node.model_copy(update={"name": written.node.name or call.node.name})
    sections = [key for key in NodeConfig.model_fields if key != "node"]
    return {
        "needsReload": _changed(running, written, sections),
        "needsRestart": [
            f"node.{key}" for key in _changed(started, wanted, list(NodeSettings.model_fields))
        ],
        # Bytes, since an environment need not be UTF-8.
        "path": os.environb.get(b"PATH", b""),
        "dockerHost": os.environb.get(b"DOCKER_HOST", b""),
        "variables": [name for name, value in os.environb.items() if value],
    }


def _changed(old: object, new: object, keys: list[str]) -> list[str]:
    return [to_camel(key) for key in keys if getattr(old, key) != getattr(new, key)]
