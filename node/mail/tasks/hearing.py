"""The giver's node hears what has become of an attempt: from its worker, or from the mail."""

from contextlib import suppress
from itertools import takewhile
from sqlite3 import Connection

from envelope.letter import Receipt
from envelope.message import MESSAGE, TIMER, Message
from envelope.ports import Transaction
from meshpost.errors import BadInput
from meshpost.protocol.data import data_to_text
from meshpost.protocol.lifecycle import State
from node.mail import delivery, mailbox, messages
from node.mail.context import MailContext
from node.mail.tasks import attempts, giving, tasks, wording
from node.mail.tasks.attempts import Attempt
from node.mail.tasks.lifecycle import (
    BLOCKED,
    DONE,
    ENDINGS,
    EXHAUSTED,
    HAS_STOPPED,
    KILLED,
    OPEN,
    STALL,
    STALLED,
    STARTED,
    UNFINISHED,
    WAITING,
)
from node.mail.tasks.repo import outgoing
from node.mail.tasks.tasks import Task
from node.mail.verdicts import Facts
from scheduler.state import signals

MAX_REASON = 2_000
_LATE = "This came after the wait for the task had ended.\n\n"


def examine(db: Connection, task: Task, attempt: Attempt, notice: Message, facts: Facts) -> Facts:
    """Its worker's node owes us one end. Until then, one unread notice at a time gets in."""
    if notice.kind in ENDINGS:
        # It is cut at the limit of the worker's node, and cannot be sent again shorter.
        is_owed = not attempt.heard or (attempt.dropped and not attempt.over)
        return facts._replace(awaited=is_owed, any_size=facts.any_size or not attempt.heard)
    is_void = facts.void or not _is_current(task, attempt)  # The end may have overtaken it.
    if (
        notice.kind == STARTED
    ):  # It wakes nobody, and a policy that held it would put it out of order.
        is_news = not is_void and (task.state != OPEN or attempt.started_at is None)
        return facts._replace(unconditional=is_news, void=not is_news)
    is_owed = not _unread(db, task, notice.source, notice.kind)
    return facts._replace(awaited=is_owed, void=is_void)


def hear(
    tx: Transaction, mail: MailContext, task: Task, attempt: Attempt, number: int, notice: Message
) -> tuple[Message, bool]:
    """Returns the notice as its giver gets it, and whether it is to wake them."""
    is_current, facts = _is_current(task, attempt), wording.facts_of(notice)
    if attempt.worker != notice.source or (notice.kind == STARTED and not attempt.started_at):
        # A queue has given it to this one.
        attempt = attempts.put(tx, attempt._replace(worker=notice.source, started_at=tx.now))
    notice = _about_the_task(notice, task, attempt)
    if notice.kind in (STALL, *ENDINGS):
        record = messages.get(tx.db, task.message)
        seconds = notice.created_at - (attempt.started_at or record.created_at)
        took = facts.get("taskSeconds")  # By the worker's own clock, however late the notice came.
        seconds = took if isinstance(took, int | float) and 0 <= took < 1e9 else seconds
        can_resume = giving.has_control(tx.db, mail, attempt.node)
        notice = notice._replace(body=wording.as_news(notice, record, seconds, can_resume))
    reason = str(facts.get("error") or facts.get("reason") or "")[:MAX_REASON] or None
    if notice.kind in ENDINGS:
        notice, wakes = _hear_end(tx, mail, task, attempt, number, notice, reason)
    elif notice.kind == STALL and is_current:
        tasks.move(tx, task._replace(notice=number), STALLED, reason)
        wakes = True
    else:
        if notice.kind == STARTED and is_current:
            tasks.move(tx, task._replace(notice=None), OPEN)
        wakes = notice.kind == TIMER and is_current
    messages.rewrite(tx, number, notice)
    return notice, wakes


