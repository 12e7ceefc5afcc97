"""What a shim keeps of its command's output, in bounded memory and disk."""

import os
from contextlib import suppress

from scheduler.shim import files
from scheduler.shim.files import Exit, Request
from scheduler.shim.logs import CutLog, JobLog

STDERR_TAIL = 1_000  # Bytes. With the reason before it, it fits in a receipt.
QUIET = 1  # Seconds for which a line with no end must stay as it is, to count.


class Output:
    def __init__(self, request: Request) -> None:
        self.reason: str | None = None  # To end the command.
        self._reply, self._reply_limit = bytearray(), request.reply_limit
        self._stderr = b""
        self._log = (JobLog if request.is_job else CutLog)(request.log_limit)
        self._fail_on = None
        if request.fail_on:
            from scheduler.shim.fail_on import FailOn  # Only such a job pays for `re`.

            self._fail_on = FailOn(request.fail_on)

    def take_own_errors(self) -> None:
        """The node's stderr may be a pipe, which someone reads to its end."""
        os.dup2(0, 2)
        with suppress(OSError):
            os.dup2(os.open(files.LOG, os.O_WRONLY | os.O_APPEND), 2)

    def add_stdout(self, data: bytes) -> None:
        self._log.write(data)
        if self._reply_limit is not None:
            room = self._reply_limit - len(self._reply)
            self._reply += data[:room]
            if data[room:].strip(b"\n"):  # Newlines at the end are not sent, so they do not count.
                self.reason = files.LONG_REPLY
        if self._fail_on and self._fail_on.feed(data):
            self.reason = files.MATCHED

    def add_stderr(self, data: bytes) -> None:
        self._log.write(data)
        self._stderr = (self._stderr + data[-STDERR_TAIL:])[-STDERR_TAIL:]

    def at_rest(self, seconds: float) -> None:
        if seconds >= QUIET and self._fail_on and self._fail_on.try_unfinished():
            self.reason = files.MATCHED

    def close(self, end: Exit) -> None:
        self.at_rest(QUIET)
        self._log.close()
        end.reply, end.stderr = bytes(self._reply), self._stderr
        warnings = [self._log.warning]
        if self._fail_on:
            end.line = self._fail_on.line
            warnings.append(self._fail_on.warning)
        end.warning = " ".join(filter(None, warnings)) or None
