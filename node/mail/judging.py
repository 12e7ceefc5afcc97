"""Gathering the facts for each arriving message's verdict. It only reads."""

from sqlite3 import Connection

from envelope.address import USER
from envelope.letter import LATER
from envelope.message import MESSAGE, Message
from envelope.retention import CARRIER_MARGIN
from mesh.delivery import outbox
from mesh.peers.peers import SELF, Peer
from node.mail import chains, mailbox, messages, policy, verdicts
from node.mail.context import MailContext
from node.mail.policy import Contents
from node.mail.verdicts import DELIVERED, HELD, Facts, Verdict
from scheduler.waking import arrivals

NO_FACTS = Facts()
MAX_RESERVES = 8  # Looked up for one batch, since each takes a pass over a full mailbox.


class Judge:
    """Judges mail from one origin. What it has judged counts against the next until `stored`."""

    def __init__(self, db: Connection, now: float, mail: MailContext, peer: Peer | None) -> None:
        self._db, self._now, self._mail, self._peer = db, now, mail, peer
        self._origin = peer.number if peer else SELF
        self._plain: dict[tuple[str, str, int], Verdict] = {}
        self._undeliverable: dict[str, str | None] = {}
        self.stored()

    def stored(self) -> None:
        """The database now has all that was judged."""
        self._usage: dict[mailbox.Account, tuple[int, int]] = {}
        self._chains: dict[str, int] = {}
        self._answered: set[int] = set()
        self._unstored: list[Message] = []  # Those that are to be delivered.
        self._unread: dict[tuple[str, str | None], tuple[int, int]] = {}  # By recipient and sender.

    def verdict(self, message: Message, facts: Facts = NO_FACTS) -> Verdict:
        if facts is NO_FACTS and self._peer and self._is_plain(message):
            lane = (message.sender, message.recipient, message.priority)
            if (verdict := self._plain.get(lane)) is None:
                verdict = self._plain[lane] = self._decide(message, facts)
            return self._take_room(message, verdict)
        question, root = self._question(message), chains.counted_in(message)
        if root and root not in self._chains:
            self._chains[root] = chains.length(self._db, root)
        facts = facts._replace(
            awaited=question is not None,
            any_size=self._peer is None,  # Its sender was given an error, unless the node wrote it.
            chain_place=chains.place(message, self._chains[root] if root else 0),
        )
        for handler in self._mail.handlers.of(message):
            facts = handler.examine(self._db, self._origin, message, facts)
        if message.expires_at + CARRIER_MARGIN <= self._now:  # It may be a repeat, long pruned.
            facts = facts._replace(unconditional=False)
        if message.files and not facts.fault:
            limits, ignores_case = self._mail.limits, self._mail.blobs.ignores_case
            facts = facts._replace(fault=verdicts.why_bad_files(message, limits, ignores_case))
        verdict = self._decide(message, facts)
        # The node's own notices and bounces have no sender who could try again.
        if not facts.unconditional and (self._peer or not message.automatic):
            if verdict.says == DELIVERED and facts.no_room:
                return Verdict(LATER, facts.no_room, message.priority)
            if message.files and verdict.is_kept:
                verdict = self._within_file_quota(message, verdict)
            if verdict.says != LATER:
                verdict = self._take_room(message, verdict)
        if root and verdict.says != LATER:
            self._chains[root] += 1
        if question is not None and verdict.is_kept:
            self._answered.add(question)
            return verdict._replace(answers=question)
        return verdict

    def _is_plain(self, message: Message) -> bool:
        """Whether its verdict follows from its addresses and priority, as in bulk mail."""
        return (
            message.kind == MESSAGE
            and not (message.reply_to or message.chain_root or message.chain_depth)
            and not (message.files or self._mail.policy.has_sizes)
            and message.expires_at > self._now
            and message.body_size <= self._mail.limits.body
            and not self._mail.handlers.of(message)
        )

    def _decide(self, message: Message, facts: Facts) -> Verdict:
        mail, to, standing = self._mail, message.recipient, self._peer and self._peer.standing
        contents = Contents(bool(message.files), message.size + message.files_size)
        decision = mail.policy.decide(
            message.source, to, message.priority, message.kind, standing, facts.awaited, contents
        )
        # Suggesting a name is slow, and a refused peer would not be told it.
        if decision.action != policy.REFUSE and not (facts.fault or facts.has_recipient):
            if to not in self._undeliverable:
                self._undeliverable[to] = arrivals.why_undeliverable(
                    self._db, mail.plans, to, mail.name
                )
            facts = facts._replace(fault=self._undeliverable[to])
        return verdicts.decide(message, decision, facts, mail.limits, self._now)

    def _question(self, message: Message) -> int | None:
        """Our own message, if this is an answer to it that its sender is still owed."""
        if self._peer is None or message.reply_to is None or message.kind != MESSAGE:
            return None
        number = messages.numbers_of(self._db, [message.reply_to], SELF).get(message.reply_to)
        if number is None or number in self._answered:
            return None
        return number if outbox.awaits(self._db, number, self._origin, message.recipient) else None

    def _within_file_quota(self, message: Message, verdict: Verdict) -> Verdict:
        limits, held_from = self._mail.limits, self._origin if verdict.says == HELD else None
        quota = verdicts.file_quota(verdict, limits)
        used = mailbox.file_usage(self._db, held_from, message.recipient, quota, message.files_size)
        return verdicts.within_file_quota(message, verdict, used, limits)

    def _take_room(self, message: Message, verdict: Verdict) -> Verdict:
        if self._peer is None and not verdict.is_kept:  # Only peers have a limit on refusals.
            return verdict
        key = mailbox.account(verdict.says, self._origin, message.recipient)
        assert key is not None
        count, size = self._usage.get(key) or mailbox.usage(self._db, key)
        grown = size + message.size
        result = verdicts.within_quota(message, verdict, count, grown, self._mail.limits)
        if result.says == LATER and not (
            verdict.says == DELIVERED and self._has_reserve(message, count, size)
        ):
            return result
        self._usage[key] = count + 1, grown
        if verdict.says == DELIVERED:
            self._unstored.append(message)
        return verdict

    def _has_reserve(self, message: Message, count: int, size: int) -> bool:
        """Whoever has filled a mailbox must not shut the other senders out of it."""
        limits, to = self._mail.limits, message.recipient
        is_operator = self._peer is None and message.sender == USER
        sender = (
            None
            if verdicts.is_overfull(count, size, limits) and not is_operator
            else message.sender
        )
        if (to, sender) not in self._unread:
            if len(self._unread) >= MAX_RESERVES:
                return False
            self._unread[to, sender] = mailbox.unread_by(
                self._db, to, self._origin, sender, verdicts.RESERVE
            )
        own_count, own_size = self._unread[to, sender]
        sizes = [
            each.size
            for each in self._unstored
            if each.recipient == to and sender in (None, each.sender)
        ]
        return verdicts.within_reserve(
            message, own_count + len(sizes), own_size + sum(sizes), limits
        )
