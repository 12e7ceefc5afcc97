"""The hook that Claude Code runs in the background, and that wakes it by exiting with 2."""

import fcntl
import os
import select
import signal
from contextlib import closing, suppress
from itertools import pairwise
from typing import Any

import psutil

from meshpost.errors import Refused
from meshpost.home import Home
from node.agents.hooks.dialects import AUTO
from node.agents.hooks.node_socket import NOBODY, NodeSocket, token
from scheduler.attached import processes

WAKE = 2
LOOK_EVERY = 1_000  # Milliseconds: for the client's end, and for a node that has come back.
NAME_WAIT = 10  # Seconds for the hook that runs beside this one to have the session named.
LOCK = "waiters.lock"  # In the home. It stays empty.
_STDERR = 2


def wait_for_doorbell(event: Any, agent: str | None, home: str | None) -> int:
    """The exit code. It outlasts a restart of the node, and not the end of its client."""
    signal.alarm(0)
    above = processes.above_shells(os.getppid())
    client = above if above and processes.client_in(above) == processes.CLAUDE else None
    if token() or event.get("agent_id") or not _runs_in_background(client):
        return 0
    session, parent, pipes = event.get("session_id"), os.getppid(), [_STDERR, *_input_of(client)]
    is_first = True
    while True:
        with suppress(OSError), closing((node := _connect(agent, session, home)).socket):
            is_first = False
            node.ask("hook.wait", session=session)
            if not _wait_on_node(parent, pipes, node):
                return 0
            if text := node.result()["text"]:
                os.write(_STDERR, f"{text}\n".encode())
            return WAKE if text else 0
        if is_first and not (client and _is_only_waiter(client, home)):
            return 0
        is_first = False
        if not _wait_on_node(parent, pipes, None):
            return 0


def _connect(agent: str | None, session: str | None, home: str | None) -> NodeSocket:
    if agent == AUTO:
        with closing((node := NodeSocket(NOBODY, home)).socket):
            found = node.call("hook.agent", session=session, wait=NAME_WAIT)
        if (agent := found["agent"]) is None:
            raise Refused(found["why"])
    return NodeSocket(agent, home)


def _runs_in_background(client: psutil.Process | None) -> bool:
    """`claude -p` waits for this hook as for any other, and has no idle time to be woken from.

    Its command line decides, since it keeps a CLAUDE_CODE_ENTRYPOINT that it has inherited.
    """
    if client is None:
        return os.environ.get("CLAUDE_CODE_ENTRYPOINT") != "sdk-cli"
    words = client.cmdline()
    if "--input-format=stream-json" in words or ("--input-format", "stream-json") in pairwise(
        words
    ):
        return True  # An editor or an SDK keeps it open between turns.
    return processes.is_terminal(client, 1) and not {"-p", "--print"} & set(words)


def _input_of(client: psutil.Process | None) -> list[int]:
    """Only to see it close: a client that an SDK has done with would wait 30 s for this hook."""
    if client and (processes.open_file(client, 0) or "").startswith("pipe:"):
        with suppress(OSError):
            return [os.open(f"/proc/{client.pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK)]
    return []


def _is_only_waiter(client: psutil.Process, home: str | None) -> bool:
    """A node that is down cannot dismiss the older ones, and each turn would leave two more."""
    try:
        lock = os.open(Home.find(home).path / LOCK, os.O_WRONLY | os.O_CREAT, 0o600)
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, client.pid)  # One byte for each client.
    except OSError:
        return False
    return True


def _wait_on_node(parent: int, pipes: list[int], node: NodeSocket | None) -> bool:
    """Until the node answers, or for one pause if it is away. False if the client has gone."""
    poll = select.poll()
    for pipe in pipes:
        poll.register(pipe, 0)  # A hang-up is reported whatever is asked for.
    if node:
        poll.register(node.socket, select.POLLIN)
    while True:
        ready = dict(poll.poll(LOOK_EVERY))
        if ready.keys() & pipes or os.getppid() != parent:
            return False
        if ready or node is None:
            return True
