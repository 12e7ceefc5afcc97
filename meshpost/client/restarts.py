"""How the calls of an activation or a job, which outlive their node, wait out its restart."""

import os
import time

from meshpost.client.steps import (
    RECONNECT_PAUSE,
    ConnectionLost,
    NeverBegan,
    Pause,
    Request,
    Steps,
)
from meshpost.errors import NodeDown, PeerDown
from meshpost.hints import Any

LONGEST_RESTART = 60  # Seconds.

# A call that was cut may have been carried out. These can be made again all the same.
KEYED = ("send", "ask", "task", "jobs.run", "step")
REPEATABLE = (
    *("self", "status", "agents", "peers", "tools", "operations", "memory.get", "wait"),
    *("receive", "ack", "boundary", "inbox", "thread", "files", "search", "trace", "progress"),
    *("outbox", "history", "signals", "activations", "logs", "timers", "channel.list", "done"),
    *("tasks", "tasks.show", "tasks.wait", "watch.list", "watch.wait"),
    *("jobs", "jobs.logs", "jobs.wait"),
    *("permission.ask", "permission.wait", "permission.withdraw"),
)


def insisting(request: Request) -> Steps[Any]:
    if request.op in KEYED and request.args.get("key") is None:
        request = request._replace(args=request.args | {"key": os.urandom(16).hex()})
    deadline, doubt = None, None
    while True:
        try:
            return (yield request)
        except PeerDown:
            raise
        except NodeDown as error:
            if isinstance(error, ConnectionLost) and not isinstance(error, NeverBegan):
                if request.op not in KEYED + REPEATABLE:
                    raise ConnectionLost(f"It may or may not have been done. {error}") from None
                if request.op == "boundary":
                    request = request._replace(args={"again": True})
                doubt = error
            deadline = deadline or time.monotonic() + LONGEST_RESTART
            if time.monotonic() > deadline:
                raise doubt or error from None
        yield Pause(RECONNECT_PAUSE)
