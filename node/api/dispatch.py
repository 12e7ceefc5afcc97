"""Carrying a call to its handler: the permission first, then its arguments and the node's parts."""

import logging
from collections.abc import Mapping
from importlib import import_module
from pkgutil import iter_modules
from typing import Any, TypeVar, cast

from envelope.ports import Clock
from meshpost.errors import BadInput
from meshpost.protocol.codec import Fields
from meshpost.text import did_you_mean, quoted
from node import api
from node.api.arguments import Arguments
from node.api.call import OPERATIONS, Call, Caller, Operation
from node.store.writer import Writer
from scheduler.attached.leases import Lessee
from scheduler.state.projects import Plans

Part = TypeVar("Part")

log = logging.getLogger(__name__)

# Importing a module of this package enters its operations in the table.
for module in iter_modules(api.__path__):
    if module.name not in ("server", "admins"):
        import_module(f"{api.__name__}.{module.name}")


class Dispatcher:
    """`parts` are what handlers may ask for, by type. The dispatcher is one of them."""

    def __init__(
        self, node_name: str, store: Writer, clock: Clock, plans: Plans, parts: Mapping[Any, object]
    ) -> None:
        self.node_name, self.store, self.clock, self._plans = node_name, store, clock, plans
        self._known = known = {**parts, Dispatcher: self}
        # Now, so that a part which nobody supplies stops the start, and not a later call.
        self._parts = {
            name: {parameter: known[kind] for parameter, kind in each.parts.items()}
            for name, each in OPERATIONS.items()
        }
        self._logged: set[str] = set()

    def part(self, kind: type[Part]) -> Part:
        return cast(Part, self._known[kind])

    def call(self, caller: Caller, lessee: Lessee, warnings: list[str] | None = None) -> Call:
        told = [] if warnings is None else warnings
        return Call(caller, lessee, self.node_name, self.store, self.clock, self._plans, told)

    async def perform(self, operation: Operation, call: Call, given: Fields) -> Any:
        operation.check_permission(call)
        call = call._replace(op=operation.name) if call.caller.admin else call
        parts = self._parts[operation.name]
        if operation.arguments is Arguments:
            return await operation.handler(call, **parts)
        return await operation.handler(call, operation.arguments(given), **parts)

    def ignored(self, operation: Operation, given: Fields) -> dict[str, Any]:
        """The fields of an answer that name what was ignored. Usually there are none.

        The first case of each operation is logged too, since an older client does not show them.
        """
        if not (names := operation.arguments.ignored(given)):
            return {}
        if operation.name not in self._logged:
            self._logged.add(operation.name)
            log.info("a call of %s had unknown arguments: %r", operation.name, names)
        hints = {name: did_you_mean(name, operation.arguments.declared) for name in names}
        return {"ignored": names, "hints": {name: hint for name, hint in hints.items() if hint}}


def find_operation(name: str) -> Operation:
    if name not in OPERATIONS:
        advice = f"{did_you_mean(name, OPERATIONS)} If meshpost was upgraded, restart the node."
        raise BadInput(f"There is no operation {quoted(name)}. {advice.strip()}")
    return OPERATIONS[name]
