"""Faults that are put into the product on purpose, to show that the checks can fail."""

from contextlib import closing, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import trio
from nacl.public import Box

from envelope.envelopes import Mail
from mesh import receiver
from mesh.delivery import marks, window
from mesh.transfer.uploads import Upload
from node.daemon.assembly import Node
from node.files import attachments, incoming
from node.files.blobs import Blobs
from node.files.partial import Partial
from node.mail import delivery, intake, messages, offers, policy, pruning
from node.mail.channels import members, posts, subscriptions
from node.mail.service import MailService
from node.mail.verdicts import DELIVERED, Verdict
from node.schema import open_database
from node.store.transaction import OpenTransaction
from scheduler import pruning as scheduler_pruning
from scheduler import records
from scheduler.runners.runner import End
from scheduler.runners.supervisor import Supervisor
from scheduler.sentinels import ending, registry
from scheduler.state import agents, projects, signals
from scheduler.waking import finishing, starting
from tests.simulation import world


@contextmanager
def ack_before_commit():
    """The verdicts are worked out and sent, and only then is the mail stored.

    Marks go too, since with them a sender would mostly notice the loss, and send the mail again.
    """
    receive = receiver.receive

    async def answer_first(this_node, key, envelopes, senders, answer, *rest):
        mail = [each for each in envelopes if isinstance(each, Mail)]
        db = this_node.store.db.real
        rehearsal = OpenTransaction(db, this_node.clock.now(), {})
        db.execute("BEGIN")
        try:
            receiver._store(this_node, key, mail, None, answer, rehearsal)
        finally:
            db.rollback()
        for action in rehearsal.actions:
            if getattr(action, "func", None) is answer:
                action()
                await trio.sleep(0.001)
        await receive(this_node, key, envelopes, senders, answer, *rest)

    with patch.object(receiver, "receive", answer_first), patch.object(marks, "hear"):
        yield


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
    with (
        closing(db),
        patch.object(intake, "take", take_all),
        patch.object(world, "_migrated", lambda: db),
    ):
        yield


def second_activation():
    """After a crash, the node takes the runners that it left for dead."""

    def forget(self, tasks, left):
        tasks.start_soon(self._record, left.id, End(None))

    return patch.object(Supervisor, "_adopt", forget)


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


def turn_lost_to_a_signal():
    """An agent that takes only bodies spends its turn on closing a signal, and gets no other."""
    start = starting.start

    def close_or_start(tx, context, plan, agent, batch):
        if plan.roster[agent.name].input == "body" and not batch.signals[0].message:
            signals.move(tx, batch.signals, signals.CLOSED)
        else:
            start(tx, context, plan, agent, batch)

    return patch.multiple(starting, start=close_or_start, close_bodiless=lambda tx, agent: None)


def interrupted_question_dropped():
    """What an activation had counts as read when a P0 cancels it, answered or not."""

    def count_as_read(tx, mailer, plan, activation, had):
        finishing.settle(tx, mailer, had)

    return patch.object(finishing, "_set_aside", count_as_read)


def last_member_skipped():
    of = members.of
    return patch.object(members, "of", lambda db, channel: of(db, channel)[:-1])


def leaving_does_nothing():
    return patch.object(subscriptions, "leave", lambda *args: None)


def silent_removal():
    return patch.object(posts, "drop", lambda tx, _, member, why: members.remove(tx, member, why))


def wrong_role():
    def others(db, role):
        return [each for each in agents.everyone(db) if each.role != role]

    return patch.object(agents, "in_role", others)


@contextmanager
def unread_mail_pruned():
    both_sides = pruning._both_sides

    def all_finished(db, after):
        return [(*row[:4], True) for row in both_sides(db, after)]

    def only_contents(tx, handlers, numbers):
        messages.drop_contents(tx, numbers)

    with (
        patch.multiple(pruning, _both_sides=all_finished, _remove=only_contents),
        patch.object(scheduler_pruning, "in_use", lambda db, numbers: set()),
    ):
        yield


def signals_never_pruned():
    return patch.object(scheduler_pruning, "forget_signals_of", lambda tx, numbers: None)


def old_policy_kept():
    configure = Node.configure

    async def all_but_the_policy(self, config):
        await configure(self, config.model_copy(update={"policy": self.config.policy}))

    return patch.object(Node, "configure", all_but_the_policy)


def old_agents_kept():
    return patch.object(projects.Plans, "refresh", _keep_the_first_plan)


@contextmanager
def letter_ahead_of_its_files():
    """The sender does not wait for the files, and the receiver does not look for them."""
    with (
        patch.object(Upload, "is_across", lambda *args: True),
        patch.object(incoming, "is_whole", lambda *args: True),
    ):
        yield


def chunks_never_synced():
    return patch.object(Partial, "take_unsynced", lambda self: set())


@contextmanager
def hashes_never_checked():
    read, first_wrong = Blobs.read, Partial.first_wrong

    def look_away(self):
        first_wrong(self)

    with (
        patch.object(Blobs, "read", lambda *args: read(*args)[::-1]),
        patch.object(Partial, "first_wrong", look_away),
    ):
        yield


def view_made_for_held_mail():
    show = MailService.show

    def for_its_recipient_too(self, db, message, reader, again):
        if not message.recipient.startswith("#"):
            show(self, db, message, message.recipient, again)
        return show(self, db, message, reader, again)

    return patch.object(MailService, "show", for_its_recipient_too)


def chunks_sent_unasked():
    may_send = Upload.may_send
    return patch.object(Upload, "may_send", lambda self, is_away: may_send(self, True))


def offers_never_refused():
    def accept(judge, mail, letter, withdrawn):
        return Verdict(DELIVERED, None, letter.message.priority)

    return patch.object(offers, "intake", SimpleNamespace(verdict_on=accept))


def text_passes_files():
    choose = window.Window.choose

    def choose_what_is_ready(self, waiting):
        def ready(priority, _):
            return (e for e in waiting(priority, 0) if e.files is None or e.number in self._across)

        return choose(self, ready)._replace(cursors=self.cursors)

    return patch.object(window.Window, "choose", choose_what_is_ready)


def partial_files_kept():
    return patch.object(incoming, "numbers", lambda db: set(range(1_000)))


def transfers_never_ended():
    return patch.object(incoming, "end", lambda *args: None)


def blobs_never_pruned():
    return patch.object(attachments, "unused", lambda db, blobs: [])


def _keep_the_first_plan(self, db, project, refresh=projects.Plans.refresh):
    old = self._parsed.get(project.name)
    refresh(self, db, project)
    if old and old[1].roster.keys() == self._parsed[project.name][1].roster.keys():
        self._parsed[project.name] = project.digest, old[1]
