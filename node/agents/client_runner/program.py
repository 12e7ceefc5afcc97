"""A client's process: lines go in, and events come out.

Each pipe has a thread, which only hands steps to the main thread. So no pipe can block another.
"""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import IO, NamedTuple

from meshpost.errors import MeshpostError
from meshpost.text import quoted
from meshpost.units import HOUR, MIB, show_duration, show_size
from node.agents.client_runner.dialogue import Dialogue
from node.agents.client_runner.records import CommandLine, Event

MAX_EVENT = 32 * MIB  # An event may hold a tool's whole result, such as an image.
MAX_UNREAD = 1_000  # Lines for a client that asks and does not read.
STDERR_TAIL = 4_000  # Bytes.
SETUP_WAIT = 120  # Seconds for each answer before the prompt.
CANCEL_WAIT = EXIT_WAIT = 3  # Seconds.
PIPE_WAIT = 2  # Seconds. A child of the client may keep its stdout or stderr open for ever.


class ProcessExit(NamedTuple):
    status: int
    stderr: str


class Program:
    """The process stays in our session, so the node ends it along with the activation."""

    def __init__(self, path: str, dialogue: Dialogue) -> None:
        self._path, self._dialogue = path, dialogue
        self._steps: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._unwritten: SimpleQueue[bytes | None] = SimpleQueue()
        self._read_ahead = threading.Semaphore(2)
        self._awaited: str | None = None
        self._answer_by = self._end_by = self._last_line = float("inf")
        self._has_exited = self._has_no_more = self._is_cancelled = self._is_closed = False

    def soon(self, step: Callable[[], object]) -> None:
        """From any thread, or a signal's handler."""
        self._steps.put(step)

    def run(
        self, start: CommandLine, take: Callable[[Event], None], after_each: Callable[[], None]
    ) -> ProcessExit:
        process, tail = _spawn(self._path, start), bytearray()
        assert process.stdin and process.stdout and process.stderr
        self._unwritten.put(start.stdin.encode())
        copying = _thread(partial(_copy, process.stderr, tail))
        _thread(partial(self._write, process.stdin))
        _thread(partial(self._read, process.stdout, take))
        _thread(partial(self._await_exit, process))
        if self._dialogue.is_server:
            signal.signal(signal.SIGTERM, lambda *_: self.soon(self._cancel))
        try:
            while self._take_a_step():
                after_each()
        finally:
            process.terminate()
        if self._is_cancelled:
            raise SystemExit(128 + signal.SIGTERM)
        with suppress(subprocess.TimeoutExpired):
            process.wait(EXIT_WAIT)
        process.kill()
        copying.join(PIPE_WAIT)
        is_excused = self._dialogue.is_server and self._dialogue.is_over
        return ProcessExit(0 if is_excused else process.wait(), tail.decode(errors="replace"))

    def _take_a_step(self) -> bool:
        self._send()
        now = time.monotonic()
        if now >= self._answer_by:
            raise MeshpostError(
                f"{quoted(self._path)} did not answer `{self._awaited}` within "
                f"{show_duration(SETUP_WAIT)}. Run it by hand, as the node's user, to see what it "
                "waits for, and check that the client's args start its ACP mode."
            )
        silent_by = self._last_line + PIPE_WAIT if self._has_exited else now + HOUR
        if now >= min(self._end_by, silent_by) or (self._has_exited and self._has_no_more):
            return False
        with suppress(Empty):
            self._steps.get(timeout=min(self._answer_by, self._end_by, silent_by) - now)()
        return True

    def _send(self) -> None:
        dialogue, now = self._dialogue, time.monotonic()
        while dialogue.outgoing:
            self._unwritten.put(json.dumps(dialogue.outgoing.pop(0)).encode() + b"\n")
            if self._unwritten.qsize() > MAX_UNREAD:
                raise MeshpostError(
                    f"{quoted(self._path)} goes on asking, and reads no answer. Update it."
                )
        if dialogue.awaited != self._awaited:
            self._awaited = dialogue.awaited
            self._answer_by = now + SETUP_WAIT if dialogue.awaited else float("inf")
        if dialogue.is_over and not self._is_closed:
            self._is_closed = True
            self._unwritten.put(None)
            self._end_a_server_soon()

    def _end_a_server_soon(self) -> None:
        if self._dialogue.is_server:
            self._end_by = min(self._end_by, time.monotonic() + EXIT_WAIT)

    def _cancel(self) -> None:
        """A second signal, or one before the prompt, ends it at once."""
        wait = CANCEL_WAIT if not self._is_cancelled and self._dialogue.cancel() else 0
        self._is_cancelled, self._end_by = True, min(self._end_by, time.monotonic() + wait)

    def _write(self, stdin: IO[bytes]) -> None:
        with suppress(OSError), stdin:
            while (data := self._unwritten.get()) is not None:
                stdin.write(data)
                stdin.flush()

    def _read(self, stdout: IO[bytes], take: Callable[[Event], None]) -> None:
        while self._read_ahead.acquire() and (line := stdout.readline(MAX_EVENT + 1)):
            self.soon(partial(self._take_line, line, take))
        self.soon(self._note_the_end)

    def _take_line(self, line: bytes, take: Callable[[Event], None]) -> None:
        if len(line) > MAX_EVENT:
            raise MeshpostError(
                f"{quoted(self._path)} printed a line of more than {show_size(MAX_EVENT)}. "
                "Tell the agent to read less at a time."
            )
        event = None
        with suppress(ValueError, RecursionError):
            event = json.loads(line)
        if isinstance(event, dict):
            take(event)
        elif line.strip():
            os.write(2, line)  # A banner or a warning, which belongs in the log and not the reply.
            self._dialogue.read_junk(line.decode(errors="replace"))
        self._last_line = time.monotonic()
        self._read_ahead.release()

    def _note_the_end(self) -> None:
        self._has_no_more = True
        self._end_a_server_soon()

    def _await_exit(self, process: subprocess.Popen[bytes]) -> None:
        def note() -> None:
            self._has_exited, self._last_line = True, time.monotonic()

        process.wait()
        self.soon(note)


def _thread(work: Callable[[], None]) -> threading.Thread:
    (thread := threading.Thread(target=work, daemon=True)).start()
    return thread


def _spawn(program: str, start: CommandLine) -> subprocess.Popen[bytes]:
    try:
        return subprocess.Popen(
            [program, *start.args],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, **start.env},
        )
    except OSError as error:
        raise MeshpostError(
            f"Cannot start {quoted(program)}: {error.strerror}. Install it where the agent "
            "runs, or give its full path: `client: {name: NAME, path: PATH}`."
        ) from None


def _copy(stderr: IO[bytes], tail: bytearray) -> None:
    while data := os.read(stderr.fileno(), STDERR_TAIL):
        os.write(2, data)
        tail[:] = (tail + data)[-STDERR_TAIL:]
