"""The verdict on an arriving message, from the policy's decision and the facts. No I/O."""

from typing import NamedTuple

from envelope.files import attachments, first_clash, has_room, why_bad_name
from envelope.letter import LATER
from envelope.limits import Limits
from envelope.message import Message
from meshpost.protocol.lifecycle import State
from meshpost.text import quoted_path
from meshpost.units import MIB, show_size
from node.mail import policy
from node.mail.policy import Decision

DELIVERED, HELD, REFUSED = State.DELIVERED.value, State.HELD.value, State.REFUSED.value
# What each sender may have unread even when others have filled the mailbox, or the limit if less.
RESERVE, RESERVE_BYTES = 1_000, 16 * MIB


class Facts(NamedTuple):
    """What the node's records say about a message. The core and the handlers each add theirs."""

    void: bool = False  # It was withdrawn, or has lost its point.
    unconditional: bool = False  # Nothing stops it: no policy, no limit and no quota.
    own_report: bool = False  # This node wrote it to keep G1, which outranks the policy.
    awaited: bool = False  # This node asked for it, so a standing of `hold` lets it through.
    approved: bool = False  # The operator has let the same thing through before.
    always_held: str | None = None  # Why only the operator can decide it, whatever the policy.
    any_size: bool = False
    has_recipient: bool = False  # A handler takes it, though no agent has its address.
    fault: str | None = None  # Why it must be refused.
    no_room: str | None = None  # Why it cannot be delivered yet.
    chain_place: int = 0


class Verdict(NamedTuple):
    says: str  # A state, or LATER.
    reason: str | None
    priority: int  # As the policy capped it.
    answers: int | None = None  # Our own message, whose one awaited reply this is.

    @property
    def is_kept(self) -> bool:
        return self.says in (DELIVERED, HELD)

    def noting(self, change: str) -> "Verdict":
        """Tell the sender that the message was not taken quite as it was sent."""
        return self._replace(reason=f"{self.reason}; {change}" if self.reason else change)


def decide(
    message: Message, decision: Decision, facts: Facts, limits: Limits, now: float
) -> Verdict:
    """All but the quotas, since this says which of them counts."""
    if facts.unconditional:
        return Verdict(DELIVERED, None, message.priority)
    verdict = _on_merits(message, decision, facts, limits, now)
    if verdict.says == DELIVERED and facts.chain_place > limits.chain:
        why = f"the chain limit: agents sent {limits.chain} messages with no person behind them"
        return Verdict(HELD, why, verdict.priority)
    return verdict


def within_quota(
    message: Message, verdict: Verdict, count: int, size: int, limits: Limits
) -> Verdict:
    """The quota for such a verdict has taken `count` others, and would have `size` with this."""
    most_bytes = None
    if verdict.says == DELIVERED:
        most, most_bytes = limits.unread_per_agent, limits.unread_bytes_per_agent
        why = "{to} has too much unread mail"
    elif verdict.says == HELD:
        most, most_bytes = limits.held_per_peer, limits.held_bytes_per_peer
        why = "{node} holds too much mail from {origin}"
    else:
        most, why = limits.refused_per_peer, "{node} has refused too much mail from {origin}"
    # A quota that is smaller than one message still takes them one at a time.
    if count >= most or (count and most_bytes and size > most_bytes):
        why = why.format(
            to=message.destination, node=message.recipient_node, origin=message.sender_node
        )
        return Verdict(LATER, why, message.priority)
    return verdict


def file_quota(verdict: Verdict, limits: Limits) -> int:
    return limits.held_bytes_per_peer if verdict.says == HELD else limits.unread_bytes_per_agent


def within_file_quota(message: Message, verdict: Verdict, used: int, limits: Limits) -> Verdict:
    """For a verdict that keeps it. What nobody has approved never goes past its quota."""
    size, quota = message.files_size, file_quota(verdict, limits)
    node, origin = message.recipient_node, message.sender_node
    if verdict.says == HELD and size > quota:
        why = (
            f"It needs approval, and {node} holds at most {show_size(quota)} of files from "
            f"{origin}. Send less, or ask its operator to accept your mail or to raise "
            "limits.heldBytesPerPeer."
        )
        return Verdict(REFUSED, why, message.priority)
    if has_room(used, size, quota):
        return verdict
    if verdict.says == HELD:
        return Verdict(LATER, f"{node} holds too many files from {origin}", message.priority)
    return Verdict(LATER, f"{message.destination} has too many unread files", message.priority)


def why_bad_files(message: Message, limits: Limits, ignores_case: bool) -> str | None:
    node, names = message.recipient_node, [each.name for each in attachments(message.files)]
    if len(names) > limits.files:
        return f"{node} takes up to {limits.files:,} files in a message. Attach an archive."
    if message.files_size > limits.files_size:
        return (
            f"{node} takes up to {show_size(limits.files_size)} of files in a message. Send less."
        )
    for name in names:
        if why := why_bad_name(name):
            return f"The name {quoted_path(name)} {why}. Rename it, or attach an archive."
    if clash := first_clash(names, ignores_case):
        return f"{node}'s disk cannot tell {quoted_path(clash)} from another name. Rename one."
    return None


def within_reserve(message: Message, count: int, size: int, limits: Limits) -> bool:
    """For a full mailbox. `count` and `size` are what this message's sender has unread in it."""
    most_bytes = min(RESERVE_BYTES, limits.unread_bytes_per_agent)
    fits = not count or size + message.size <= most_bytes
    return fits and count < min(RESERVE, limits.unread_per_agent)


def is_overfull(count: int, size: int, limits: Limits) -> bool:
    """A node can make up any number of senders, so from here on its senders share one reserve."""
    return count >= 2 * limits.unread_per_agent or size >= 2 * limits.unread_bytes_per_agent


def _on_merits(
    message: Message, decision: Decision, facts: Facts, limits: Limits, now: float
) -> Verdict:
    priority = message.priority
    if facts.own_report:
        return Verdict(DELIVERED, None, priority)
    if facts.always_held:
        return Verdict(HELD, facts.always_held, priority)
    if facts.void:
        return Verdict(State.CANCELLED.value, None, priority)
    if message.expires_at <= now:
        return Verdict(State.EXPIRED.value, "Its time ran out on the way.", priority)
    # The policy comes before any fault, so that a refused peer learns no names from suggestions.
    if decision.action == policy.REFUSE:
        return Verdict(REFUSED, decision.reason, decision.priority)
    if not facts.any_size and message.body_size > limits.body:
        why = f"{message.recipient_node} takes bodies of up to {show_size(limits.body)}. Send less."
        return Verdict(REFUSED, why, priority)
    if facts.fault:
        return Verdict(REFUSED, facts.fault, priority)
    if decision.action == policy.HOLD and not facts.approved:
        verdict = Verdict(HELD, decision.reason, decision.priority)
    else:
        verdict = Verdict(DELIVERED, None, decision.priority)
    if decision.priority == priority:
        return verdict
    return verdict.noting(
        f"{message.recipient_node} lowered it from P{priority} to P{decision.priority}, "
        "and only its operator can allow more, by a rule with maxPriority"
    )
