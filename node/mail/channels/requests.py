"""What joins, leaves and a channel's word of a removal do when they arrive."""

from sqlite3 import Connection

from envelope.address import is_channel
from envelope.message import DROPPED, JOIN, TASK, Message
from envelope.ports import Transaction
from meshpost.protocol.lifecycle import State
from node.mail.channels import members, subscriptions

# Part of the protocol: a channel's node drops a member at once when a copy is refused with this.
NOT_A_MEMBER = "Its recipient is not a member of the channel."


def worded(request: Message) -> Message:
    """The operator decides on this text, so the asking node has no say in it."""
    who, channel = request.source, request.destination
    text = f"{who} asks to join {channel}, and so to get every later post."
    return request._replace(
        body=text if request.kind == JOIN else f"{who} leaves {channel}.", data=None
    )


def fault(db: Connection, origin: int, message: Message) -> str | None:
    """Why this join, or this mail from a channel, cannot be taken."""
    if message.kind == JOIN:
        if not is_channel(message.recipient) or is_channel(message.sender):
            return "Only an agent can join, and only a channel can be joined."
        member = members.get(db, message.recipient, origin, message.sender)
        return None if member and member.admitted else members.why_full(db, message.recipient)
    join = subscriptions.get(db, message.sender, origin, message.recipient)
    if join is None or (message.kind == DROPPED and message.reply_to != join.request_id):
        return NOT_A_MEMBER
    return "A channel gives no tasks." if message.kind == TASK else None


def record(tx: Transaction, origin: int, number: int, message: Message, state: str) -> list[int]:
    """Call it in order of arrival. Returns the held joins that this one makes void."""
    if message.kind == DROPPED:  # It is true, whether or not the policy lets the agent read it.
        join = subscriptions.get(tx.db, message.sender, origin, message.recipient)
        if join and join.request_id == message.reply_to:
            subscriptions.forget(tx, join.request)
        return []
    if state not in (State.DELIVERED, State.HELD):
        return []
    before = members.get(tx.db, message.recipient, origin, message.sender)
    if message.kind == JOIN:
        members.apply(tx, origin, number, message)
    elif before:
        members.remove(tx, before, "it left")
    return [before.request] if before and not before.admitted else []


def admit(tx: Transaction, request: int) -> str | None:
    """Act on a delivered join, unless a later request has replaced it. Says why it cannot."""
    if (member := members.by_request(tx.db, request)) is None:
        return None
    if full := members.why_full(tx.db, member.channel):
        members.forget(tx, [request])
    else:
        members.admit(tx, member)
    return full
