"""What a DONE file says. No I/O."""

import json
from typing import Any

from meshpost.errors import BadInput
from meshpost.protocol.data import data_to_text
from meshpost.text import quoted
from meshpost.units import KIB

MAX_DONE = 120 * KIB  # Its fields must fit in a notice's data, beside the node's own.
STATUSES = ("done", "blocked")
KNOWN = ("status", "commit", "batch", "at", "notes")

_EXAMPLE = 'Write {"status": "done"}, or "blocked".'


class Unfinished(BadInput):
    """Not readable as it stands, but its writer may still be at work."""


def fields_of(content: bytes) -> dict[str, Any]:
    """Raises BadInput with words that follow the file's name."""
    try:
        written = json.loads(content)
    except RecursionError:
        raise BadInput("is nested too deeply. Flatten it.") from None
    except ValueError as error:
        fault = f"is not JSON ({error})" if content.strip() else "is empty"
        raise Unfinished(f"{fault}. {_EXAMPLE}") from None
    if not isinstance(written, dict):
        raise BadInput(f"is not a JSON object. {_EXAMPLE}")
    fields: dict[str, Any] = {}
    for key, value in written.items():
        name = key.strip().lower() if key.strip().lower() in KNOWN else key
        if name == "status" and isinstance(value, str):
            value = value.strip().lower()
        if name in fields and fields[name] != value:
            raise BadInput(f"gives two different values for {name}. Keep one.")
        fields[name] = value
    if (status := fields.get("status")) not in STATUSES:
        fault = "no status" if status is None else f"the status {quoted(str(status))}"
        raise BadInput(f"has {fault}. {_EXAMPLE}")
    try:
        data_to_text(fields)
    except BadInput as error:
        raise BadInput(f"does not fit in a notice. {error}") from None
    return fields


def summary_of(folder: str, fields: dict[str, Any]) -> str:
    details = (f"{name.title()}: {fields[name]}" for name in KNOWN[1:] if fields.get(name))
    return "\n".join((f"The work in {folder} is {fields['status']}.", *details))
