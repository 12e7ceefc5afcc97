"""Faults that are put into the product on purpose, to show that the checks can fail."""

from contextlib import contextmanager
from unittest.mock import patch

import trio
from nacl.public import Box

from mesh import conversation, window
from node.mail import delivery, intake, messages, policy
from node.store.database import open_database
from node.store.transaction import Share
from scheduler import records
from scheduler.sentinels import ending, register
from scheduler.supervisor import Supervisor
from tests.simulation import fragile


def ack_before_commit():
    """The verdicts are worked out and sent, and only then is the mail stored."""
    receive = conversation.receive

    async def answer_first(office, key, envelopes, courier, answer, age=0):
        mail = [(each, []) for each in envelopes if each.get("type", str) == "mail"]
        db = office.store.db.real
        rehearsal = Share(db, office.clock.now(), {})
        db.execute("BEGIN")
        try:
            conversation._store(office, key, mail, answer, age, rehearsal)
        finally:
            db.rollback()
        for action in rehearsal.actions:
            if getattr(action, "func", None) is answer:
                action()
                await trio.sleep(0.001)
        await receive(office, key, envelopes, courier, answer, age)

    return patch.object(conversation, "receive", answer_first)


@contextmanager
def no_check_for_repeats():
    """The index loses its UNIQUE too, which would stop the second copy by itself."""
    take, numbers_of = intake.take, messages.numbers_of

    def take_all(tx, desk, peer, letters):
        arriving = {letter.message.id for letter in letters}

        def others(db, ids, origin):
            return numbers_of(db, [each for each in ids if each not in arriving], origin)

        with patch.object(messages, "numbers_of", others):
            return take(tx, desk, peer, letters)

    db = open_database(":memory:")
    db.execute("DROP INDEX messages_by_id")
    db.execute("CREATE INDEX messages_by_id ON messages (id, origin)")
    image = db.serialize()
    db.close()
    with (
        patch.object(intake, "take", take_all),
        patch.object(fragile, "_empty_database", lambda: image),
    ):
        yield


def second_activation():
    """After a crash, the node takes the runners that it left for dead."""

    async def forget(self, runner, orphans):
        for each in orphans:
            await self._record(each.id, None)

    return patch.object(Supervisor, "_reconcile", forget)


def no_bounces():
    return patch.object(delivery, "_report", lambda *args: None)


def unmarked_repeats():
    return patch.object(records, "_is_repeat", lambda signal: False)


def newest_first():
    choose = window.Window.choose

    def backwards(self, waiting):
        choice = choose(self, waiting)
        return choice._replace(messages=choice.messages[::-1])

    return patch.object(window.Window, "choose", backwards)


def nothing_held():
    decide = policy.Policy.decide

    def accept(*args):
        return decide(*args)._replace(action=policy.ACCEPT)

    return patch.object(policy.Policy, "decide", accept)


def no_sealing():
    return patch.multiple(Box, encrypt=lambda box, plain: plain, decrypt=lambda box, plain: plain)


def second_notice():
    end = ending.end

    def end_twice(tx, post, *args):
        with patch.object(register, "close"):
            end(tx, post, *args)
        return end(tx, post, *args)

    return patch.object(ending, "end", end_twice)
