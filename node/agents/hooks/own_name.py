"""`hook --auto`: asking the node which agent this session is."""

import os
from contextlib import suppress

from meshpost.errors import MeshpostError
from node.agents.hooks import checkout
from node.agents.hooks.dialects import DIALECTS, END, PROMPT, START, TOOL, Json, as_text
from node.agents.hooks.nearest import folder_of
from node.agents.hooks.node_socket import NOBODY, NodeSocket


def folder(client: str, event: Json) -> str:
    return os.path.realpath(folder_of(client, event) or ".")


def ask(client: str, event: Json, home: str | None, role: str | None, chosen: str | None) -> Json:
    """The result of `hook.open`, or nothing if this event is no agent's.

    `chosen` is from the client's environment. Its shell acts as that agent, so the rest must too.
    """
    moment, session = DIALECTS[client].moment(event), as_text(event.get("session_id"))
    if not (moment and session):
        return {}
    if chosen:
        if moment in (START, PROMPT):
            with suppress(MeshpostError):  # A file describes it.
                NodeSocket(chosen, home).call("agents.add", name=chosen)
        return {"agent": chosen}
    where = folder(client, event)
    opening = {
        "client": client,
        "session": session,
        "folder": _valid(where),
        "branch": _valid(checkout.branch(where) or ""),
        "role": role,
        "source": as_text(event.get("source")),
    }
    try:
        node = NodeSocket(NOBODY, home)
    except OSError:
        from node.agents.hooks import missed

        missed.leave(home, opening, has_ended=moment == END)
        raise
    # At a start, even after compaction, the model no longer has what it was told.
    tell = {START: "always", PROMPT: "once", TOOL: "once"}.get(moment)
    return dict(node.call("hook.open", **opening, tell=tell, ends=moment == END))


def _valid(name: str) -> str:
    return os.fsencode(name).decode(errors="replace")
