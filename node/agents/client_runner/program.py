"""A client's process: the prompt goes in, and events come out."""

import io
import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable
from typing import NamedTuple

from meshpost.errors import MeshpostError
from meshpost.text import quoted
from meshpost.units import MIB, show_size
from node.agents.client_runner.adapter import CommandLine, Event

MAX_EVENT = 32 * MIB  # An event may hold a tool's whole result, such as an image.
STDERR_TAIL = 4_000  # Bytes.
STDERR_WAIT = 2  # Seconds. A child of the client may keep its stderr open for ever.


class ProcessExit(NamedTuple):
    status: int
    stderr: str


def run(program: str, start: CommandLine, take: Callable[[Event], None]) -> ProcessExit:
    """The process stays in our session, so the node ends it along with the activation."""
    process = _spawn(program, start)
    assert process.stdout and isinstance(process.stderr, io.BufferedReader)
    tail = bytearray()
    copying = threading.Thread(target=_copy, args=(process.stderr.detach(), tail), daemon=True)
    copying.start()
    try:
        while line := process.stdout.readline(MAX_EVENT + 1):
            if len(line) > MAX_EVENT:
                raise MeshpostError(
                    f"{quoted(program)} printed a line of more than {show_size(MAX_EVENT)}. "
                    "Tell the agent to read less at a time."
                )
            if event := _event(line):
                take(event)
        process.wait()
    finally:
        process.terminate()
    copying.join(STDERR_WAIT)
    return ProcessExit(process.returncode, tail.decode(errors="replace"))


def _spawn(program: str, start: CommandLine) -> subprocess.Popen[bytes]:
    # From a file with no name, a prompt of any length needs nobody to feed it.
    with tempfile.TemporaryFile() as stdin:
        stdin.write(start.stdin.encode())
        stdin.seek(0)
        try:
            return subprocess.Popen(
                [program, *start.args],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, **start.env},
            )
        except OSError as error:
            raise MeshpostError(
                f"Cannot start {quoted(program)}: {error.strerror}. Install it where the agent "
                "runs, or give its full path: `client: {name: NAME, path: PATH}`."
            ) from None


def _event(line: bytes) -> Event | None:
    try:
        event = json.loads(line)
    except (ValueError, RecursionError):
        event = None
    if isinstance(event, dict):
        return event
    os.write(2, line)  # A banner or a warning, which belongs in the log and not in the reply.
    return None


def _copy(stderr: io.RawIOBase, tail: bytearray) -> None:
    while data := stderr.read(STDERR_TAIL):
        os.write(2, data)
        tail[:] = (tail + data)[-STDERR_TAIL:]
