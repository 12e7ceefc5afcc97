"""Tasks in the mail: the worker gets a contract, and the giver gets the truth about it."""

from collections.abc import Sequence
from functools import partial
from itertools import islice
from sqlite3 import Connection
from typing import ClassVar

import trio

from envelope.address import USER, is_channel, whole_address
from envelope.letter import Receipt
from envelope.message import TASK, TIMER, Message
from envelope.ports import Store, Transaction
from envelope.retention import Horizon
from envelope.status import OWN_STATUS
from mesh.delivery import outbox
from mesh.peers.peers import SELF
from meshpost.protocol.features import REPO
from meshpost.protocol.lifecycle import State
from node.files import incoming
from node.mail import bare_notices, delivery, mailbox, messages
from node.mail.context import MailContext
from node.mail.handler import Handler
from node.mail.reports import Bounce
from node.mail.tasks import (
    attempts,
    hearing,
    lifecycle,
    printed,
    result,
    runs,
    schema,
    stalls,
    tasks,
    wording,
    working,
)
from node.mail.tasks.attempts import Attempt
from node.mail.tasks.lifecycle import CANCEL, ENDINGS, RESULT, STALL, STARTED
from node.mail.tasks.passes import each_change
from node.mail.tasks.queue import TaskQueue
from node.mail.tasks.repo import branches, checkouts, records, stores
from node.mail.tasks.tasks import Task
from node.mail.verdicts import Facts
from node.store.events import LOGGED
from scheduler import shares
from scheduler.ports import TICK
from scheduler.sentinels import ending, registry
from scheduler.state import activations, signals
from scheduler.waking import arrivals

SWEEP = 500  # Tasks that one commit ends, so that other work goes on between.
GRACE = 2  # Seconds. The worker's node ends a task at its deadline, and we wait for its word.
# Seconds. Past its deadline, a task stays open while more of its result comes in each of these.
ARRIVING = 60


