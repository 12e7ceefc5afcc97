"""Claims on files, so that agents who share a checkout never edit the same one."""

import json
from pathlib import PurePosixPath
from typing import Annotated

from pydantic import Field

from scheduler.toolpacks import Call, Tick, ToolError, hook, tool

File = Annotated[str, Field(min_length=1, description="A path from the top of the checkout.")]


@tool
def take(call: Call, path: File) -> str:
    """Claim a file before you edit it. If it is taken, you are signalled when it becomes yours."""
    queues, path = _load(call), str(PurePosixPath(path))
    queue = queues.setdefault(path, [])
    if call.agent not in queue:
        queue.append(call.agent)
        _save(call, queues)
    if queue[0] == call.agent:
        return f"{path} is yours."
    call.signal("claim.queued", useful=True, data={"path": path})
    return f"{queue[0]} has {path}. Leave it alone until the signal claim.granted comes."


@tool
def release(call: Call, path: File) -> str:
    """Give up a file, or your place in the queue for it."""
    queues, path = _load(call), str(PurePosixPath(path))
    if call.agent not in queues.get(path, []):
        raise ToolError(f"You have no claim on {path}. See claims.show.")
    _keep(call, queues, path, [agent for agent in queues[path] if agent != call.agent])
    return f"Released {path}."


@tool
def show(call: Call) -> dict[str, list[str]]:
    """Each claimed file, with its holder and then those who wait for it."""
    return _load(call)


@hook
def free_abandoned(tick: Tick) -> None:
    """An agent that has failed, or was stopped or removed, must not hold up the rest."""
    able = {agent.name for agent in tick.agents.values() if agent.status in ("quiet", "running")}
    queues = _load(tick)
    for path, queue in list(queues.items()):
        if (kept := [agent for agent in queue if agent in able or agent == "user"]) != queue:
            _keep(tick, queues, path, kept)


def _keep(occasion: Call | Tick, queues: dict[str, list[str]], path: str, kept: list[str]) -> None:
    holder = queues.pop(path)[0]
    if kept:
        queues[path] = kept
        if kept[0] != holder:
            data = {"path": path, "message": f"{path} is yours now."}
            occasion.signal("claim.granted", to=kept[0], priority="P1", data=data)
    _save(occasion, queues)


def _load(occasion: Call | Tick) -> dict[str, list[str]]:
    file = occasion.folder / "claims.json"
    return json.loads(file.read_text()) if file.exists() else {}


def _save(occasion: Call | Tick, queues: dict[str, list[str]]) -> None:
    # A pack can be killed at any moment, so the file is replaced whole.
    draft = occasion.folder / "claims.new"
    draft.write_text(json.dumps(queues))
    draft.replace(occasion.folder / "claims.json")
