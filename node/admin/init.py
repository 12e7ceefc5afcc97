"""Making a home: its folder, its secret key and a first node.yaml. Nothing is ever overwritten."""

import errno
import os
import socket
import stat
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from envelope.address import parse_name
from envelope.endpoint import Endpoint
from envelope.keys import SEED_SIZE
from meshpost.errors import BadInput
from meshpost.home import Home, sync
from node.config.endpoints import DEFAULT_LISTEN, parse_advertised, parse_listen
from node.daemon.identity import default_name, is_new, read_seed

PORTS_TRIED = 100
MAX_HOME_PATH = 496  # Bytes. SQLite takes 512, with "/node.db-journal" and links resolved.

_CONFIG = """\
# After a change, run `meshpost reload`. `meshpost config check` shows every setting.
node:
  name: {name}
  # Where peers connect. With `none`, this node only dials out.
  listen: {listen}
  # What tickets tell peers to dial, if not this machine's own addresses.
  {advertise}

# Agents that mail wakes. This one answers each message in capitals.
# agents:
#   shout:
#     command: [tr, a-z, A-Z]
#     input: body
#     reply: stdout

# The first rule that matches decides. With none, the peer's standing does.
# policy:
#   - from: "*@alpha"
#     to: shout
#     action: accept
"""


def initialise(
    home: Home,
    name: str | None = None,
    listen: str | Endpoint | None = None,
    advertise: Iterable[str | Endpoint] = (),
) -> None:
    """Make whatever the home lacks. The settings go only into a node.yaml that is new."""
    name = default_name() if name is None else parse_name(name, "a node")
    chosen = None if listen is None else parse_listen(str(listen))
    addresses = parse_advertised(map(str, advertise))
    if (length := len(os.fsencode(os.path.realpath(home.path)))) > MAX_HOME_PATH:
        raise BadInput(
            f"The home's path is {length:,} bytes long, and SQLite can open a database only under "
            f"one of up to {MAX_HOME_PATH}. Choose a shorter one with --home."
        )
    try:
        if has_key := not is_new(home):
            read_seed(home)
        make_private(home.path)
        if not os.path.lexists(home.config):
            text = _config(name, chosen or str(_first_free(DEFAULT_LISTEN)), addresses)
            _create(home.config, text)
        if not has_key:  # Last, because a home with a key counts as made.
            _create(home.key, os.urandom(SEED_SIZE).hex() + "\n")
    except OSError as error:
        problem = "It is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise BadInput(
            f"Cannot make a home at {home.path}: {problem}. Choose another with --home."
        ) from None


def initialise_if_new(home: Home) -> bool:
    if new := is_new(home):
        from node.config.load import load_node

        load_node(home.config)  # One that is there already, and bad, must leave the home as it is.
        initialise(home)
    return new


def make_private(folder: Path) -> None:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_mode & stat.S_ISVTX:  # As /tmp is: closing it would lock others out.
        raise OSError(errno.EINVAL, "It is a shared folder, and a home is private")
    folder.chmod(0o700)


def _first_free(start: Endpoint) -> Endpoint:
    for port in range(start.port, start.port + PORTS_TRIED):
        with socket.socket() as probe, suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((start.host, port))
            return Endpoint(start.host, port)
    return start  # Starting the node will say what is wrong.


def _config(name: str, listen: str, addresses: list[str]) -> str:
    listed = ", ".join(f'"{address}"' for address in addresses)
    return _CONFIG.format(
        name=_scalar(name),
        listen=f'"{listen}"' if listen[0] in "[-" else listen,
        advertise=f"advertise: [{listed}]" if listed else "# advertise: [my-host.example:7411]",
    )


def _scalar(name: str) -> str:
    """In quotes, if YAML could read it as anything but text."""
    plain = name[0].isalpha() and name not in ("null", "true", "false", "yes", "no", "on", "off")
    return name if plain else f'"{name}"'


def _create(path: Path, text: str) -> None:
    """The file appears whole, synced and with mode 0600, unless another got there first."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, prefix=f".{path.name}.") as draft:
        draft.write(text)
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, path)
    sync(path.parent)
