"""Who a home's node is: its secret key, and the name that it takes by default."""

import os
import re
import socket

from envelope.address import MAX_NAME
from envelope.keys import SEED_SIZE
from meshpost.errors import BadInput, MeshpostError
from meshpost.home import Home

_MAX_KEY_FILE = 1024


def default_name() -> str:
    """The host's name, as near as a node's name can be to it."""
    host = socket.gethostname().lower().partition(".")[0]
    return re.sub(r"[^a-z0-9_-]+", "-", host)[:MAX_NAME].strip("-") or "node"


def read_seed(home: Home) -> bytes:
    recover = "Restore it from a backup, or move the home away and pair again as a new node."
    try:
        with home.key.open("rb") as file:
            seed = bytes.fromhex(file.read(_MAX_KEY_FILE).decode("utf-8-sig"))
    except FileNotFoundError:
        if is_new(home):
            raise BadInput(f"{home.path} has no key yet. Run `meshpost init`.") from None
        raise MeshpostError(
            f"{home.key} is missing, and peers know this node only by that key. {recover}"
        ) from None
    except OSError as error:
        raise MeshpostError(
            f"Cannot read {home.key}: {error.strerror}. Run meshpost as the user who owns it."
        ) from None
    except ValueError:
        seed = b""
    if len(seed) != SEED_SIZE:
        raise MeshpostError(
            f"{home.key} is damaged: it should hold {2 * SEED_SIZE} hex digits. {recover}"
        )
    return seed


def is_new(home: Home) -> bool:
    """A home with a database is not new: its peers know its old key, and would refuse another."""
    return not (os.path.lexists(home.key) or os.path.lexists(home.database))
