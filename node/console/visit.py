"""One request of the signed-in operator: its values, its calls of the API, and its page."""

from functools import cached_property
from sqlite3 import Connection
from typing import Any, TypeVar

from starlette.datastructures import ImmutableMultiDict
from starlette.responses import Response

from envelope.address import USER
from mesh.peers import peers
from meshpost.errors import BadInput
from meshpost.protocol.codec import Fields
from meshpost.text import quoted
from node.api import attention, shapes
from node.api.attention import AttentionRecord
from node.api.call import OPERATIONS, Call
from node.api.dispatch import Dispatcher
from node.api.remote import NodeAnswer
from node.console import rendering
from node.console.operations import ConsoleParts
from node.console.other_nodes import OtherNodes
from node.mail import mailbox
from node.mail.tasks import browsing
from node.upkeep.stuck.watch import StallWatch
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
        others: OtherNodes,
        values: ImmutableMultiDict[str, str],
    ) -> None:
        self._dispatcher, self.parts, self.others, self.values = dispatcher, parts, others, values
        self.call = call._replace(warnings=[])
        self.on: str | None = None  # Where a form's operations are performed, if not here.

    @property
    def db(self) -> Connection:
        return self.call.db

    async def perform(self, name: str, /, **args: Any) -> Any:
        operation, given = OPERATIONS[name], Fields(args)
        assert not operation.arguments.ignored(given), f"{name} does not take all of {list(args)}"
        if self.on is None:
            return await self._dispatcher.perform(operation, self.call, given)
        wrapped = Fields({"node": self.on, "op": name, "args": args})
        result = await self._dispatcher.perform(OPERATIONS["on"], self.call, wrapped)
        return shapes.checked(self.on, operation.result, result)

    @cached_property
    def administered(self) -> list[str]:
        return [peer.name for peer in peers.administered(self.db)]

    def everywhere(self, op: str, /, **args: Any) -> list[NodeAnswer]:
        """What each other node last said."""
        return [self.others.said(node, op, **args) for node in self.administered]

    @cached_property
    def attention(self) -> list[AttentionRecord]:
        """Of this node, and then of each other that has answered or failed to."""
        own = attention.of_this_node(self.call, self.parts.mail, self.part(StallWatch))
        others = [each for each in self.everywhere("attention") if each.result or each.error]
        return [own, *map(attention.of_other_node, others)]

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
            "needs": sum(sum(each["totals"].values()) for each in self.attention),
            "held": mailbox.total(db, mailbox.HELD),
            "unread": mailbox.usage(db, (mailbox.UNREAD, USER))[0],
            "tasks": browsing.count_in_trouble(db),
            "submitted": sum(each.state == projects.SUBMITTED for each in projects.everyone(db)),
        }
        shared = {"node": self.call.node_name, "administered": self.administered, "on": None}
        return rendering.page(template, counts=counts, now=self.call.clock.now(), **shared | values)


def whole_number(typed: str) -> int:
    if not (typed.isascii() and typed.isdigit() and len(typed) < len(str(LAST))):
        raise BadInput(f"{quoted(typed)} is not a row's number. Use the console's own links.")
    return int(typed)
