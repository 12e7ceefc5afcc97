"""Frames: a 4-byte big-endian length, then one msgpack map."""

from collections.abc import Mapping
from typing import Any

from meshpost.errors import BadInput, Malformed
from meshpost.protocol.codec import Fields, decode, encode
from meshpost.units import MIB, show_size

LOCAL_API_VERSION = 1
HEADER = 4
MAX_FRAME = 16 * MIB


def frame(value: Mapping[str, Any]) -> bytes:
    payload = encode(value)
    if len(payload) > MAX_FRAME:
        raise BadInput(
            f"That is {len(payload):,} bytes, and one request carries at most "
            f"{show_size(MAX_FRAME)}. Send less at a time."
        )
    return len(payload).to_bytes(HEADER, "big") + payload


class FrameReader:
    """Cuts a byte stream into frames. A length over `limit` is refused before its bytes come."""

    def __init__(self, limit: int = MAX_FRAME) -> None:
        self.limit = limit
        self._buffer = bytearray()

    def feed(self, data: bytes | bytearray) -> None:
        self._buffer += data

    def pop(self) -> Fields | None:
        """The next frame, or None until the whole of it has been fed."""
        if len(self._buffer) < HEADER:
            return None
        length = int.from_bytes(self._buffer[:HEADER], "big")
        if length > self.limit:
            raise Malformed(f"A frame of {length:,} bytes is over the limit of {self.limit:,}.")
        end = HEADER + length
        if len(self._buffer) < end:
            return None
        payload = bytes(memoryview(self._buffer)[HEADER:end])
        del self._buffer[:end]
        return decode(payload)
