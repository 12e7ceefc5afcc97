"""How this node reaches a peer through ssh.

A route names a program, so it comes from this machine's operator alone. It is no `Endpoint`, and
has no form on the wire: nothing in a card, a ticket or an introduction can become one.
"""

import json
import re
from pathlib import PurePath
from sqlite3 import Connection
from typing import NamedTuple

from envelope.ports import Transaction
from meshpost.errors import BadInput
from meshpost.text import quoted
from meshpost.units import KIB

SSH = "ssh"  # The route's name, as `peers` shows it.
PAIR, LINK = "ssh-pair", "ssh-link"  # The commands of meshpost that run on the host.
LINK_BEGINS = b"\nmeshpost-link-begins\n"  # What the host printed before this is not ours.
MAX_ROUTE = 32 * KIB

_HOST = re.compile(r"(ssh://)?(\w[\w.+@-]{0,127}@)?[\w:\[][\w.:%+\[\]-]{0,254}", re.ASCII)
# Every login shell reads this alike. pipx and uv install into a folder that few put on the PATH.
_FIND_MESHPOST = """sh -c 'PATH="$PATH:$HOME/.local/bin"; exec meshpost {}'"""
# What ~/.ssh/config may ask for a login, and would spoil or outlast a plain pipe.
_PLAIN = ("-Tax", "-oClearAllForwardings=yes", "-oRemoteCommand=none", "-oPermitLocalCommand=no")
# It uses a shared connection that is open, and starts none that would outlive the node.
_UNATTENDED = ("-oBatchMode=yes", "-oControlMaster=no", "-oConnectTimeout=15")


class SshRoute(NamedTuple):
    host: str
    command: list[str]  # What stands for `ssh`.
    remote: str | None  # Shell text that stands for `meshpost` on the host.
    # As they were where the operator paired, since the daemon's may differ:
    folder: str = "/"
    path: str | None = None
    agent_socket: str | None = None

    def checked(self) -> "SshRoute":
        if not _HOST.fullmatch(self.host):
            raise BadInput(
                f"{quoted(self.host)} is not a host. Write HOST or USER@HOST; give ssh's options "
                "in ~/.ssh/config, or as in --ssh 'ssh -p 2222'."
            )
        if not (self.command and self.command[0]):
            raise BadInput("--ssh is empty. Give it a command, or leave it out.")
        if self.remote is not None and not self.remote.strip():
            raise BadInput("--remote is empty. Give it a command, or leave it out.")
        stored = json.dumps(self)
        if len(stored) > MAX_ROUTE or re.search(r"\\u(0000|dc[89a-f])", stored):
            raise BadInput(
                f"--ssh, --remote, this folder and PATH must be UTF-8 text, of at most "
                f"{MAX_ROUTE // KIB} KiB in all."
            )
        return self

    def words(self, subcommand: str) -> list[str]:
        """The command that runs PAIR or LINK on the host. Only ssh itself is given options."""
        options: tuple[str, ...] = ()
        if PurePath(self.command[0]).name == "ssh":
            options = _PLAIN + _UNATTENDED if subcommand == LINK else _PLAIN
        line = f"{self.remote} {subcommand}" if self.remote else _FIND_MESHPOST.format(subcommand)
        return [*self.command, *options, self.host, line]


def of(db: Connection, peer: int) -> SshRoute | None:
    row = db.execute("SELECT route FROM ssh_routes WHERE peer = ?", (peer,)).fetchone()
    return SshRoute(**json.loads(row[0])) if row else None


def keep(tx: Transaction, peer: int, route: SshRoute) -> None:
    stored = json.dumps(route.checked()._asdict())
    tx.db.execute("INSERT OR REPLACE INTO ssh_routes VALUES (?, ?)", (peer, stored))
    tx.db.execute("UPDATE peers SET error = NULL WHERE number = ?", (peer,))


def forget(tx: Transaction, peer: int) -> None:
    tx.db.execute("DELETE FROM ssh_routes WHERE peer = ?", (peer,))
