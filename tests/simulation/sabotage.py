"""Faults that are put into the product on purpose, to show that the checks can fail."""

from contextlib import contextmanager
from unittest.mock import patch

import trio
from nacl.public import Box

from envelope.envelopes import Mail
from mesh.delivery import receiver, window
from node.mail import delivery, intake, messages, policy
from node.schema import open_database
from node.store.transaction import OpenTransaction
from scheduler import records
from scheduler.runners.supervisor import Supervisor
from scheduler.sentinels import ending, registry
from tests.simulation import fragile


def ack_before_commit():
    """The verdicts are worked out and sent, and only then is the mail stored."""
    receive = receiver.receive

    async def answer_first(this_node, key, envelopes, transmitter, answer):
        mail = [each for each in envelopes if isinstance(each, Mail)]
        db = this_node.store.db.real
        rehearsal = OpenTransaction(db, this_node.clock.now(), {})
        db.execute("BEGIN")
        try:
            receiver._store(this_node, key, mail, answer, rehearsal)
        finally:
            db.rollback()
        for action in rehearsal.actions:
            if getattr(action, "func", None) is answer:
                action()
                await trio.sleep(0.001)
        await receive(this_node, key, envelopes, transmitter, answer)

    return patch.object(receiver, "receive", answer_first)


@contextmanager
def no_check_for_repeats():
    """The index loses its UNIQUE too, which would stop the second copy by itself."""
    take, numbers_of = intake.take, messages.numbers_of

    def take_all(tx, mail, peer, letters):
        arriving = {letter.message.id for letter in letters}

        def others(db, ids, origin):
            return numbers_of(db, [each for each in ids if each not in arriving], origin)

        with patch.object(messages, "numbers_of", others):
            return take(tx, mail, peer, letters)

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
    return patch.object(delivery, "report", lambda *args: None)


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
        with patch.object(registry, "close"):
            end(tx, post, *args)
        return end(tx, post, *args)

    return patch.object(ending, "end", end_twice)
