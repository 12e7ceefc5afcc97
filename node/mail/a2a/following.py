"""Keeping the state that a caller sees in step with the mail and the task behind it."""

import logging
from contextlib import suppress
from functools import partial
from sqlite3 import Connection

import trio

from envelope.ports import Store, Transaction
from mesh.delivery import outbox
from meshpost.errors import Refused
from meshpost.protocol.lifecycle import State
from node.mail import delivery, mailbox, messages
from node.mail.a2a import records, states
from node.mail.a2a.records import OutsideTask, Turn
from node.mail.a2a.states import Status, Step
from node.mail.context import MailContext
from node.mail.tasks import giving, lifecycle, tasks, wording

log = logging.getLogger(__name__)


def refresh(tx: Transaction, mail: MailContext, task: OutsideTask) -> OutsideTask:
    if task.state not in states.OPEN:
        return task
    given, turns = tasks.get(tx.db, task.message), records.turns(tx.db, task.message)
    report = given.notice if given and given.state == lifecycle.BLOCKED else None
    if report and (turn := Turn(report, task.message, states.REPORT)) not in turns:
        records.put_turn(tx, turn)
        turns = sorted([*turns, turn])
    attempt = outbox.entry(tx.db, given.attempt) if given and given.attempt else None
    steps = [_step(tx.db, each) for each in turns]
    is_paused = given is not None and _is_paused(tx.db, given)
    status = states.status_of(steps, given, attempt.state if attempt else None, is_paused)
    if given and given.state == lifecycle.STALLED and not is_paused:
        # It could go on, but `failed` is final.
        with suppress(Refused):  # Its worker's node is too old to stop it.
            why = f"It stalled, so its caller was told that it failed: {given.reason}"
            giving.abandon(tx, mail, given, why)
    return task if status == task.status else move(tx, mail, task, status)


def move(tx: Transaction, mail: MailContext, task: OutsideTask, status: Status) -> OutsideTask:
    assert task.state in states.OPEN, task.state
    if status.state not in states.OPEN:
        own = [each.message for each in records.turns(tx.db, task.message)]
        held = [item.message for item in mailbox.items(tx.db, own) if item.state == State.HELD]
        delivery.settle(tx, mail, held, State.CANCELLED)
    state, note, said = status
    return records.put(tx, task._replace(state=state, note=note, said=said, changed_at=tx.now))


async def run(store: Store, mail: MailContext) -> None:
    """Each open task is looked at only when something of its own has changed."""
    followed: set[int] = set()

    async def follow(number: int) -> None:
        topics: list[str] = []

        def look(tx: Transaction) -> list[str] | None:
            now = _refresh_for_topics(tx, mail, number)
            return None if now == topics and now else now

        try:
            while topics := await store.until([records.topic(number), *topics], look):
                pass
        except Exception:  # One task must not stop the others. Each call refreshes it too.
            log.exception("following a caller's task failed")
        else:
            followed.remove(number)

    async with trio.open_nursery() as nursery:
        while True:
            for number in await store.until([records.ADDED], partial(_not_among, followed)):
                followed.add(number)
                nursery.start_soon(follow, number)


def _not_among(followed: set[int], tx: Transaction) -> set[int] | None:
    return records.open_numbers(tx.db) - followed or None


def _refresh_for_topics(tx: Transaction, mail: MailContext, number: int) -> list[str]:
    """What its next change would touch. Nothing, once it has ended."""
    task = records.get(tx.db, number)
    if task is None or refresh(tx, mail, task).state not in states.OPEN:
        return []
    given = tasks.get(tx.db, number)
    requests = (each for each in records.turns(tx.db, number) if each.kind == states.REQUEST)
    sent = [*(each.copy or each.message for each in requests), given and given.attempt]
    return [tasks.topic(number), *(outbox.message_topic(each) for each in sent if each)]


def _is_paused(db: Connection, given: tasks.Task) -> bool:
    if given.state != lifecycle.STALLED or given.notice is None:
        return False
    return wording.facts_of(messages.get(db, given.notice)).get(lifecycle.PAUSED) is True


def _step(db: Connection, turn: Turn) -> Step:
    entry = outbox.entry(db, turn.copy or turn.message) if turn.kind == states.REQUEST else None
    if entry is None:
        return Step(turn.message, turn.kind)
    reason = "It could not be delivered." if entry.state == State.FAILED else entry.reason
    return Step(turn.message, turn.kind, entry.state, reason)
