"""Carrying out the call of an admin, as the local socket does a client's."""

import logging
import os
from pathlib import Path
from typing import Any

from envelope.address import USER, is_local_part
from envelope.card import Card
from mesh.peers.peers import Peer
from meshpost.errors import Malformed, MeshpostError
from meshpost.protocol.codec import Fields, decode, encode
from node.api.call import Admin, Caller
from node.api.dispatch import Dispatcher, find_operation
from scheduler.attached.leases import Lessee

HELLO = "hello"  # As on a connection, it gives the node's name and features.
log = logging.getLogger(__name__)


async def perform(dispatcher: Dispatcher, peer: Peer, request: bytes) -> bytes:
    try:
        return encode(await _answer(dispatcher, peer, decode(request)))
    except MeshpostError as known:
        error = known
    except Exception as unknown:
        await dispatcher.store.stop_if_fatal(unknown)
        log.exception("a call from %s failed", peer.name)
        error = MeshpostError(
            f"That met a fault in meshpost. See {dispatcher.node_name}'s node.log."
        )
    message = str(error).encode(errors="backslashreplace").decode()
    return encode({"error": {"code": error.code, "message": message}})


async def _answer(dispatcher: Dispatcher, peer: Peer, request: Fields) -> dict[str, Any]:
    name, agent = request.need("op", str), request.need("agent", str)
    if not is_local_part(agent):
        raise Malformed("A call names its caller wrongly.")
    if name == HELLO:
        card = dispatcher.part(Card)
        return {"result": {"node": card.name, "features": sorted(card.features)}}
    admin = Admin(peer.number, peer.name, agent, request.each("grants", str))
    operation, given = find_operation(name), request.get("args", dict) or {}
    if "cwd" in operation.arguments.declared:  # The caller's own folder means nothing here.
        given["cwd"] = _from_home(Fields(given).get("cwd", str))
    if name == "project.add" and (file := Fields(given).get("file", str)):
        given["file"] = _from_home(file)
    # Its leases outlast the call, and end when their time does.
    call = dispatcher.call(Caller(USER, admin=admin), Lessee(f"admin {peer.number}", 0))
    result = await dispatcher.perform(operation, call, Fields(given))
    ignored = dispatcher.ignored(operation, Fields(given))
    return {"result": result, "warnings": call.warnings, **ignored}


def _from_home(path: str | None) -> str:
    return str(Path.home() / os.path.expanduser(path or "."))  # noqa: PTH111
