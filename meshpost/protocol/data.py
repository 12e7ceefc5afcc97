"""The structured `data` that a message or signal may carry: any JSON, within limits."""

import json
from collections.abc import Collection

from meshpost.errors import BadInput
from meshpost.hints import Any
from meshpost.protocol.codec import MAX_ARRAY, MAX_MAP
from meshpost.units import KIB, show_size

MAX_DATA = 128 * KIB
MAX_DEPTH = 32
MAX_VALUES = MAX_ARRAY
MAX_TEXT = 6 * MAX_DATA  # Characters of another writer's JSON, which may escape every one.


def data_to_text(data: Any) -> str | None:
    """`data` as JSON text, once it is known to fit in msgpack and in the limits."""
    if data is None:
        return None
    found = [(data, 0)]
    for value, depth in found:  # It grows as it is walked.
        if depth > MAX_DEPTH:
            raise BadInput(f"The data is nested more than {MAX_DEPTH} deep. Flatten it.")
        inside = _inside(value)
        if len(found) + len(inside) > MAX_VALUES:
            raise BadInput(f"The data has over {MAX_VALUES:,} values. Send it as the body.")
        found += [(inner, depth + 1) for inner in inside]
    try:
        text = json.dumps(data, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        size = len(text.encode())
    except (TypeError, ValueError) as error:
        raise BadInput(f"The data is not plain JSON: {error}.") from None
    if size > MAX_DATA:
        raise BadInput(f"The data is over {show_size(MAX_DATA)}. Send it as the body.")
    return text


def data_from_text(text: str | None) -> Any:
    return None if text is None else json.loads(text)


def _inside(value: Any) -> Collection[Any]:
    if isinstance(value, dict):
        if len(value) > MAX_MAP:
            raise BadInput(f"The data has an object of over {MAX_MAP:,} keys. Send it as the body.")
        return value.values()
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise BadInput("The data has a number that needs more than 64 bits. Write it as text.")
    return value if isinstance(value, list | tuple) else ()
