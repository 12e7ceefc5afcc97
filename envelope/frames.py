"""The frames of a link, each declared once. docs/internals/protocol.md says what they mean."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from envelope.letter import MAX_REASON
from meshpost.errors import Malformed, Refused
from meshpost.protocol.codec import Fields
from meshpost.units import LAST_TIME, MIB

VERSIONS = (1,)
MAX_PEERS = 1_000  # Of one node, and so in a relay's directory.
MAX_PARCEL = 15 * MIB  # With its heading, it must fit in a frame on the way out too.
MAX_TAKEN = 256  # Numbers in one frame.

_SLOT = re.compile(r"[0-9a-z]{1,32}")


class Hello(NamedTuple):
    versions: Sequence[int]
    card: bytes
    boot: bytes  # Differs each time that its sender starts.
    time: float
    secret: bytes | None = None  # A ticket's, from a caller that wants to pair.
    ticket_was_used: bool = False  # In the answer: this caller has paired with it before.


class Refusal(NamedTuple):
    reason: str


class Ping(NamedTuple):
    """Nothing answers it. Any bytes show that a link is alive."""


class Copied(NamedTuple):
    """Another copy of the reader's home is running, and has called too."""


class Sealed(NamedTuple):
    """An envelope for the node at the other end of the link."""

    sealed: bytes


class Parcel(NamedTuple):
    """A sealed envelope for a carrier to store and pass on."""

    to: bytes  # The destination's key.
    # Up to 32 letters and digits. A parcel replaces the one that its origin left in the same slot
    # for the same destination, so that sending everything again piles nothing up.
    slot: str
    keep: float  # Seconds after which it is of no use.
    sealed: bytes


class Taken(NamedTuple):
    """The relay may delete these deliveries."""

    numbers: Sequence[int]


class KeepaliveToRelay(NamedTuple):
    to: bytes
    sealed: bytes


class Directory(NamedTuple):
    """The keys of the nodes that a relay reaches, and of those that are linked with it now."""

    peers: Sequence[bytes]
    online: Sequence[bytes]


class Stored(NamedTuple):
    """A relay's answer to the oldest parcel that it has not answered."""

    later: str | None  # Why it was not stored.


class Delivery(NamedTuple):
    """A parcel, from the relay to its destination."""

    number: int
    origin: bytes
    age: float
    sealed: bytes


class KeepaliveFromRelay(NamedTuple):
    origin: bytes
    sealed: bytes


Greeting = Hello | Refusal
ToRelay = Parcel | Taken | KeepaliveToRelay
FromRelay = Directory | Stored | Delivery | KeepaliveFromRelay
Frame = Ping | Copied | Sealed | ToRelay | FromRelay  # What may follow the greeting.

_TYPES: dict[type, str] = {
    Hello: "hello",
    Refusal: "refusal",
    Ping: "ping",
    Copied: "copied",
    Sealed: "envelope",
    Parcel: "parcel",
    Taken: "taken",
    KeepaliveToRelay: "whisper",
    Directory: "roll",
    Stored: "stored",
    Delivery: "delivery",
    KeepaliveFromRelay: "whispered",
}
_WIRE_NAMES = {"origin": "from", "ticket_was_used": "ticketWasUsed"}


def to_wire(frame: Greeting | Frame) -> dict[str, Any]:
    fields = {_WIRE_NAMES.get(name, name): value for name, value in frame._asdict().items()}
    return {"type": _TYPES[type(frame)], **fields}


def greeting_from_wire(wire: Fields) -> Greeting:
    kind = wire.get("type", str)
    if kind == _TYPES[Refusal]:
        return Refusal(wire.need("reason", str)[:MAX_REASON])
    if kind != _TYPES[Hello]:
        raise Malformed("The first frame is not a hello.")
    # Checked first, because another version's other fields may have another form.
    if set(versions := wire.each("versions", int)).isdisjoint(VERSIONS):
        raise Refused("The two nodes share no protocol version. Upgrade the older meshpost.")
    return Hello(
        versions,
        wire.need("card", bytes),
        wire.need("boot", bytes),
        min(max(wire.need("time", float), 0), LAST_TIME),
        wire.get("secret", bytes),
        bool(wire.get("ticketWasUsed", bool)),
    )


def from_wire(wire: Fields) -> Frame | None:
    """None for a type that this release does not know."""
    read = _READERS.get(wire.get("type", str))
    return read(wire) if read else None


def _read_parcel(wire: Fields) -> Parcel:
    slot, sealed = wire.need("slot", str), wire.need("sealed", bytes)
    if not _SLOT.fullmatch(slot) or not 0 < len(sealed) <= MAX_PARCEL:
        raise Malformed("A parcel has a bad slot or size.")
    return Parcel(wire.key("to"), slot, wire.need("keep", float), sealed)


_READERS: dict[str | None, Callable[[Fields], Frame]] = {
    _TYPES[Ping]: lambda wire: Ping(),
    _TYPES[Copied]: lambda wire: Copied(),
    _TYPES[Sealed]: lambda wire: Sealed(wire.need("sealed", bytes)),
    _TYPES[Parcel]: _read_parcel,
    _TYPES[Taken]: lambda wire: Taken(wire.each("numbers", int, MAX_TAKEN)),
    _TYPES[KeepaliveToRelay]: lambda wire: KeepaliveToRelay(
        wire.key("to"), wire.need("sealed", bytes)
    ),
    _TYPES[Directory]: lambda wire: Directory(
        wire.each("peers", bytes, MAX_PEERS), wire.each("online", bytes, MAX_PEERS)
    ),
    _TYPES[Stored]: lambda wire: Stored((wire.get("later", str) or "")[:MAX_REASON] or None),
    _TYPES[Delivery]: lambda wire: Delivery(
        wire.need("number", int),
        wire.key("from"),
        wire.need("age", float),
        wire.need("sealed", bytes),
    ),
    _TYPES[KeepaliveFromRelay]: lambda wire: KeepaliveFromRelay(
        wire.key("from"), wire.need("sealed", bytes)
    ),
}
