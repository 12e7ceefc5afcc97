"""What a runner prints: a capped log, the reply from stdout, and the end of stderr."""

from contextlib import suppress
from typing import BinaryIO

from envelope.message import utf8_size
from meshpost.units import show_size
from scheduler.runners.runner import LOG, Launch, Outcome

STDERR_TAIL = 1_000  # Bytes. With the reason before it, it fits in a receipt.
# Seconds between reads once the log is full, so that a flood cannot keep the node busy.
FLOOD_PAUSE = 0.005


class Output:
    """Takes any amount of output in bounded memory and disk. It must be closed."""

    def __init__(self, launch: Launch) -> None:
        self.log_is_full = False
        self.reply_is_too_long = False
        self._launch = launch
        self._room = launch.log_limit
        self._reply = bytearray()
        self._tail = b""
        self._log: BinaryIO | None = None
        # The log is a convenience: a full disk does not fail the work.
        with suppress(OSError):
            self._log = (launch.folder / LOG).open("wb")

    def add_stdout(self, data: bytes) -> None:
        self._add_to_log(data)
        if self._launch.spec.reply == "stdout":
            room = self._launch.reply_limit - len(self._reply)
            self._reply += data[:room]
            # Newlines at the end are not sent, so they do not count.
            if data[room:].strip(b"\n"):
                self.reply_is_too_long = True

    def add_stderr(self, data: bytes) -> None:
        self._add_to_log(data)
        self._tail = (self._tail + data[-STDERR_TAIL:])[-STDERR_TAIL:]

    def add_note(self, line: str) -> None:
        """A line of the node's own, for the log alone."""
        self._add_to_log(f"[meshpost: {line}]\n".encode(errors="replace"))

    def outcome(self, failure: str | None) -> Outcome:
        """How the run went, given the runner's own one-line reason if it failed."""
        reply = self._reply.decode(errors="replace").rstrip("\n")
        # A replacement character is longer than the byte that it replaces.
        if self.reply_is_too_long or utf8_size(reply) > self._launch.reply_limit:
            failure = (
                f"It printed more than the {show_size(self._launch.reply_limit)} that a reply "
                "may hold. Print less, or raise limits.body."
            )
        if failure is None:
            return Outcome(None, reply)
        tail = self._tail.decode(errors="replace").strip()
        return Outcome(f"{failure}\n{tail}" if tail else failure)

    def close(self) -> None:
        log, self._log = self._log, None
        if log is not None:
            with suppress(OSError):
                log.close()

    def _add_to_log(self, data: bytes) -> None:
        if self.log_is_full:
            return
        if len(data) > self._room:
            self.log_is_full = True
            note = f"\n[meshpost: the log was cut at {show_size(self._launch.log_limit)}]\n"
            data = data[: self._room] + note.encode()
        self._room -= len(data)
        if self._log is not None:
            try:
                self._log.write(data)
                self._log.flush()
            except OSError:
                self.close()
