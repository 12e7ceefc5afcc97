"""This machine's end of `pair`: exchange cards with the host, then see the link come up."""

import os
import shlex
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mesh.link.ssh import LOGIN_TIME
from mesh.peers.ssh_routes import SshRoute
from meshpost import Client
from meshpost.errors import BadInput, MeshpostError, Refused
from meshpost.records import Json
from meshpost.text import quoted
from node.admin.pair.advice import ssh_advice
from node.admin.pair.login import log_in

LINK_TIME = LOGIN_TIME + 20  # Seconds.
AFTER_FAILURE = 2  # Seconds more once a dial has failed, in which the host may dial this node.
_PAUSE = 0.05


class Paired(NamedTuple):
    name: str
    started: bool  # The host's node was not running.


def route_to(host: str, ssh: str, remote: str | None) -> SshRoute:
    try:
        command = shlex.split(ssh)
    except ValueError as error:
        raise BadInput(f"--ssh cannot be split into words: {str(error).lower()}.") from None
    command[:1] = map(os.path.expanduser, command[:1])
    path, agent = os.environ.get("PATH"), os.environ.get("SSH_AUTH_SOCK")
    route = SshRoute(host, command, remote, str(Path.cwd()), path, agent).checked()
    if shutil.which(command[0]) is None:
        raise MeshpostError(
            f"There is no program {quoted(command[0])} on this machine. Install OpenSSH's client "
            "(`apt install openssh-client`), or name another with --ssh. Without ssh, pair by "
            "`meshpost invite` and `meshpost join`."
        )
    return route


def exchange_cards(
    client: Client, route: SshRoute, accept: bool, admin: bool, show: Callable[[str], None]
) -> Paired:
    """Each side checks the other's name before either stores anything."""
    own = client.call("pair.card")["card"]
    with log_in(route, show) as login:
        host = login.hear()
        card = host.need("card", bytes)
        try:
            client.call("pair.check", card=card)
        except Refused as refusal:
            where = f"On {route.host} the settings are in {host.need('config', str)}"
            raise Refused(f"Nothing was paired. {refusal} {where}") from None
        login.tell(card=own, admin=admin)
        login.hear()
    added = client.call("pair.add", card=card, accept=accept, ssh=route._asdict())
    return Paired(added["name"], host.need("started", bool))


def await_link(client: Client, name: str, admin: bool) -> Json:
    """The peer, once it is online and has said whether this node may operate it."""
    deadline = time.monotonic() + LINK_TIME
    while True:
        peer = next((each for each in client.peers() if each["name"] == name), None)
        if peer is None:
            raise MeshpostError(f"{name} was unpaired meanwhile. Pair again.")
        if peer["online"] and peer["administered"] == admin:
            return peer
        if peer["error"]:
            deadline = min(deadline, time.monotonic() + AFTER_FAILURE)
        if time.monotonic() > deadline:
            raise MeshpostError(_why_not(peer))
        time.sleep(_PAUSE)


def introduce(client: Client, name: str) -> list[str]:
    """To each other node that this one administers. Those are not introduced among themselves."""
    own = [each for each in client.peers() if each["administered"] and each["standing"] != "refuse"]
    others = [each["name"] for each in own if each["name"] != name]
    for other in others:
        client.call("peers.introduce", names=[name, other])
    return others


def _why_not(peer: Json) -> str:
    paired = f"Paired with {peer['name']}, but"
    if peer["online"]:
        return (
            f"{paired} it has not said whether this node may operate it. "
            "See `meshpost peers` on both machines, and pair again."
        )
    why = (peer["error"] or f"no answer in {LINK_TIME} s").rstrip(".")
    return f"{paired} the link is not up ({why}). {ssh_advice(peer)}"
