"""The log of a command, within a limit. A full disk does not fail the work."""

import fcntl
import os
from contextlib import suppress

from scheduler.shim.files import LOG

LONGEST_BAR = 16 * 1024  # Bytes. A longer line is not taken back when it is redrawn.

_BLOCK = 64 * 1024
_GAP_START, _GAP_END, _DIGITS = b"\n[meshpost: ", b" bytes are left out here]\n", 15
_GAP = len(_GAP_START) + _DIGITS + len(_GAP_END)


class Log:
    def __init__(self, limit: int) -> None:
        self.warning: str | None = None
        self._limit, self._file, self._size = limit, -1, 0
        with suppress(OSError):
            self._file = os.open(LOG, os.O_RDWR | os.O_CREAT, 0o666)
            self._size = os.fstat(self._file).st_size

    def write(self, data: bytes) -> None:
        try:
            self._add(data)
        except OSError as error:
            self.warning = f"Some of its output could not be logged: {error.strerror}."

    def close(self) -> None:
        pass

    def _add(self, data: bytes) -> None:
        while data:
            written = os.pwrite(self._file, data, self._size)
            self._size, data = self._size + written, data[written:]


class CutLog(Log):
    """An activation's. It only grows, since readers follow it by the byte."""

    def _add(self, data: bytes) -> None:
        if (room := self._limit - self._size) >= len(data):
            super()._add(data)
        elif room >= 0:
            super()._add(data[:room] + b"\n[meshpost: the log was cut at limits.runnerLog]\n")


class JobLog(Log):
    """It keeps its first half and its end, and of a line that `\\r` redraws, the last state."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._line = 0  # Bytes since the last newline.
        self._returned = b""  # A `\r` that the next byte will explain.
        self._left_out = 0

    def close(self) -> None:
        with suppress(OSError):
            os.fsync(self._file)

    def _add(self, data: bytes) -> None:
        data, self._returned = self._returned + data, b"\r" * data.endswith(b"\r")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            if b"\r" in data:
                data = self._redraw(data)
            step = max(self._limit // 8, 1)
            for piece in (data[at : at + step] for at in range(0, len(data), step)):
                if self._size + len(piece) > self._limit:
                    self._drop_the_middle()
                super()._add(piece)
                after = piece.rpartition(b"\n")[2]
                self._line = len(after) + (self._line if len(after) == len(piece) else 0)
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def _redraw(self, data: bytes) -> bytes:
        lines = [line.rstrip(b"\r").rpartition(b"\r") for line in data.split(b"\n")]
        kept = b"\n".join(last for _, _, last in lines)
        if lines[0][1] and self._line > min(LONGEST_BAR, self._limit // 8):
            return b"\n" + kept
        if lines[0][1]:
            self._size, self._line = self._size - self._line, 0
            os.ftruncate(self._file, self._size)
        return kept

    def _drop_the_middle(self) -> None:
        head, kept = self._limit // 2, self._limit // 4
        self._left_out += self._size - kept - head - (_GAP if self._left_out else 0)
        for at in range(0, kept, _BLOCK):
            block = os.pread(self._file, _BLOCK, self._size - kept + at)
            os.pwrite(self._file, block, head + _GAP + at)
        os.pwrite(self._file, b"%s%*d%s" % (_GAP_START, _DIGITS, self._left_out, _GAP_END), head)
        self._size = head + _GAP + kept
        os.ftruncate(self._file, self._size)


def read_job_log(path: str, limit: int, start: int, most: int) -> tuple[bytes, int]:
    """Some of it, and where that begins: later than `start`, if that has been left out.

    A place counts the bytes that are left out too, so it stays good. A negative one is from the
    end. Raises BlockingIOError while the shim writes.
    """
    with open(path, "rb", buffering=0) as log:
        fcntl.flock(log, fcntl.LOCK_SH | fcntl.LOCK_NB)
        head, size, left_out = limit // 2, os.fstat(log.fileno()).st_size, 0
        gap = os.pread(log.fileno(), _GAP, head)
        count = gap.removeprefix(_GAP_START).removesuffix(_GAP_END).strip()
        if gap.startswith(_GAP_START) and count.isdigit():
            left_out = int(count)
        shift = left_out - _GAP if left_out else 0
        start = max(size + shift + start, 0) if start < 0 else start
        if left_out and start < head:
            return os.pread(log.fileno(), min(most, head - start), start), start
        start = max(start, head + left_out) if left_out else start
        return os.pread(log.fileno(), most, start - shift), start
