"""The verdict on each arriving message: delivered, held, refused or later."""

from typing import NamedTuple

from envelope.address import is_channel
from envelope.message import DROPPED, JOIN, LEAVE, MESSAGE, TASK, TIMER, Message
from envelope.ports import Transaction
from envelope.receipt import LATER
from mesh.delivery import outbox
from mesh.peers.peers import SELF, Peer
from meshpost.protocol.lifecycle import State
from meshpost.units import show_size
from node.mail import chains, mailbox, messages, policy
from node.mail.channels import members, requests
from node.mail.context import MailContext
from node.mail.tasks import tasks
from scheduler.sentinels import registry
from scheduler.waking import arrivals

_STATES = {
    policy.ACCEPT: State.DELIVERED.value,
    policy.HOLD: State.HELD.value,
    policy.REFUSE: State.REFUSED.value,
}
_KEPT = (State.DELIVERED, State.HELD)
_FULL = {
    mailbox.UNREAD: "{to} has too much unread mail",
    mailbox.HELD: "{node} holds too much mail from {origin}",
    mailbox.REFUSALS: "{node} has refused too much mail from {origin}",
}


class Verdict(NamedTuple):
    says: str  # A state, or LATER.
    reason: str | None
    priority: int  # As the policy capped it.

    @property
    def is_kept(self) -> bool:
        return self.says in _KEPT


