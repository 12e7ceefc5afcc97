"""Removing a folder that an agent could write to. No link in it is followed."""

import logging
import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

log = logging.getLogger(__name__)


def remove(folders: Iterable[Path]) -> None:
    for folder in folders:
        try:
            _remove(folder)
        except (OSError, RecursionError) as error:
            log.warning("cannot prune %s, so remove it by hand: %s", folder, error)


def _remove(folder: Path) -> None:
    if not stat.S_ISDIR(folder.lstat().st_mode):
        folder.unlink()
        return
    try:
        shutil.rmtree(folder)
    except PermissionError:  # Some tools leave their folders read-only.
        for *_, opened in os.fwalk(folder):
            os.fchmod(opened, 0o700)
        shutil.rmtree(folder)
