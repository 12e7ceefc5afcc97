"""The envelopes that carry a message's files ahead of it. docs/internals/files.md has the rules."""

from typing import Any, NamedTuple

from envelope.letter import MAX_REASON, Letter
from envelope.ranges import NOTHING, Ranges
from meshpost.errors import Malformed
from meshpost.protocol.codec import Fields
from meshpost.protocol.ids import is_id
from meshpost.units import KIB

MAX_CHUNK = 512 * KIB
MAX_CHUNK_FILES = 64  # That one chunk may touch, since all else waits while they are opened.

# Besides `later`, a status says one of these.
WANTED = "wanted"  # Send what is missing.
ENOUGH = "enough"  # Send the letter: its files are whole, or its verdict does not need them.


class Offer(NamedTuple):
    """Asks whether a letter's files are wanted. `after` is the last such letter in its lane."""

    letter: Letter
    round: int  # Each offer of one message has a higher one, which its chunks and answers repeat.


class Chunk(NamedTuple):
    id: str
    round: int
    offset: int
    data: bytes


class ChunkSeen(NamedTuple):
    """Paces a link's chunks. It is no ack: the chunk may not be on disk yet."""

    id: str
    offset: int


class TransferStatus(NamedTuple):
    """The answer to an offer, and to chunks."""

    id: str
    round: int
    says: str
    have: Ranges = NOTHING  # All that is synced to disk.
    reason: str | None = None


FileEnvelope = Offer | Chunk | ChunkSeen | TransferStatus


def to_wire(envelope: FileEnvelope, now: float) -> dict[str, Any]:
    match envelope:
        case Offer(letter, number):
            return {"type": "offer", "letter": letter.to_wire(now), "round": number}
        case Chunk(message_id, number, offset, data):
            return {"type": "chunk", "id": message_id, "round": number, "at": offset, "bulk": data}
        case ChunkSeen(message_id, offset):
            return {"type": "seen", "id": message_id, "at": offset}
        case TransferStatus(message_id, number, says, have, reason):
            wire = {"type": "transfer", "id": message_id, "round": number, "says": says}
            return wire | {"have": have.to_bytes(), "reason": reason}


def from_wire(wire: Fields, origin: str, destination: str, sent_at: float) -> FileEnvelope | None:
    match wire.get("type", str):
        case "offer":
            given = Fields(wire.need("letter", dict))
            letter = Letter.from_wire(given, origin, destination, sent_at)
            if not letter.message.files:
                raise Malformed("An offer has no files.")
            return Offer(letter, wire.need("round", int))
        case "chunk":
            offset, data = wire.need("at", int), wire.need("bulk", bytes)
            if offset < 0 or not 0 < len(data) <= MAX_CHUNK:
                raise Malformed("A chunk has a bad place or size.")
            return Chunk(_id_in(wire), wire.need("round", int), offset, data)
        case "seen":
            return ChunkSeen(_id_in(wire), wire.need("at", int))
        case "transfer":
            have, reason = Ranges.from_bytes(wire.need("have", bytes)), wire.get("reason", str)
            heading = _id_in(wire), wire.need("round", int), wire.need("says", str)
            return TransferStatus(*heading, have, reason and reason[:MAX_REASON])
    return None


def _id_in(wire: Fields) -> str:
    if not is_id(message_id := wire.need("id", str)):
        raise Malformed("An envelope of a transfer has a bad id.")
    return message_id
