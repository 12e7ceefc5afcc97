"""The node's mail, as the ports that the mesh and the scheduler ask for."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from functools import partial
from sqlite3 import Connection
from typing import Any

from envelope.address import POSTMASTER, USER, Address, whole_address
from envelope.letter import Letter, Receipt
from envelope.limits import Limits
from envelope.message import Draft, Message
from envelope.ports import Store, Transaction
from envelope.priority import Priority
from envelope.status import StatusNews
from mesh.delivery import outbox
from mesh.peers import peers
from mesh.peers.peers import SELF, Peer
from mesh.peers.presence import Presence
from meshpost.errors import NotFound
from meshpost.protocol.lifecycle import MOVES, State
from node.files import attachments, views
from node.files.copying import Copier
from node.mail import delivery, intake, mailbox, messages, restoring, revoking, sending
from node.mail.context import MailContext
from node.mail.ending import unpair
from node.mail.roles.loads import LoadReporter
from node.mail.tasks import result, tasks, wording, working
from node.mail.tasks.outcomes import OwnTasks
from scheduler.context import Context
from scheduler.ports import Attached, Collected, GivenTasks, ObservedStatus
from scheduler.sentinels import registry
from scheduler.sentinels.paths import WatchedPath
from scheduler.state import activations
from scheduler.waking import arrivals, finishing

# A sentinel knows the echo of this many of the latest open tasks, and this much of each.
ECHOES, ECHO_LENGTH = 100, 64 * 1024


class MailService:
    context: Context  # The scheduler's, which is made with this as its mailer.

    def __init__(
        self,
        mail: MailContext,
        presence: Presence,
        observe: Callable[[Peer, str], ObservedStatus | None],
        copier: Copier,
    ) -> None:
        self.copier = mail.copier = copier
        self._mail, self._presence, self._observe = mail, presence, observe
        self._no_admin: tuple[int, str] | None = None
        self._loads = LoadReporter(mail.handlers.open_work)
        mail.mailer, mail.roles.seen = self, presence.status

    async def tell_loads(self, store: Store) -> None:
        await self._loads.run(store)

    def load(self, db: Connection, numbers: Sequence[int]) -> Mapping[int, Message]:
        return messages.load(db, numbers)

    # mesh.ports.LocalMail

    def needs(self, message: Message) -> Sequence[str]:
        return self._mail.handlers.needs(message)

    def take(self, tx: Transaction, peer: Peer, letters: Sequence[Letter]) -> list[Receipt]:
        verdicts = intake.take(tx, self._mail, peer, letters)
        restoring.note_repeats(tx, peer, letters)
        return verdicts

    def hear(self, tx: Transaction, peer: Peer, receipts: Sequence[Receipt]) -> None:
        intake.hear(tx, self._mail, peer, receipts)
        restoring.give_news(tx, peer, receipts)

    def ask_for_news(self, tx: Transaction, peer: Peer) -> None:
        restoring.ask_for_news(tx.db, peer.number)
        tx.touch(outbox.peer_topic(peer.number))

    def send_again(self, tx: Transaction, peer: Peer) -> int:
        return restoring.send_again(tx, self._mail, peer)

    def unpair(self, tx: Transaction, peer: Peer) -> None:
        unpair(tx, self._mail, peer)
        if any(recalled := revoking.recall(tx, self._mail, peer)):
            self.tell_operator(tx, revoking.describe(peer.name, *recalled))

    def tell_operator(self, tx: Transaction, text: str) -> None:
        self.notify(tx, Draft(POSTMASTER, USER, text, Priority.P2, automatic=True))

    def status_news(self, db: Connection, after: int | None) -> StatusNews | None:
        return self._loads.news(db, after)

    # scheduler.ports.Mailer

    @property
    def name(self) -> str:
        return self._mail.name

    @property
    def limits(self) -> Limits:
        return self._mail.limits

    def show(self, db: Connection, message: Message, reader: str, again: bool) -> dict[str, Any]:
        folder = None
        if message.files:
            folder = views.make(
                self._mail.blobs, self._mail.workplaces.for_files(db, reader), message
            )
        shown = message.to_json(again, folder)
        if self._is_from_admin(db, message):
            shown["fromAdmin"] = True
        return shown

    def _is_from_admin(self, db: Connection, message: Message) -> bool:
        """A notice under that name only quotes what a log or a job has printed."""
        if message.sender != USER or message.kind.startswith(("sentinel.", "job.")):
            return False
        if self._no_admin == (seen := (db.total_changes, message.sender_node)):
            return False  # So that a batch asks once.
        if not ((peer := peers.by_name(db, message.sender_node)) and peer.admin):
            self._no_admin = seen
        return bool(peer and peer.admin and messages.numbers_of(db, [message.id], peer.number))

    def views_in_use(self, db: Connection, names: Sequence[str]) -> set[str]:
        """Of these, as `PROJECT/AGENT/VIEW`. Only the operator's may be of mail that is held."""
        ids = [name.rpartition("/")[2].partition("-")[0] for name in names]
        numbers = attachments.with_files(db, [n for _, n in messages.with_ids(db, ids)])
        held = mailbox.ids_in_state(db, numbers, State.HELD, None)
        heads = messages.headings(db, numbers)
        shown = {each["id"] for number, each in heads.items() if number not in held}
        is_operators = (name.split("/")[1] == USER for name in names)
        return {
            name
            for name, message_id, may_be_held in zip(names, ids, is_operators, strict=True)
            if message_id in shown or (may_be_held and message_id in held.values())
        }

    def result_of(self, run: str, given: Attached) -> AbstractAsyncContextManager[Collected]:
        sentinel = registry.get(self.copier.store.db, run)
        return result.collect(self._mail, self.copier, sentinel, given)

    def gather(
        self, notice: Draft, named: Sequence[tuple[str, WatchedPath]]
    ) -> AbstractAsyncContextManager[Attached]:
        check = partial(sending.check_takes_files, self.copier.store.db, self._mail, notice)
        return self.copier.gather(named, (), check)

    def notify(self, tx: Transaction, draft: Draft) -> str:
        return sending.notify(tx, self._mail, draft)

    def resolve(self, db: Connection, project: str, typed: str, itself: str | None = None) -> str:
        address, mail = Address.parse(typed), self._mail
        if address.role:  # It stays a role, so that each notice or beat goes to who is idle then.
            mail.roles.holders(db, mail.name, address)
            return typed.strip().lower()
        local, node = address.local_part(project), address.node or mail.name
        if node != mail.name:
            peers.named(db, node)
        elif local != itself and (why := arrivals.why_undeliverable(db, mail.plans, local, node)):
            raise NotFound(why)
        return whole_address(local, node)

    def read_without_waking(self, tx: Transaction, message_id: str) -> None:
        numbers = list(messages.numbers_of(tx.db, [message_id], SELF).values())
        delivery.read_without_waking(tx, self._mail, numbers)

    def is_unread(self, db: Connection, message_id: str) -> bool:
        number = messages.numbers_of(db, [message_id], SELF).get(message_id)
        entry = None if number is None else outbox.entry(db, number)
        return entry is not None and bool(MOVES[entry.state])

    def instructions(self, db: Connection) -> list[str]:
        given = [task.message for task in tasks.listed(db, 0, None, ended_too=False)]
        taken = [run.task for run in registry.open_tasks(db) if run.task]
        latest = sorted({*given, *taken})[-ECHOES:]
        return [task.body[:ECHO_LENGTH] for task in messages.load(db, latest).values()]

    def tasks_of(self, giver: str, listener: str) -> GivenTasks:
        """Another node might refuse the files, and the reports with them."""
        return OwnTasks(self._mail, giver, listener.endswith(f"@{self.name}"))

    def worked_on(self, db: Connection, agent: str, activation: str) -> list[tuple[str, str]]:
        found = working.tasks_of(db, agent, activation)
        return [(run.task, wording.title(messages.get(db, run.message))) for run in found]

    def mark_read(self, tx: Transaction, numbers: Sequence[int]) -> None:
        delivery.settle(tx, self._mail, numbers, State.READ)

    def mark_failed(self, tx: Transaction, numbers: Sequence[int], reason: str) -> None:
        delivery.settle(tx, self._mail, numbers, State.FAILED, reason)

    def tell_of_attempt(self, tx: Transaction, numbers: Sequence[int], reason: str) -> None:
        items = [item._replace(reason=reason) for item in mailbox.items(tx.db, numbers)]
        tx.log_each("message.attempt_failed", [item.message for item in items], reason=reason)
        delivery.tell_senders(tx, self._mail, items)

    def end_activation(self, tx: Transaction, activation: str, why: str) -> None:
        if running := activations.get(tx.db, activation):
            finishing.end(tx, self.context, running, why)

    def lists_agents(self, db: Connection, node: str) -> bool:
        peer = peers.by_name(db, node)
        return peer is not None and self._presence.is_live(peer)

    def observe(self, db: Connection, node: str, agent: str) -> ObservedStatus | None:
        peer = peers.by_name(db, node)
        return self._observe(peer, agent) if peer else None
