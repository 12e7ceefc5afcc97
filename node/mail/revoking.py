"""Taking back the mail of a peer that is no longer trusted, as far as no agent has it yet."""

from collections.abc import Sequence
from typing import NamedTuple

from envelope.ports import Transaction
from mesh.peers.peers import Peer
from meshpost.text import counted
from node.files import attachments
from node.mail import mailbox, messages
from node.mail.context import MailContext
from scheduler.state import signals

_AT_ONCE = 64  # Bodies in memory.
_NAMED = 20  # In the operator's mail.


class Work(NamedTuple):
    """A message that an agent has, and has not finished with."""

    agent: str
    id: str
    kind: str


def recall(tx: Transaction, mail: MailContext, peer: Peer) -> tuple[int, list[Work]]:
    """Hold its unread mail again. Returns how much that was, and what agents are working on."""
    unread, held = mailbox.unread_from(tx.db, peer.number), 0
    running: list[Work] = []
    for start in range(0, len(unread), _AT_ONCE):
        some = unread[start : start + _AT_ONCE]
        loaded, waiting = messages.load(tx.db, some), signals.unfinished(tx.db, some)
        out = [each for each in waiting if each.stage == signals.OUT]
        running += [
            Work(each.target, loaded[each.message].id, loaded[each.message].kind)
            for each in out
            if each.target and each.message
        ]
        # A post that one member has in hand is still kept from the others.
        signals.move(tx, [each for each in waiting if each.stage != signals.OUT], signals.CLOSED)
        in_hand = set(signals.messages_of(out))
        free = [number for number in some if number not in in_hand]
        reason = f"{peer.name} was revoked before this was read"
        mailbox.hold_again(tx, free, reason, tx.now + mail.limits.lifetime)
        held += len(free)
        tx.touch(attachments.RELEASED)  # Held mail has no view.
        for number in free:
            tx.log("message.held", number, reason=reason)
            for handler in mail.handlers.of(loaded[number]):
                handler.recalled(tx, number, loaded[number])
    for handler in mail.handlers:
        for number in handler.at_work(tx.db, peer.number):
            message = messages.get(tx.db, number)
            running.append(Work(message.recipient, message.id, message.kind))
    return held, list(dict.fromkeys(running))


def describe(peer: str, held: int, running: Sequence[Work]) -> str:
    """For an operator who did not revoke it, and so saw no result."""
    lines = [f"{counted(held, 'unread message')} from {peer} went back to `meshpost held`."]
    lines += [f"{each.agent} is working on its {each.kind} {each.id}." for each in running[:_NAMED]]
    if running:
        lines.append(f"`meshpost peers revoke {peer}` lists that work, and says how to stop it.")
    return "\n".join(lines)