class Judge:
    """Judges one batch from one origin, counting each message against the quotas of the next."""

    def __init__(self, tx: Transaction, mail: MailContext, peer: Peer | None) -> None:
        self._tx, self._mail, self._peer = tx, mail, peer
        self._origin = peer.number if peer else SELF
        self._usage: dict[mailbox.Account, tuple[int, int]] = {}
        self._plain: dict[tuple[str, str, int], Verdict] = {}
        self._tasks = 0
        self._heard: set[tuple[str | None, bool]] = set()  # By task: its end, or a heartbeat.
        self._undeliverable: dict[str, str | None] = {}
        self._asked: dict[tuple[str, str], str] = {}  # By channel and agent: its latest request.

    def verdict(
        self, message: Message, withdrawn: bool = False, own_report: bool = False
    ) -> Verdict:
        if message.kind == LEAVE:
            return self._on_leaving(message)
        if self._peer and not withdrawn and self._is_plain(message):
            return self._on_plain(message)
        question, task = self._question(message), tasks.about(self._tx.db, message)
        word = (message.reply_to, tasks.is_ending(message))
        owed = bool(task and word not in self._heard and tasks.awaits(self._tx.db, task, message))
        awaited = question is not None or owed
        if task and message.kind == TIMER:  # The end is more urgent, and may have overtaken it.
            withdrawn |= task.state != tasks.OPEN or (task.id, True) in self._heard
        verdict = Verdict(State.DELIVERED.value, None, message.priority)
        if not own_report:  # G1 outranks the policy.
            verdict = self._on_merits(message, withdrawn, awaited)
        limit = self._mail.limits.chain
        if verdict.says == State.DELIVERED and chains.place(self._tx.db, message) > limit:
            reason = f"the chain limit: agents sent {limit} messages with no person behind them"
            verdict = Verdict(State.HELD.value, reason, verdict.priority)
        # The node's own notices and bounces have no sender who could try again.
        if (self._peer or not message.automatic) and (full := self._take_room(message, verdict)):
            return Verdict(LATER, full, message.priority)
        if question is not None and verdict.is_kept:
            outbox.claim_answer(self._tx, question)
        if owed and verdict.says == State.DELIVERED:
            self._heard.add(word)
        chains.count(self._tx, message)
        return verdict

    def _is_plain(self, message: Message) -> bool:
        """Whether its merits lie in its addresses and priority alone, as those of bulk mail do."""
        return (
            message.kind == MESSAGE
            and not (message.reply_to or message.chain_root or message.chain_depth)
            and not is_channel(message.sender)
            and message.expires_at > self._tx.now
            and message.body_size <= self._mail.limits.body
        )

    def _on_plain(self, message: Message) -> Verdict:
        lane = (message.sender, message.recipient, message.priority)
        if (verdict := self._plain.get(lane)) is None:
            verdict = self._plain[lane] = self._on_merits(message, withdrawn=False, awaited=False)
        full = self._take_room(message, verdict)
        return Verdict(LATER, full, message.priority) if full else verdict

    def _on_leaving(self, leave: Message) -> Verdict:
        """No policy stops it. One that changes nothing counts against the limit on refusals."""
        pair = (leave.recipient, leave.sender)
        member = members.get(self._tx.db, leave.recipient, self._origin, leave.sender)
        if self._asked.get(pair, JOIN if member else LEAVE) == JOIN:
            self._asked[pair] = LEAVE
            return Verdict(State.DELIVERED.value, None, leave.priority)
        verdict = Verdict(State.CANCELLED.value, None, leave.priority)
        full = self._take_room(leave, verdict)
        return Verdict(LATER, full, leave.priority) if full else verdict

    def _on_joining(self, join: Message, verdict: Verdict) -> Verdict:
        """A member that asks again is not made to wait for a second approval."""
        pair = (join.recipient, join.sender)
        member = members.get(self._tx.db, join.recipient, self._origin, join.sender)
        if member and member.admitted and pair not in self._asked:
            return Verdict(State.DELIVERED.value, None, verdict.priority)
        self._asked[pair] = JOIN
        return verdict

    def _on_merits(self, message: Message, withdrawn: bool, awaited: bool) -> Verdict:
        mail, peer, priority = self._mail, self._peer, message.priority
        if withdrawn:
            return Verdict(State.CANCELLED.value, None, priority)
        if message.expires_at <= self._tx.now:
            return Verdict(State.EXPIRED.value, "Its time ran out on the way.", priority)
        decision = mail.policy.decide(
            message.source,
            message.recipient,
            priority,
            message.kind,
            peer and peer.standing,
            awaited,
        )
        if decision.action == policy.ACCEPT:
            verdict = Verdict(State.DELIVERED.value, None, decision.priority)
        else:
            verdict = Verdict(_STATES[decision.action], decision.reason, decision.priority)
        # The policy comes first, so that a refused peer learns no names from suggestions.
        if decision.action != policy.REFUSE and (fault := self._fault(message, awaited)):
            return Verdict(State.REFUSED.value, fault, priority)
        if message.kind == JOIN and verdict.is_kept:
            return self._on_joining(message, verdict)
        return verdict

    def _fault(self, message: Message, awaited: bool) -> str | None:
        mail, recipient = self._mail, message.recipient
        # A task's end is cut at the limit of the worker's node, and cannot be sent again shorter.
        is_exempt = self._peer is None or (awaited and tasks.is_ending(message))
        if not is_exempt and message.body_size > mail.limits.body:
            return f"{mail.name} takes bodies of up to {show_size(mail.limits.body)}. Send less."
        if message.kind == TASK and is_channel(recipient):
            return "A task is for one agent, and not for a channel. Name the agent."
        of_a_channel = message.kind in (JOIN, DROPPED) or is_channel(message.sender)
        if of_a_channel and (fault := requests.fault(self._tx.db, self._origin, message)):
            return fault
        if recipient not in self._undeliverable:
            why = arrivals.why_undeliverable(self._tx.db, mail.plans, recipient, mail.name)
            self._undeliverable[recipient] = why
        return self._undeliverable[recipient]

    def _question(self, message: Message) -> int | None:
        """Our own message, if this is an answer to it that its sender is still owed."""
        if self._peer is None or message.reply_to is None:
            return None
        db = self._tx.db
        number = messages.numbers_of(db, [message.reply_to], SELF).get(message.reply_to)
        if number is None or message.kind != MESSAGE:
            return None
        return number if outbox.awaits(db, number, self._origin, message.recipient) else None

    def _take_room(self, message: Message, verdict: Verdict) -> str | None:
        """Count it in, or say which quota is full."""
        key = mailbox.account(verdict.says, self._origin, message.recipient)
        assert key is not None
        limits, name, origin = self._mail.limits, self._mail.name, message.sender_node
        if key[0] == mailbox.UNREAD:
            if message.kind == TASK:
                self._tasks += 1
                if registry.count_armed(self._tx.db) + self._tasks > limits.sentinels:
                    return f"{name} has too many tasks and sentinels open"
            most, most_bytes = limits.unread_per_agent, limits.unread_bytes_per_agent
        elif key[0] == mailbox.HELD:
            most, most_bytes = limits.held_per_peer, limits.held_bytes_per_peer
        elif self._peer:
            most, most_bytes = limits.refused_per_peer, None
        else:
            return None
        count, size = self._usage.get(key) or mailbox.usage(self._tx.db, key)
        size += message.size
        # A quota that is smaller than one message still takes them one at a time.
        if count >= most or (count and most_bytes and size > most_bytes):
            return _FULL[key[0]].format(to=message.destination, node=name, origin=origin)
        self._usage[key] = count + 1, size
        return None
