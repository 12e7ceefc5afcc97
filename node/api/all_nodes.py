"""For a report that covers this node and each one that it administers."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypedDict, TypeVar

from meshpost.errors import MeshpostError
from meshpost.protocol.codec import Fields
from meshpost.text import flattened, shortened
from node.api.call import Call
from node.api.remote import NodeAnswer, Remote

MAX_ERROR = 300  # Characters.

Part = TypeVar("Part")


class Unreached(TypedDict):
    node: str
    error: str


class Gathered(NamedTuple, Generic[Part]):
    parts: dict[str, Part]  # By node.
    unreached: list[Unreached]


async def gather(
    call: Call, remote: Remote | None, op: str, read: Callable[[str, Fields], Part], /, **args: Any
) -> Gathered[Part]:
    """The others' own parts, each read with its node's name. With no `remote`, there are none."""
    # Their warnings would only repeat this node's.
    quietly = call._replace(warnings=[])
    answers = await remote.everywhere(quietly, op, here=True, **args) if remote else []
    return read_all(answers, read)


def read_all(answers: list[NodeAnswer], read: Callable[[str, Fields], Part]) -> Gathered[Part]:
    found = Gathered[Part]({}, [])
    for node, result, error in answers:
        try:
            if error is None:
                found.parts[node] = read(node, Fields(result))
        except MeshpostError as fault:
            error = f"Its answer cannot be read. {fault}"
        if error is not None:
            found.unreached.append({"node": node, "error": shortened(flattened(error), MAX_ERROR)})
    return found
