"""node.log: rotated, and with one line to a record whatever a peer wrote."""

import logging
import os
import re
from contextlib import suppress
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from meshpost.text import printable
from meshpost.units import KIB, MIB

LOG_SIZE = 5 * MIB
OLD_LOGS = 3
_TAIL = 8 * KIB


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


class _PrivateLog(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        os.close(os.open(self.baseFilename, os.O_CREAT, 0o600))
        return super()._open()

    def emit(self, record: logging.LogRecord) -> None:
        if self.stream and not _is_at(self.stream, self.baseFilename):
            with suppress(OSError):  # It was deleted or rotated by another program.
                self.stream, old = self._open(), self.stream
                old.close()
        super().emit(record)


def _is_at(stream: TextIOWrapper, path: str) -> bool:
    with suppress(OSError):
        return os.path.samestat(os.fstat(stream.fileno()), Path(path).stat())
    return False


def why_it_stopped(path: Path) -> str | None:
    """What the node said as it stopped by itself, if that was the last that it did."""
    with suppress(OSError), path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - _TAIL, 0))
        text = file.read().decode(errors="replace")
        said = re.findall(r"(?m)^\S+ \S+ (?:ERROR stopping: (.*)|INFO \S+ is up as)", text)
        return str(said[-1]) or None if said else None
    return None


def start_logging(path: Path, echo: bool) -> None:
    handlers: list[logging.Handler] = [
        _PrivateLog(path, maxBytes=LOG_SIZE, backupCount=OLD_LOGS, encoding="utf-8")
    ]
    if echo:
        handlers.append(logging.StreamHandler())
    for handler in handlers:
        handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.raiseExceptions = False  # A full disk must not turn each line into a traceback.
    logging.basicConfig(level=logging.WARNING, handlers=handlers, force=True)
    for package in ("mesh", "scheduler", "node"):
        logging.getLogger(package).setLevel(logging.INFO)