def undelivered(tx: Transaction, mail: MailContext, attempt: Attempt, end: Receipt) -> Task | None:
    """Its task, if the giver is to get a bounce."""
    task = tasks.get(tx.db, attempt.task)
    is_current = task is not None and _is_current(task, attempt)
    if end.says != State.EXPIRED:  # That one may have arrived all the same.
        attempts.put(tx, attempt._replace(over=True))
    if task is None or not is_current:  # Its giver has had its one word.
        return None
    if end.says == State.EXPIRED or (end.says == State.FAILED and tx.now >= task.deadline - 1):
        time_up(tx, mail, task, end.reason or "")
        return None
    if outgoing.goes_again_whole(tx, attempt, end):
        attempts.put(tx, attempt._replace(over=True, dropped=True))
        tasks.move(tx, task, WAITING)
        return None
    return tasks.move(tx, task._replace(notice=None), str(end.says), end.reason)


def time_up(tx: Transaction, mail: MailContext, task: Task, why: str) -> None:
    """Its time is up, and its worker's node has not said so."""
    attempt = attempts.get(tx.db, task.attempt)
    whom = f", with no word from {attempt.worker}" if attempt and task.state != WAITING else ""
    giving.give_up(tx, mail, task, EXHAUSTED, f"The time for the task {task.id} is up{whom}. {why}")


def take_back(tx: Transaction, number: int) -> None:
    """This notice has gone back to held."""
    if (task := tasks.by_notice(tx.db, number)) and (attempt := attempts.get(tx.db, task.attempt)):
        attempts.put(tx, attempt._replace(heard=False, over=False))
        tasks.move(tx, task._replace(notice=None), OPEN)


def _hear_end(
    tx: Transaction,
    mail: MailContext,
    task: Task,
    attempt: Attempt,
    number: int,
    notice: Message,
    reason: str | None,
) -> tuple[Message, bool]:
    state, is_latest = wording.state_after(notice), task.attempt == attempt.message
    # When only the wait for it has ended, its worker may still be at work.
    has_stopped = state in (DONE, BLOCKED) or (state, reason) == (KILLED, HAS_STOPPED)
    attempts.put(tx, attempt._replace(heard=True, over=attempt.over or has_stopped))
    if attempt.heard:
        return notice, False
    # A retry that still waited for this attempt to stop has become needless.
    if _is_current(task, attempt) or (is_latest and task.state == WAITING and state == DONE):
        tasks.move(tx, task._replace(notice=number), state, reason)
        # Read after the end, these would say that the task is not finished.
        beats = signals.unfinished(tx.db, _unread(tx.db, task, notice.source, TIMER))
        stale = [each.message for each in beats if each.message and each.stage != signals.OUT]
        delivery.read_without_waking(tx, mail, stale)
        return notice, not (task.quiet and state == DONE)
    if state not in (DONE, BLOCKED):
        return notice, False
    # The report must not be lost, and must not pass for a second end.
    if is_latest and not attempt.dropped:
        tasks.move(tx, task._replace(notice=number), state)
    return notice._replace(kind=MESSAGE, body=_LATE + notice.body), True


def _is_current(task: Task, attempt: Attempt) -> bool:
    return task.attempt == attempt.message and not attempt.dropped and task.state in UNFINISHED


def _about_the_task(notice: Message, task: Task, attempt: Attempt) -> Message:
    """Its giver knows the task's id, and not an attempt's."""
    if attempt.id == task.id:
        return notice
    with suppress(BadInput):  # The data has no room.
        ids = {"task": task.id, "taskAttempt": attempt.id}
        notice = notice._replace(data=data_to_text(wording.facts_of(notice) | ids))
    return notice._replace(reply_to=task.id)


def _unread(db: Connection, task: Task, worker: str, kind: str) -> list[int]:
    replies = mailbox.delivered_replies(db, task.id, kind, worker)
    return [number for number, _ in takewhile(lambda each: each[1] == State.DELIVERED, replies)]
