"""One request of the signed-in operator: its values, its calls of the API, and its page."""

from sqlite3 import Connection
from typing import Any, TypeVar

from starlette.datastructures import ImmutableMultiDict
from starlette.responses import Response

from envelope.address import USER
from meshpost.errors import BadInput
from meshpost.protocol.codec import Fields
from meshpost.text import quoted
from node.api.call import OPERATIONS, Call
from node.api.dispatch import Dispatcher
from node.console import rendering
from node.console.operations import ConsoleParts
from node.mail import mailbox
from node.mail.tasks import browsing
from scheduler.state import projects

PAGE = 50  # Rows.
LAST = 2**63 - 1  # Past every row's number.

Part = TypeVar("Part")


class Visit:
    def __init__(
        self,
        dispatcher: Dispatcher,
        parts: ConsoleParts,
        call: Call,
        values: ImmutableMultiDict[str, str],
    ) -> None:
        self._dispatcher, self.parts, self.call, self.values = dispatcher, parts, call, values

    @property
    def db(self) -> Connection:
        return self.call.db

    async def perform(self, name: str, /, **args: Any) -> Any:
        operation, given = OPERATIONS[name], Fields(args)
        assert not operation.arguments.ignored(given), f"{name} does not take all of {list(args)}"
        return await self._dispatcher.perform(operation, self.call, given)

    def part(self, kind: type[Part]) -> Part:
        return self._dispatcher.part(kind)

    def text(self, name: str) -> str | None:
        return self.values.get(name, "").strip() or None

    def need(self, name: str) -> str:
        if (typed := self.text(name)) is None:
            raise BadInput(f"The form has no {name}. Use the console's own forms.")
        return typed

    def number(self, name: str, default: int = 0) -> int:
        typed = self.text(name)
        return default if typed is None else whole_number(typed)

    def page(self, template: str, /, **values: Any) -> Response:
        db = self.db
        counts = {
            "held": mailbox.total(db, mailbox.HELD),
            "unread": mailbox.usage(db, (mailbox.UNREAD, USER))[0],
            "tasks": browsing.count_in_trouble(db),
            "submitted": sum(each.state == projects.SUBMITTED for each in projects.everyone(db)),
        }
        now = self.call.clock.now()
        return rendering.page(template, node=self.call.node_name, counts=counts, now=now, **values)


def whole_number(typed: str) -> int:
    if not (typed.isascii() and typed.isdigit() and len(typed) < len(str(LAST))):
        raise BadInput(f"{quoted(typed)} is not a row's number. Use the console's own links.")
    return int(typed)
