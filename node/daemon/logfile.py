"""node.log: rotated, and with one line to a record whatever a peer wrote."""

import logging
import os
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from meshpost.text import printable
from meshpost.units import MIB

LOG_SIZE = 5 * MIB
OLD_LOGS = 3


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))


class _PrivateLog(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        os.close(os.open(self.baseFilename, os.O_CREAT, 0o600))
        return super()._open()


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
