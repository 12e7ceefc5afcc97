"""Tasks in the mail: the worker gets a contract, and the giver gets one word of the end."""

import json
from collections.abc import Sequence
from functools import partial
from sqlite3 import Connection
from typing import ClassVar

from envelope.address import USER, is_channel, whole_address
from envelope.letter import Receipt
from envelope.message import MESSAGE, TASK, TIMER, Message
from envelope.ports import Transaction
from envelope.priority import Priority
from envelope.retention import Horizon
from meshpost.protocol.data import data_from_text
from meshpost.protocol.lifecycle import State
from node.files import incoming
from node.mail import delivery, mailbox, messages, reports
from node.mail.context import MailContext
from node.mail.handler import Handler
from node.mail.reports import Bounce
from node.mail.tasks import contract, result, tasks
from node.mail.tasks.tasks import Task
from node.mail.verdicts import Facts
from scheduler import shares
from scheduler.sentinels import ending, registry
from scheduler.state import signals
from scheduler.waking import arrivals

SWEEP = 500  # Tasks that one commit ends, so that other work goes on between.
# Seconds. Past its deadline, a task stays open while more of its result comes in each of these.
ARRIVING = 60
_FOR_ITS_FILES = (State.REFUSED, State.EXPIRED)  # But what an operator denies stays denied.
_LATE = "This came after the wait for the task had ended.\n\n"


