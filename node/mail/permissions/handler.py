"""A permission request is held whatever the policy says. Its fate is the answer: none is mailed."""

from collections.abc import Mapping, Sequence
from functools import partial
from sqlite3 import Connection
from typing import ClassVar

from envelope.letter import Receipt
from envelope.message import Message
from envelope.ports import Store, Transaction
from envelope.retention import Horizon
from mesh.peers.peers import SELF
from meshpost.protocol.lifecycle import State
from node.mail import delivery
from node.mail.handler import Handler
from node.mail.permissions import requests
from node.mail.reports import Bounce
from node.mail.verdicts import Facts
from scheduler.state import activations


class PermissionHandler(Handler):
    feature = "mail"  # It never leaves its node.
    tables: ClassVar[Mapping[int, str]] = {2: requests.TABLES}

    def concerns(self, kind: str, sender: str, recipient: str) -> bool:
        return kind == requests.KIND

    def examine(self, db: Connection, origin: int, message: Message, facts: Facts) -> Facts:
        if origin != SELF:
            return facts._replace(fault="An agent can ask only its own node for a permission.")
        why = f"{message.sender} asks to use this tool once, and waits; no answer means no"
        return facts._replace(always_held=why)

    def deliver(
        self, tx: Transaction, number: int, message: Message, activation: str | None
    ) -> Message | None:
        delivery.settle(tx, self.mail, [number], State.READ)
        return None

    def undelivered(
        self, tx: Transaction, number: int, message: Message, end: Receipt, bounce: Bounce | None
    ) -> Bounce | None:
        return None

    async def run(self, store: Store) -> None:
        await store.tend([activations.ENDED], partial(requests.drop_those_of_ended, self.mail))

    def in_use(self, db: Connection, numbers: Sequence[int], horizon: Horizon) -> set[int]:
        return requests.numbers(db).intersection(numbers)


HANDLER = PermissionHandler
