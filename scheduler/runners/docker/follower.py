"""What a shim runs for a container: it starts it, passes its stdin and output on, and waits.

It exits with the container's status. TERM goes to the container, and KILL after the grace. So
the output is kept, and the time limit holds, while the node is down.
"""

import os
import signal
import sys
import threading
from contextlib import suppress
from pathlib import Path

from meshpost.errors import MeshpostError
from scheduler.runners.docker.engine import Engine

DRAIN_WAIT = 10  # Seconds for the last of the output to arrive once the container has ended.


def follow(engine: Engine, container: str, grace: float) -> int:
    # Two connections: closing one with unread stdin in it would lose the end of the output.
    printed, stdin = engine.attach(container, "stdout", "stderr"), engine.attach(container, "stdin")
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])  # Before any thread starts.
    draining = threading.Thread(target=printed.drain, daemon=True)
    draining.start()
    engine.start(container)
    threading.Thread(target=stdin.feed, args=(sys.stdin.buffer.read(),), daemon=True).start()
    threading.Thread(target=_end_at_term, args=(engine, container, grace), daemon=True).start()
    status = engine.wait(container)
    draining.join(DRAIN_WAIT)
    return status


def _end_at_term(engine: Engine, container: str, grace: float) -> None:
    signal.sigwait([signal.SIGTERM])
    with suppress(MeshpostError):
        engine.signal(container, "SIGTERM")
        threading.Event().wait(grace)
        engine.signal(container, "SIGKILL")


def main(address: str, container: str, grace: str, error_file: str) -> int:
    """The engine's own errors go to `error_file`, since any status may be the container's."""
    try:
        return follow(Engine(address), container, float(grace))
    except MeshpostError as error:
        Path(error_file).write_text(str(error), "utf-8", "replace")
        return 1


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))