class TaskHandler(Handler):
    feature = "tasks"
    kinds = (TASK,)
    tables: ClassVar = {1: tasks.TABLES}

    def __init__(self, mail: MailContext) -> None:
        super().__init__(mail)
        self._arriving: dict[str, tuple[int, float]] = {}  # By task: bytes to come, and since when.

    def concerns(self, kind: str, sender: str, recipient: str) -> bool:
        """A task's heartbeat is a timer's mail, and its end is a sentinel's notice."""
        return kind in (TASK, TIMER, *tasks.ENDINGS)

    # The worker's node.

    def _examine_task(self, db: Connection, task: Message, facts: Facts) -> Facts:
        if is_channel(task.recipient):
            why = "A task is for one agent, and not for a channel. Name the agent."
            return facts._replace(fault=why)
        giver, is_local = f"*@{task.sender_node}", task.sender_node == self.mail.name
        if is_local:  # A peer's agents share one reserve.
            giver = whole_address(task.sender, task.sender_node)
        armed, most = registry.count_armed(db), self.mail.limits.sentinels
        own = partial(registry.count_given, db, giver)
        if not shares.has_room(armed, most, own, is_local and task.sender == USER):
            return facts._replace(no_room=f"{self.mail.name} has too many tasks and sentinels open")
        return facts

    def _accept(self, tx: Transaction, number: int, task: Message) -> Message:
        workplace = self.mail.workplaces.for_tasks(tx.db, task.recipient)
        task = contract.accept(tx, number, task, workplace)
        messages.rewrite(tx, number, task)
        return task

    def ended(
        self, tx: Transaction, numbers: Sequence[int], state: State, reason: str | None
    ) -> None:
        if state == State.FAILED:
            ending.kill(tx, self.mail.mailer, registry.for_tasks(tx.db, numbers), reason or "")

    def at_work(self, db: Connection, peer: int) -> Sequence[int]:
        taken = mailbox.items(db, [run.task for run in registry.open_tasks(db) if run.task])
        return [item.message for item in taken if item.origin == peer]

    def _take_back(self, tx: Transaction, number: int, task: Message) -> None:
        runs = [
            each for each in registry.for_tasks(tx.db, [number]) if each.state == registry.ARMED
        ]
        ending.kill(tx, self.mail.mailer, runs, "The task went back to held.")
        for run in runs:  # Its notice cannot leave, and that must not wake the worker.
            bounces = messages.replies_to(tx.db, registry.get(tx.db, run.id).notice or "")
            delivery.read_without_waking(tx, self.mail, bounces)
        messages.rewrite(tx, number, task._replace(body=contract.instruction(task), data=None))

    # Both nodes.

    def recalled(self, tx: Transaction, number: int, message: Message) -> None:
        if message.kind == TASK:
            self._take_back(tx, number, message)
        elif message.kind in tasks.ENDINGS and (task := tasks.about(tx.db, message)):
            tasks.reopen(tx, task)

    def examine(self, db: Connection, origin: int, message: Message, facts: Facts) -> Facts:
        if message.kind == TASK:
            return self._examine_task(db, message, facts)
        if (task := tasks.about(db, message)) is None:
            return facts
        owed = tasks.awaits(db, task, message)
        if message.kind == TIMER:  # The end is more urgent, and may have overtaken it.
            return facts._replace(awaited=owed, void=facts.void or task.state != tasks.OPEN)
        # A task's end is cut at the limit of the worker's node, and cannot be sent again shorter.
        return facts._replace(awaited=owed, any_size=facts.any_size or owed)

    def deliver(
        self, tx: Transaction, number: int, message: Message, activation: str | None
    ) -> Message | None:
        if message.kind == TASK:
            return self._accept(tx, number, message)
        task = tasks.about(tx.db, message)
        if task is None or self._hear(tx, task, number, message):
            return message
        arrivals.signal(tx, self.mail.name, {number: message}, activation, {})
        delivery.read_without_waking(tx, self.mail, [number])
        return None

    # The giver's node.

    def sent(self, tx: Transaction, number: int, message: Message) -> None:
        if message.kind == TASK:
            tasks.add(tx, number, message)

    def _hear(self, tx: Transaction, task: Task, number: int, notice: Message) -> bool:
        """Note a heartbeat or an end. False if it is stale: the giver has already had an end."""
        if notice.kind == TIMER:
            return task.state == tasks.OPEN
        if task.heard:
            return False
        state = _state_after(notice)
        is_late = task.state != tasks.OPEN and state in (tasks.DONE, tasks.BLOCKED)
        if is_late:  # The report must not be lost, and must not pass for a second end.
            messages.rewrite(tx, number, notice._replace(kind=MESSAGE, body=_LATE + notice.body))
        is_news = task.state == tasks.OPEN or is_late
        tasks.close(tx, task, state if is_news else task.state, heard=True)
        if is_news:  # Read after the end, a heartbeat would say that the task is not finished.
            beats = signals.unfinished(tx.db, tasks.unread_beats(tx.db, task))
            stale = [each.message for each in beats if each.message and each.stage != signals.OUT]
            delivery.read_without_waking(tx, self.mail, stale)
        return is_news

    def undelivered(
        self, tx: Transaction, number: int, message: Message, end: Receipt, bounce: Bounce | None
    ) -> Bounce | None:
        if message.kind == tasks.RESULT and message.files and end.says in _FOR_ITS_FILES:
            return None if result.send_without_files(tx, self.mail, message, end) else bounce
        if (task := tasks.get(tx.db, number)) is None:
            return bounce
        if task.state != tasks.OPEN:  # Its giver has had its one word.
            return None
        if end.says == State.EXPIRED:
            self._give_up(tx, task, end.reason or "")
            return None
        tasks.close(tx, task, str(end.says))
        return bounce

    def expire(self, tx: Transaction) -> float:
        due = tasks.overdue(tx.db, tx.now, SWEEP + len(self._arriving))
        self._arriving = self._still_arriving(tx, due) if due else {}
        overdue = [task for task in due if task.id not in self._arriving]
        for task in overdue:
            self._give_up(tx, task, "Its node could not be reached, or held the notice.")
        looks = [since + ARRIVING for _, since in self._arriving.values()]
        return tx.now if overdue else min([tasks.next_expiry(tx.db, tx.now), *looks])

    def _still_arriving(self, tx: Transaction, due: Sequence[Task]) -> dict[str, tuple[int, float]]:
        to_come, arriving = incoming.replies(tx.db), {}
        for task in due:
            if (left := to_come.get((task.id, task.worker, tasks.RESULT))) is not None:
                before, since = self._arriving.get(task.id, (None, tx.now))
                if left != before or tx.now < since + ARRIVING:
                    arriving[task.id] = left, (since if left == before else tx.now)
        return arriving

    def _give_up(self, tx: Transaction, task: Task, reason: str) -> None:
        """Its time is up, and its worker's node has not said so."""
        delivery.report(tx, self.mail, _overdue(messages.get(tx.db, task.message), reason))
        tasks.close(tx, task, tasks.EXHAUSTED)  # Unheard: a DONE that is late still gets through.

    def to_send_again(self, db: Connection, peer: int, numbers: set[int]) -> set[int]:
        still_open = {task.message for task in tasks.listed(db, 0, None, ended_too=False)}
        return (numbers | still_open) - tasks.reported(db, list(numbers))

    def in_use(self, db: Connection, numbers: Sequence[int], horizon: Horizon) -> set[int]:
        return tasks.in_use(db, numbers, horizon.cutoff)

    def prune(self, tx: Transaction, numbers: Sequence[int]) -> None:
        tasks.forget(tx, numbers)


def _state_after(end: Message) -> str:
    state = end.kind.removeprefix("sentinel.")
    if state != "matched":
        return state
    data = data_from_text(end.data)
    is_blocked = isinstance(data, dict) and data.get("status") == tasks.BLOCKED
    return tasks.BLOCKED if is_blocked else tasks.DONE


def _overdue(task: Message, reason: str) -> Message:
    """In the worker's name, as all of a task's notices are. `by` says who wrote it."""
    text = f"The time for the task {task.id} is up, with no word from {task.destination}. {reason}"
    facts = {"task": task.id, "watch": "done", "reason": reason, "by": task.sender_node}
    return reports.about(task, text)._replace(
        kind="sentinel.exhausted",
        sender=task.recipient,
        sender_node=task.recipient_node,
        priority=int(Priority.P2),
        data=json.dumps(facts),
    )


HANDLER = TaskHandler
