"""The kinds of sealed envelope, each declared once. docs/internals/protocol.md has their rules."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from envelope import calls, transfer
from envelope.calls import CallStep
from envelope.card import Card
from envelope.keys import Keys
from envelope.letter import Letter, Receipt
from envelope.marks import NO_PROGRESS, Mark, Progress
from envelope.sealing import Seal
from envelope.status import MAX_AGENTS, AgentStatus
from envelope.transfer import FileEnvelope
from meshpost.protocol.codec import Fields

MAX_ITEMS = 1_000  # Letters, receipts or statements in one envelope.
NONCE_SIZE = 8


class Mail(NamedTuple):
    letters: Sequence[Letter]
    heard: Mark | None = None  # The last mark that its destination gave.


class Verdicts(NamedTuple):
    """The answer to `Mail`: one for each letter."""

    receipts: Sequence[Receipt]
    progress: Progress = NO_PROGRESS


class Receipts(NamedTuple):
    """Later news of mail, and signed statements. They are sent again until they are confirmed."""

    receipts: Sequence[Receipt]
    statements: Sequence[bytes]
    last: int  # The number of the last of them.
    heard: Mark | None = None


class Confirm(NamedTuple):
    """The answer to `Receipts`."""

    last: int
    progress: Progress = NO_PROGRESS


class Statuses(NamedTuple):
    """Of the sender's agents."""

    whole: bool  # They replace all that was known.
    agents: Sequence[AgentStatus]


Envelope = Mail | Verdicts | Receipts | Confirm | Statuses | CallStep | FileEnvelope


class Stamp(NamedTuple):
    """What shows that a keepalive is fresh."""

    sent_at: float
    nonce: bytes
    echo: bytes | None  # The nonce and the time of the last one that its sender heard.
    echo_at: float


class Keepalive(NamedTuple):
    """`Statuses` as they go through a carrier, where no link shows that their sender is alive."""

    statuses: Statuses
    card: bytes
    stamp: Stamp
    copied: bool = False  # Its sender knows that another copy of its home is running.


class OpenedParcel(NamedTuple):
    envelope: Envelope | None
    card: bytes | None  # Its sender's. The first release sends none.


class EnvelopeCodec:
    """Seals envelopes for one peer, and opens those from it. An unknown kind opens as None."""

    def __init__(self, keys: Keys, own: Card, peer: Card, peer_name: str) -> None:
        """`peer_name` is the one that it had at pairing, whatever its card says now."""
        self._seal, self._own, self._peer_name = Seal(keys, peer), own, peer_name

    def seal(self, envelope: Envelope, now: float) -> bytes:
        return self._seal.close(_to_wire(envelope, now))

    def open(self, sealed: bytes, now: float) -> Envelope | None:
        return _from_wire(self._seal.open(sealed), self._peer_name, self._own.name, now)

    def seal_parcel(self, envelope: Envelope, now: float) -> bytes:
        """With our card, since two nodes that are never up together exchange no keepalives."""
        extra = {"sentAt": now, "card": self._own.signed}
        return self._seal.close(_to_wire(envelope, now) | extra)

    def open_parcel(self, sealed: bytes, by_our_clock: Callable[[float], float]) -> OpenedParcel:
        """`by_our_clock` turns the time of sending that it states into one of ours."""
        wire = self._seal.open(sealed)
        sent_at = by_our_clock(wire.need("sentAt", float))
        envelope = _from_wire(wire, self._peer_name, self._own.name, sent_at)
        return OpenedParcel(envelope, wire.get("card", bytes))

    def seal_keepalive(self, keepalive: Keepalive) -> bytes:
        statuses, card, (sent_at, nonce, echo, echo_at), copied = keepalive
        stamp = {"sentAt": sent_at, "nonce": nonce, "echo": echo, "echoAt": echo_at}
        about = {"card": card, "copied": True} if copied else {"card": card}
        return self._seal.close(_to_wire(statuses, sent_at) | stamp | about)

    def open_keepalive(self, sealed: bytes) -> Keepalive | CallStep | None:
        """Calls go the same way, since a carrier does not store it."""
        wire = self._seal.open(sealed)
        statuses = _from_wire(wire, self._peer_name, self._own.name, 0)
        if not isinstance(statuses, Statuses):
            return statuses if isinstance(statuses, CallStep) else None
        echo = wire.get("echo", bytes)
        echo_at = wire.need("echoAt", float) if echo else 0
        stamp = Stamp(wire.need("sentAt", float), wire.key("nonce", NONCE_SIZE), echo, echo_at)
        return Keepalive(statuses, wire.need("card", bytes), stamp, bool(wire.get("copied", bool)))


def _to_wire(envelope: Envelope, now: float) -> dict[str, Any]:
    match envelope:
        case Mail(letters, heard):
            # The first release would ack such a letter without its files, so it must not see one.
            kind = "mail+files" if any(each.message.files for each in letters) else "mail"
            return {"type": kind, "letters": [e.to_wire(now) for e in letters]} | _shown(heard)
        case Verdicts(receipts, progress):
            verdicts = [each.to_wire() for each in receipts]
            return {"type": "verdicts", "receipts": verdicts} | progress.to_wire()
        case Receipts(receipts, statements, last, heard):
            wire = {"type": "receipts", "receipts": [r.to_wire() for r in receipts], "last": last}
            return wire | ({"statements": statements} if statements else {}) | _shown(heard)
        case Confirm(last, progress):
            return {"type": "confirm", "last": last} | progress.to_wire()
        case Statuses(whole, agents):
            return {"type": "presence", "whole": whole, "agents": [a.to_wire() for a in agents]}
        case CallStep():
            return envelope.to_wire()
    return transfer.to_wire(envelope, now)


def _from_wire(wire: Fields, origin: str, destination: str, sent_at: float) -> Envelope | None:
    match wire.get("type", str):
        case "mail" | "mail+files":
            maps = wire.maps("letters", MAX_ITEMS)
            letters = [Letter.from_wire(each, origin, destination, sent_at) for each in maps]
            return Mail(letters, Mark.from_wire(wire, "heard"))
        case "verdicts":
            return Verdicts(_receipts(wire), Progress.from_wire(wire))
        case "receipts":
            statements = wire.each("statements", bytes, MAX_ITEMS)
            heard = Mark.from_wire(wire, "heard")
            return Receipts(_receipts(wire), statements, wire.need("last", int), heard)
        case "confirm":
            return Confirm(wire.need("last", int), Progress.from_wire(wire))
        case "presence":
            agents = [AgentStatus.from_wire(each) for each in wire.maps("agents", MAX_AGENTS)]
            return Statuses(bool(wire.get("whole", bool)), agents)
        case calls.TYPE:
            return CallStep.from_wire(wire)
    return transfer.from_wire(wire, origin, destination, sent_at)


def _shown(heard: Mark | None) -> dict[str, Any]:
    return {"heard": heard.to_wire()} if heard else {}


def _receipts(wire: Fields) -> list[Receipt]:
    return [Receipt.from_wire(each) for each in wire.maps("receipts", MAX_ITEMS)]