class TaskHandler(Handler):
    feature = "tasks"
    more_features = (lifecycle.CONTROL, REPO)
    kinds = (TASK, STALL, STARTED, CANCEL)
    tables: ClassVar = {1: schema.TABLES, 2: schema.FORMAT_2 + records.TABLES}

    def __init__(self, mail: MailContext) -> None:
        super().__init__(mail)
        self._arriving: dict[str, tuple[int, float]] = {}  # By task: bytes to come, and since when.
        self._stores = stores.Stores(mail)
        self._queue = TaskQueue(mail, self._stores)
        self._checkouts = checkouts.Checkouts(self._stores, working.start_waiting, working.drop)

    def concerns(self, kind: str, sender: str, recipient: str) -> bool:
        """A task's heartbeat is a timer's mail, and its end is a sentinel's notice."""
        return kind in (*self.kinds, TIMER, *ENDINGS)

    async def run(self, store: Store) -> None:
        await store.insist(working.adopt_older)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._queue.run, store)
            nursery.start_soon(self._stores.prune, store)
            nursery.start_soon(branches.Branches(self._stores, self._deliver_now).run, store)
            await nursery.start(self._checkouts.run, store)
            others = [TICK, OWN_STATUS, LOGGED]
            await each_change(store, runs.CHANGED, others, runs.any_unfinished, self._tend_runs)

    def _tend_runs(self, tx: Transaction) -> None:
        armed, started = registry.open_task_numbers(tx.db), []
        for run in runs.unfinished(tx.db):
            if run.state == runs.STOPPING:
                running = activations.running_for(tx.db, run.worker)
                if running is None or running.id != run.activation:
                    working.finish_stopping(tx, self.mail, run)
            elif run.state != runs.QUEUED and run.message not in armed:
                runs.move(tx, run, runs.ENDED)
            elif run.state != runs.QUEUED:
                started.append(run)
        stalls.look(tx, self.mail, started)
        if runs.count_queued(tx.db):
            working.start_queued(tx, self.mail, runs.unfinished(tx.db), self._checkouts)

    def _deliver_now(self, tx: Transaction, number: int) -> None:
        delivery.deliver(tx, self.mail, messages.load(tx.db, [number]))

    def sent(self, tx: Transaction, number: int, message: Message) -> None:
        """A task that need not wait is its own first attempt."""
        if message.kind == TASK and attempts.get(tx.db, number) is None:
            worker, heartbeat = message.destination, wording.facts_of(message).get("heartbeat")
            heading = (number, message.id, message.sender, worker, message.expires_at)
            task = Task(*heading, lifecycle.OPEN, message.priority)
            tasks.add(tx, task._replace(heartbeat=heartbeat, attempt=number))
            attempts.put(tx, Attempt(number, message.id, number, worker, tx.now))

    def examine(self, db: Connection, origin: int, message: Message, facts: Facts) -> Facts:
        if message.kind == TASK:
            return self._examine_task(db, message, facts)
        if message.kind == CANCEL:  # Whoever may start work may stop it.
            told = mailbox.delivered_replies(db, message.reply_to or "", CANCEL, message.source)
            is_first = not list(told)
            is_due = working.named_in(db, origin, message) is not None or (
                is_first and working.left_outside(db, self.mail, origin, message) is not None
            )
            return facts._replace(unconditional=is_due, void=not is_due)
        if not facts.own_report and (about := attempts.about(db, message)):
            return hearing.examine(db, *about, message, facts)
        return facts._replace(void=True) if message.kind == STARTED else facts

    def _examine_task(self, db: Connection, task: Message, facts: Facts) -> Facts:
        if is_channel(task.recipient):
            why = "A task is for one agent, and not for a channel. Name the agent."
            return facts._replace(fault=why)
        if fault := checkouts.why_bad(task) or working.why_unable(db, self.mail, task):
            return facts._replace(fault=fault)
        if wording.facts_of(task).get("resume") and not runs.before(
            db, working.task_id(task), task.source, task.recipient, 2**62
        ):
            why = f"{self.mail.name} no longer has that task. Use `meshpost tasks retry`."
            return facts._replace(fault=why)
        giver, is_local = f"*@{task.sender_node}", task.sender_node == self.mail.name
        if is_local:  # A peer's agents share one reserve.
            giver = whole_address(task.sender, task.sender_node)
        armed, limits = registry.count_armed(db), self.mail.limits
        own = partial(registry.count_given, db, giver)
        if not shares.has_room(armed, limits.sentinels, own, is_local and task.sender == USER):
            return facts._replace(no_room=f"{self.mail.name} has too many tasks and sentinels open")
        if wording.facts_of(task).get("queue") and runs.count_queued(db) >= limits.waiting_tasks:
            return facts._replace(no_room=f"{self.mail.name} has too many tasks in its queue")
        return facts

    def stored(
        self, tx: Transaction, origin: int, number: int, message: Message, state: str
    ) -> None:
        if message.kind == CANCEL:
            working.withdraw_attempt(tx, self.mail, origin, message)

    def deliver(
        self, tx: Transaction, number: int, message: Message, activation: str | None
    ) -> Message | None:
        if message.kind == TASK:
            task = working.take(tx, self.mail, number, message)
            if not (task and printed.needs_own_turn(tx.db, self.mail, task)):
                return task
            arrivals.signal(tx, self.mail.name, {number: task}, activation, {})
            signals.set_alone(tx, signals.unfinished(tx.db, [number]))
            return None
        if message.kind == CANCEL:
            item = mailbox.item(tx.db, number)
            run = item and working.named_in(tx.db, item.origin, message)
            # Even if an activation is stopped for it: that may be past the point of cancelling.
            outside = item and working.left_outside(tx.db, self.mail, item.origin, message)
            if not (run and working.stop(tx, self.mail, run)):
                run = outside
            if wakes := bool(run):
                message = delivery.readdress(tx, number, run.worker if run else "")
        elif (about := attempts.about(tx.db, message)) and not _is_own_report(tx.db, number):
            if branches.holds_back(tx, *about, number, message):
                return None
            message, wakes = hearing.hear(tx, self.mail, *about, number, message)
        else:
            wakes = True
        if wakes:
            return message
        arrivals.signal(tx, self.mail.name, {number: message}, activation, {})
        delivery.read_without_waking(tx, self.mail, [number])
        return None

    def recalled(self, tx: Transaction, number: int, message: Message) -> None:
        if message.kind == TASK:
            working.take_back(tx, self.mail, number, message)
        else:
            records.remove_arrival(tx, number)
            hearing.take_back(tx, number)

    def undelivered(
        self, tx: Transaction, number: int, message: Message, end: Receipt, bounce: Bounce | None
    ) -> Bounce | None:
        if message.kind == RESULT and bare_notices.may_be_for_files(message, end):
            return None if result.send_without_files(tx, self.mail, message, end) else bounce
        if message.kind in (STALL, STARTED):  # The worker never asked for these.
            return None
        if message.kind == CANCEL and (stopped := attempts.by_id(tx.db, message.reply_to)):
            attempts.put(tx, stopped._replace(over=True))  # No word of its end will come.
        if attempt := attempts.get(tx.db, number):
            task = hearing.undelivered(tx, self.mail, attempt, end)
            return bounce._replace(id=task.id) if bounce and task else None
        if (task := tasks.get(tx.db, number)) and task.state == lifecycle.WAITING:
            if end.says == State.CANCELLED:  # It was withdrawn as any message is.
                tasks.move(tx, task, lifecycle.CANCELLED)
                return bounce
            return None  # Its own deadline ends it, and a retry may have moved that.
        return bounce

    def ended(
        self, tx: Transaction, numbers: Sequence[int], state: State, reason: str | None
    ) -> None:
        if state == State.FAILED:
            ending.kill(tx, self.mail.mailer, registry.for_tasks(tx.db, numbers), reason or "")

    def cut_short(self, tx: Transaction, numbers: Sequence[int]) -> None:
        found = (runs.get(tx.db, number) for number in numbers)
        done = [run.message for run in found if run and stalls.is_finished(tx.db, self.mail, run)]
        delivery.read_without_waking(tx, self.mail, done)

    def printed(self, tx: Transaction, numbers: Sequence[int], stdout: str) -> None:
        found = (runs.get(tx.db, number) for number in numbers)
        left = [run for run in found if run and not stalls.is_finished(tx.db, self.mail, run)]
        left = [run for run in left if run.state != runs.ENDED]
        printed.report(tx.db, self.mail, left, numbers, stdout)

    def expire(self, tx: Transaction) -> float:
        for run in runs.queued_until(tx.db, tx.now, SWEEP):
            working.drop(tx, self.mail, run, f"No worker on {self.mail.name} was free in time.")
        overdue = (
            each for each in tasks.due_by(tx.db, tx.now - GRACE) if _is_unwatched(tx.db, each)
        )
        due = list(islice(overdue, SWEEP + len(self._arriving)))
        self._arriving = self._still_arriving(tx, due) if due else {}
        ended = [task for task in due if task.id not in self._arriving]
        for task in ended:
            why = "Its node could not be reached, or held the notice."
            if task.state == lifecycle.WAITING:
                why = f"It was waiting for {self._queue.waiting_for(tx.db, task)}."
            hearing.time_up(tx, self.mail, task, why)
        looks = [since + ARRIVING for _, since in self._arriving.values()]
        deadline = tasks.first_deadline_after(tx.db, tx.now - GRACE) + GRACE
        return tx.now if ended else min(deadline, runs.next_expiry(tx.db), *looks)

    def _still_arriving(self, tx: Transaction, due: Sequence[Task]) -> dict[str, tuple[int, float]]:
        to_come, arriving = incoming.replies(tx.db), {}
        for task in due:
            attempt = attempts.get(tx.db, task.attempt)
            if attempt and (left := to_come.get((attempt.id, attempt.worker, RESULT))) is not None:
                before, since = self._arriving.get(task.id, (None, tx.now))
                if left != before or tx.now < since + ARRIVING:
                    arriving[task.id] = left, (since if left == before else tx.now)
        return arriving

    def at_work(self, db: Connection, peer: int) -> Sequence[int]:
        taken = mailbox.items(db, sorted(registry.open_task_numbers(db)))
        return [item.message for item in taken if item.origin == peer]

    def parts(self) -> Sequence[object]:
        return [self._queue, self._stores]

    def open_work(self, db: Connection) -> dict[str, int]:
        return runs.open_counts(db)

    def to_send_again(self, db: Connection, peer: int, numbers: set[int]) -> set[int]:
        unfinished = tasks.listed(db, 0, None, ended_too=False)
        latest = (attempts.get(db, task.attempt) for task in unfinished)
        wanted = {each.message for each in latest if each and not (each.dropped or each.over)}
        found = (attempts.get(db, number) for number in numbers)
        return (numbers | wanted) - {
            each.message for each in found if each and (each.heard or each.dropped)
        }

    def in_use(self, db: Connection, numbers: Sequence[int], horizon: Horizon) -> set[int]:
        return tasks.in_use(db, numbers, horizon.cutoff)

    def prune(self, tx: Transaction, numbers: Sequence[int]) -> None:
        tasks.forget(tx, numbers)
        runs.forget(tx, numbers)
        records.forget(tx, numbers)


def _is_own_report(db: Connection, number: int) -> bool:
    item = mailbox.item(db, number)
    return item is not None and item.origin == SELF and outbox.entry(db, number) is None


def _is_unwatched(db: Connection, task: Task) -> bool:
    """A task of one of this node's own agents is ended by its sentinel, after a last look."""
    watching = registry.for_tasks(db, [task.attempt or 0])
    has_ended = task.message in records.arrivals(db).values()  # Only its branch is yet to be made.
    return not has_ended and all(each.state != registry.ARMED for each in watching)


HANDLER = TaskHandler
