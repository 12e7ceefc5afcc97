"""What brings a console back after a restart. It is a file of its own, so no backup has it."""

import json
import logging
import os
from pathlib import Path
from typing import NamedTuple

from meshpost.errors import CannotStore
from meshpost.home import sync

FILE = "console.json"  # In the home.
SHORTEST_SECRET = 32

log = logging.getLogger(__name__)


class Remembered(NamedTuple):
    listen: str
    token: str
    cookie: str


def read(home: Path) -> Remembered | None:
    try:
        match json.loads((home / FILE).read_bytes()):
            case {"listen": str(listen), "token": str(token), "cookie": str(cookie)}:
                if min(len(token), len(cookie)) >= SHORTEST_SECRET:
                    return Remembered(listen, token, cookie)
    except FileNotFoundError:
        return None
    except (OSError, ValueError):
        pass
    log.warning("%s cannot be read, so the console stays off: run `meshpost console`", FILE)
    return None


def write(home: Path, remembered: Remembered) -> None:
    """The old one goes first, so that a failure cannot bring an ended link back."""
    forget(home)
    try:
        opened = os.open(home / FILE, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(opened, "w") as file:
            json.dump(remembered._asdict(), file)
        sync(home / FILE)
        sync(home)
    except OSError as error:
        raise CannotStore(
            f"Cannot write {FILE} ({error.strerror}), so the console will not come back after a "
            "restart. See `meshpost doctor`."
        ) from None


def forget(home: Path) -> None:
    try:
        if os.path.lexists(home / FILE):
            (home / FILE).unlink()
            sync(home)
    except OSError as error:
        raise CannotStore(
            f"Cannot remove {home / FILE} ({error.strerror}), so an old link would work again "
            "after a restart. Remove it."
        ) from None
