"""Agents that last as long as their session: noticing its end, and bouncing their mail in time."""

from functools import partial

import trio

from envelope.ports import Clock, Store, Transaction
from meshpost.units import DAY
from node.mail import approval
from node.mail.context import MailContext
from scheduler import control
from scheduler.attached import following, naming, sessions
from scheduler.context import Context

LOOK_EVERY = 2  # Seconds, for an idle client that was killed.
LONGEST_SILENCE = DAY  # Of a session whose process is unknown.


async def run(store: Store, clock: Clock, mail: MailContext, scheduler: Context) -> None:
    async with trio.open_nursery() as tasks:
        tasks.start_soon(store.tend, [sessions.CHANGED], partial(_tend, mail, scheduler))
        while True:
            if not sessions.self_named(store.db):
                await store.until([sessions.CHANGED], lambda tx: sessions.self_named(tx.db) or None)
            for each in sessions.self_named(store.db):
                if each.has_died if each.pid else each.heard_at < clock.now() - LONGEST_SILENCE:
                    await following.close(store, scheduler.mailer, each)
            await trio.sleep(LOOK_EVERY)


def _tend(mail: MailContext, scheduler: Context, tx: Transaction) -> float:
    naming.end_deserted(tx)
    agent, due = naming.given_up(tx.db, mail.limits, tx.now)
    if agent:
        control.remove_agent(tx, scheduler, agent)
        approval.bounce_strays(tx, mail)
    return due
