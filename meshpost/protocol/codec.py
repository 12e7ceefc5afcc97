"""msgpack with every limit set, frames of it on a stream, and typed reading of what others send."""

import math
from collections.abc import Mapping

import msgpack

from meshpost.errors import BadInput, Malformed
from meshpost.hints import Any, NoReturn, TypeVar
from meshpost.units import MIB, show_size

MAX_ARRAY = 20_000
MAX_MAP = 4_096
# An empty map is one byte on the wire and 64 in memory, so their number is limited too.
# The limit has room for 20 messages, a default `recv`, each with all the `data` that it may have.
MAX_CONTAINERS = 500_000
MAX_ITEMS = 1_000_000  # In all of those together, with keys. One byte can become 40 in memory.
MAX_WHOLE = 2**63 - 1  # In a field. msgpack goes to twice that, and SQLite does not.

_ARRAY_STARTS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_MAP_STARTS = frozenset([*range(0x80, 0x90), 0xDE, 0xDF])

T = TypeVar("T")
_KINDS: dict[type, str] = {
    str: "text",
    bytes: "bytes",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    list: "an array",
    dict: "a map",
}


def encode(value: Mapping[str, Any]) -> bytes:
    try:
        packed: bytes = msgpack.packb(value)
    except UnicodeEncodeError:
        raise BadInput("The text is not valid UTF-8. Convert it, or send it as base64.") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise BadInput(f"That value cannot be sent: {error}. Use plain JSON values.") from None
    return packed


def decode(data: bytes) -> "Fields":
    containers = 0

    def count(container: T) -> T:
        nonlocal containers
        containers += 1
        if containers > MAX_CONTAINERS:
            raise ValueError("too many maps and arrays")
        return container

    hook = count if len(data) > MAX_CONTAINERS else None  # Each takes a byte at least.
    try:
        if len(data) > MAX_ITEMS and count_items(data) > MAX_ITEMS:
            raise ValueError(f"over {MAX_ITEMS:,} values")
        value = msgpack.unpackb(
            data,
            max_str_len=len(data),
            max_bin_len=len(data),
            max_array_len=MAX_ARRAY,
            max_map_len=MAX_MAP,
            max_ext_len=0,
            ext_hook=_no_extension,
            list_hook=hook,
            object_hook=hook,
        )
    except (ValueError, TypeError, msgpack.UnpackException) as error:
        raise Malformed(f"Not valid msgpack: {str(error) or type(error).__name__}.") from None
    return Fields(value)


def count_items(data: bytes) -> int:
    """The values in msgpack, without building any. It stops once they are too many.

    A hook cannot do this: it hears of an array only when all that is nested in it has been built.
    """
    reader = msgpack.Unpacker(max_buffer_size=len(data))
    reader.feed(data)
    promised, passed = 1, 0
    while passed < promised <= MAX_ITEMS and (place := reader.tell()) < len(data):
        passed += 1
        if data[place] in _ARRAY_STARTS:
            promised += reader.read_array_header()
        elif data[place] in _MAP_STARTS:
            promised += 2 * reader.read_map_header()
        else:
            reader.skip()
    return promised


def _no_extension(code: int, data: bytes) -> NoReturn:
    raise ValueError("an extension type")  # An empty one is within `max_ext_len`.


class Fields:
    """A map from outside. Each field is checked as it is read; unknown ones are ignored."""

    __slots__ = ("raw",)

    def __init__(self, value: object) -> None:
        if not isinstance(value, dict):
            raise Malformed("Expected a map.")
        self.raw: dict[str, Any] = value

    def get(self, name: str, kind: type[T]) -> T | None:
        """The field, or None when it is absent or nil. A whole number will do for a float."""
        return None if self.raw.get(name) is None else self.need(name, kind)

    def need(self, name: str, kind: type[T]) -> T:
        value: Any = self.raw.get(name)
        if kind is int or kind is float:
            value = _number(name, value, kind)
        if type(value) is kind:
            return value
        fault = "is missing" if value is None else f"must be {_KINDS[kind]}"
        raise Malformed(f"The field {name!r} {fault}.")

    def each(self, name: str, kind: type[T], most: int = MAX_ARRAY) -> list[T]:
        """An array of at most `most` values of one kind; empty when it is absent."""
        values = self.get(name, list) or []
        if len(values) > most:
            raise Malformed(f"The field {name!r} may have at most {most:,} items.")
        if any(type(value) is not kind for value in values):
            raise Malformed(f"Each item of {name!r} must be {_KINDS[kind]}.")
        if kind is int and max(values, default=0) > MAX_WHOLE:
            raise _too_large(name)
        return values

    def maps(self, name: str, most: int = MAX_ARRAY) -> list["Fields"]:
        return [Fields(value) for value in self.each(name, dict, most)]

    def key(self, name: str, size: int = 32) -> bytes:
        value = self.need(name, bytes)
        if len(value) != size:
            raise Malformed(f"The field {name!r} must be {size} bytes long.")
        return value


def _number(name: str, value: object, kind: type) -> object:
    if type(value) is int:
        if kind is int and value > MAX_WHOLE:
            raise _too_large(name)
        return kind(value)
    if kind is float and type(value) is float and not math.isfinite(value):
        raise Malformed(f"The field {name!r} must be a number.")
    return value


def _too_large(name: str) -> Malformed:
    return Malformed(f"The field {name!r} has a number that is over {MAX_WHOLE:,}.")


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
