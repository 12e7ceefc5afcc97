"""The hook that Claude Code runs in the background, and that wakes it by exiting with 2."""

import os
import select
import signal
from contextlib import suppress
from typing import Any

from node.agents.hooks.node_socket import NodeSocket, token

WAKE = 2
LOOK_EVERY = 1_000  # Milliseconds: for the client's end, and for a node that has come back.
_STDERR = 2


def wait_for_doorbell(event: Any, agent: str | None, home: str | None) -> int:
    """The exit code. It outlasts a restart of the node, and not the end of its client."""
    if token() or event.get("agent_id") or not _runs_in_background():
        return 0
    session, parent = event.get("session_id"), os.getppid()
    node: NodeSocket | None = NodeSocket(agent, home)
    signal.alarm(0)
    while True:
        with suppress(OSError):
            node = node or NodeSocket(agent, home)
            node.ask("hook.wait", session=session)
            if not _wait_on_node(parent, node):
                return 0
            if text := node.result()["text"]:
                os.write(_STDERR, f"{text}\n".encode())
            return WAKE if text else 0
        if node:
            node.socket.close()
        node = None
        if not _wait_on_node(parent, None):
            return 0


def _runs_in_background() -> bool:
    """`claude -p` waits for this hook as for any other, and has no idle time to be woken from."""
    return os.environ.get("CLAUDE_CODE_ENTRYPOINT") != "sdk-cli"


def _wait_on_node(parent: int, node: NodeSocket | None) -> bool:
    """Until the node answers, or for one pause if it is away. False if the client has gone."""
    poll = select.poll()
    poll.register(_STDERR, 0)  # A hang-up is reported whatever is asked for.
    if node:
        poll.register(node.socket, select.POLLIN)
    while True:
        ready = dict(poll.poll(LOOK_EVERY))
        if _STDERR in ready or os.getppid() != parent:
            return False
        if ready or node is None:
            return True
