"""Checks of the way to other nodes: peers, their clocks, and NATS."""

import os
import socket
from collections.abc import Iterator, Sequence
from functools import partial

from envelope.endpoint import Endpoint
from mesh.peers import copies, pairing, peers, ssh_routes
from meshpost.errors import BadInput
from meshpost.records import Json
from meshpost.units import MINUTE, show_duration
from node.admin.doctor.background import BackgroundCall
from node.admin.doctor.finding import BROKEN, OK, SKIPPED, WARNING, Finding, advised
from node.admin.doctor.inspection import Inspection
from node.admin.pair.advice import ssh_advice
from node.daemon.nats_login import read_login

DIAL_TIME = 3.0  # Seconds.
MAX_DIALLED = 32  # Peers that are dialled while the node is down.
SKEW_NOTICED = MINUTE
SKEW_HARMFUL = 10 * MINUTE  # Past this, mail that waits at a carrier can expire early.


def reachability(inspection: Inspection) -> Iterator[Finding]:
    found: list[Finding] = []
    if inspection.status:
        with inspection.client() as client:
            found = list(map(judge_peer, client.peers()))
    elif inspection.has_tables():
        with inspection.reading() as db:
            known = peers.everyone(db)
            by_ssh = [each for each in known if ssh_routes.of(db, each.number)]
        known = [each for each in known if each not in by_ssh]
        dials = [(each.name, _Dial(each.card.addresses)) for each in known[:MAX_DIALLED]]
        found = [judge_dial(name, dial.addresses, dial.answered()) for name, dial in dials]
        found += [Finding(SKIPPED, f"Only a running node tries ssh to {e.name}.") for e in by_ssh]
        if more := known[MAX_DIALLED:]:
            found.append(Finding(SKIPPED, f"{len(more)} more were not dialled."))
    elif inspection.home.database.exists():
        found = [Finding(SKIPPED, "They are in the database, which cannot be read now.")]
    yield from found or [Finding(SKIPPED, "None yet. `meshpost pair HOST` adds one.")]


def judge_peer(peer: Json) -> Finding:
    name, route, queued = peer["name"], peer["route"], peer["queued"]
    if copies.TWO_COPIES in (peer.get("error") or ""):
        return Finding(BROKEN, peer["error"], copies.ADVICE)
    if peer["online"]:
        way = "on a direct link" if route == "direct" else f"through {route}"
        return Finding(OK, f"{name} is online, {way}.")
    if peer["error"] == pairing.NOT_PAIRED:
        waits = f", and {queued:,} queued for it cannot go" if queued else ""
        message = f"{name} is no longer paired with this node{waits}."
        return Finding(BROKEN if queued else WARNING, message, pairing.after_unpairing(name))
    message = f"{name} is offline"
    message += f" ({peer['error'].rstrip('.')})" if peer["error"] else ""
    message += f", with {queued:,} queued for it." if queued else "."
    advice = _reconnect_advice(name, peer["addresses"])
    if peer.get("ssh"):
        advice = ssh_advice(peer)
    return Finding(BROKEN if queued else WARNING, message, advice)


def judge_dial(name: str, addresses: Sequence[Endpoint], answered: Endpoint | None) -> Finding:
    if answered:
        return Finding(OK, f"{name}'s address {answered} takes connections.")
    if not addresses:
        return Finding(SKIPPED, f"{name} only dials out, so only a running node can see it.")
    return Finding(WARNING, f"{name} takes no connection.", _reconnect_advice(name, addresses))


def clocks(inspection: Inspection) -> Iterator[Finding]:
    if not inspection.status:
        yield Finding(SKIPPED, "Only a running node knows its peers' clocks.")
        return
    with inspection.client() as client:
        skews = {each["name"]: each["skew"] for each in client.peers() if each["skew"] is not None}
    yield from judge_clocks(skews)


def judge_clocks(skews: dict[str, float]) -> Iterator[Finding]:
    """Each skew is the peer's clock less ours."""
    off = {name: skew for name, skew in skews.items() if abs(skew) >= SKEW_NOTICED}
    # Several that all agree with each other are more likely right than this one.
    ours = len(off) == len(skews) > 1 and max(off.values()) - min(off.values()) < SKEW_NOTICED
    for name, skew in off.items():
        where = "this machine" if ours else f"{name} and here"
        yield Finding(
            BROKEN if abs(skew) >= SKEW_HARMFUL else WARNING,
            f"{name}'s clock is {show_duration(abs(skew))} "
            f"{'ahead of' if skew > 0 else 'behind'} this one.",
            f"Turn on network time on {where}: `sudo timedatectl set-ntp true` on Linux.",
        )
    if not skews:
        yield Finding(SKIPPED, "No peer is online to compare with.")
    elif not off:
        widest = show_duration(max(map(abs, skews.values())))
        yield Finding(OK, f"Every online peer's clock is within {widest} of this one.")


def nats(inspection: Inspection) -> Iterator[Finding]:
    fix = "Check that the server runs with JetStream, and `node.nats` in node.yaml."
    if inspection.status:
        if (broker := inspection.status.get("nats")) and broker["connected"]:
            yield Finding(OK, f"Connected to {broker['server']}.")
        elif broker:
            why = (broker["error"] or "it is still trying").rstrip(".")
            yield Finding(
                BROKEN, f"Not connected: {why}.", copies.ADVICE if copies.TWO_COPIES in why else fix
            )
    elif settings := inspection.config and inspection.config.node.nats:
        try:
            read_login(settings, os.environ)
        except BadInput as error:
            # A service may have a variable that this shell lacks.
            yield advised(WARNING if settings.token_env or settings.password_env else BROKEN, error)
        if answered := _Dial([Endpoint.parse(u.split("//")[1]) for u in settings.url]).answered():
            yield Finding(OK, f"{answered} takes connections. The login was not tried.")
        else:
            yield Finding(BROKEN, f"Nothing answers at {', '.join(settings.url)}.", fix)


def _reconnect_advice(name: str, addresses: Sequence[object]) -> str:
    then = "it has to dial this node, or share a relay or NATS with it"
    if addresses:
        then = f"check that a firewall lets this machine reach {' or '.join(map(str, addresses))}"
    return (
        f"Run `meshpost doctor` on {name}. If it is up, {then}. "
        f"If it is gone for good, run `meshpost peers remove {name}`."
    )


class _Dial:
    """Opens a TCP connection to each address at once, and sends nothing."""

    def __init__(self, addresses: Sequence[Endpoint]) -> None:
        self.addresses = addresses
        self._tries = [
            BackgroundCall(partial(self._connect, each), DIAL_TIME) for each in addresses
        ]

    def answered(self) -> Endpoint | None:
        for attempt in self._tries:
            try:
                return attempt.result()
            except OSError:
                continue
        return None

    @staticmethod
    def _connect(address: Endpoint) -> Endpoint:
        socket.create_connection(address, DIAL_TIME).close()
        return address
