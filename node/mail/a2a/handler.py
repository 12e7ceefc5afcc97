"""Outside callers in the mail. A caller is no agent: mail for it is news of one of its tasks."""

from collections.abc import Mapping, Sequence
from sqlite3 import Connection
from typing import ClassVar

from envelope.address import USER
from envelope.letter import Receipt
from envelope.message import MESSAGE, Message
from envelope.ports import NEVER, Store, Transaction
from envelope.retention import Horizon
from mesh.peers.peers import SELF
from meshpost.protocol.lifecycle import State
from meshpost.protocol.outside import is_outside
from node.mail import delivery
from node.mail.a2a import callers, following, records, requests, schema, states
from node.mail.a2a.records import OutsideTask, Turn
from node.mail.handler import Handler
from node.mail.reports import Bounce
from node.mail.tasks import attempts, wording
from node.mail.verdicts import Facts


class OutsideHandler(Handler):
    feature = "mail"  # An agent's node sees only an ordinary task.
    tables: ClassVar[Mapping[int, str]] = {2: schema.TABLES}

    def concerns(self, kind: str, sender: str, recipient: str) -> bool:
        return is_outside(sender) or is_outside(recipient)

    async def run(self, store: Store) -> None:
        await following.run(store, self.mail)

    def examine(self, db: Connection, origin: int, message: Message, facts: Facts) -> Facts:
        if origin == SELF and callers.is_or_was(db, message.sender):
            return facts._replace(approved=True)  # It is a copy of a request that was let in.
        if not callers.is_or_was(db, message.recipient):
            return facts
        facts = facts._replace(has_recipient=True)
        if message.kind != MESSAGE and attempts.about(db, message):
            return facts
        task = self._task_of(db, message)
        if task and len(records.turns(db, task.message)) < requests.MAX_TURNS:
            return facts
        if message.automatic:
            return facts._replace(void=True)
        if task:
            why = f"That task has {requests.MAX_TURNS} messages, which is the most. Finish it."
        else:
            why = (
                f"{message.recipient} is an outside caller, and hears only from an agent that is "
                "working on its task. Send a reply to that task, while it is open."
            )
        return facts._replace(fault=why)

    def deliver(
        self, tx: Transaction, number: int, message: Message, activation: str | None
    ) -> Message | None:
        if message.kind == requests.KIND:
            requests.pass_on(tx, self.mail, number)
            return None
        if not callers.is_or_was(tx.db, message.recipient):
            return message
        if task := self._task_of(tx.db, message):
            kind = states.QUESTION if wording.is_question(message.body) else states.REMARK
            records.put_turn(tx, Turn(number, task.message, kind))
        if task or message.automatic:
            delivery.settle(tx, self.mail, [number], State.READ)
        else:
            why = "The caller's task ended while this was held."
            delivery.settle(tx, self.mail, [number], State.FAILED, why)
        return None

    def undelivered(
        self, tx: Transaction, number: int, message: Message, end: Receipt, bounce: Bounce | None
    ) -> Bounce | None:
        """A caller hears of it from the state of its task."""
        return None if callers.is_or_was(tx.db, message.sender) else bounce

    def in_use(self, db: Connection, numbers: Sequence[int], horizon: Horizon) -> set[int]:
        return records.in_use(db, numbers, horizon.cutoff)

    def prune(self, tx: Transaction, numbers: Sequence[int]) -> None:
        records.forget(tx, numbers)

    def _task_of(self, db: Connection, message: Message) -> OutsideTask | None:
        """The open task that plain mail for a caller is about, if that is beyond doubt."""
        if message.kind != MESSAGE:
            return None
        is_operator = message.source == f"{USER}@{self.mail.name}"
        found = [
            task
            for task in records.open_of(db, message.recipient.partition("/")[2], -NEVER)
            if (task.id == message.thread if message.reply_to else task.state != states.SUBMITTED)
            and (is_operator or requests.worker_of(db, task) == message.source)
        ]
        return found[0] if len(found) == 1 else None


HANDLER = OutsideHandler
