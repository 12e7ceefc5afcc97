"""The table of operations, whole, and the check of a real result against its declared type."""

from types import UnionType
from typing import Any, Union, get_args, get_origin

import node.daemon.local_api  # noqa: F401 (It imports every module that declares operations.)
from node.api.call import OPERATIONS
from node.api.server import ABANDON, HELLO
from node.api.shapes import fields_of

DECLARED = {HELLO.name: HELLO, ABANDON.name: ABANDON, **OPERATIONS}
# These have something to say only beside real processes, so virtual time cannot cover them.
NEED_PROCESSES = {"tools", "tool.call", "toolpacks", "notices", "notices.test"}
IN_TEST_PERMISSIONS = {"permission.ask", "permission.wait", "permission.withdraw"}
NEED_AN_EXTRA = {"a2a.serve"}  # Which `make quick` does not install.


def check_result(op, result):
    fault = next(faults(DECLARED[op].result, result, op), None)
    assert fault is None, fault


def is_telling(result):
    """An empty list would pass for any type of item."""
    items = result.get("items", result.get("messages")) if isinstance(result, dict) else result
    return items != []


def faults(hint, value, path):
    """Where the value is not of the type. A field that is not declared is a fault too."""
    origin, inner = get_origin(hint), get_args(hint)
    if hint is Any:
        return
    if origin in (Union, UnionType):  # Always `X | None`.
        if value is not None:
            yield from faults(inner[0], value, path)
    elif type(value) is not (dict if fields_of(hint) is not None else origin or hint):
        yield f"{path} is {value!r:.80}, not {hint}"
    elif (fields := fields_of(hint)) is not None:
        yield from (f"{path}.{name} is not declared" for name in value.keys() - fields.keys())
        for name, (field, is_required) in fields.items():
            if name in value:
                yield from faults(field, value[name], f"{path}.{name}")
            elif is_required:
                yield f"{path}.{name} is missing"
    elif origin is list:
        for each in value:
            yield from faults(inner[0], each, f"{path}[]")
