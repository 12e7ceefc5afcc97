"""Channels in the mail: requests to join and leave, posts, and the copies that members get."""

from collections.abc import Sequence
from functools import cache
from sqlite3 import Connection
from typing import ClassVar

from envelope.address import is_channel
from envelope.letter import Receipt
from envelope.message import DROPPED, JOIN, LEAVE, TASK, Message
from envelope.ports import Transaction
from envelope.retention import Horizon
from mesh.peers.peers import SELF
from meshpost.protocol.lifecycle import State
from node.mail import delivery, mailbox
from node.mail.channels import members, posts, schema, subscriptions
from node.mail.handler import Handler
from node.mail.reports import Bounce
from node.mail.verdicts import Facts
from scheduler.waking import arrivals


class ChannelHandler(Handler):
    feature = "channels"
    kinds = (JOIN, DROPPED)  # No policy stops a leave.
    tables: ClassVar = {1: schema.TABLES}

    def concerns(self, kind: str, sender: str, recipient: str) -> bool:
        return kind in (JOIN, LEAVE, DROPPED) or is_channel(sender) or is_channel(recipient)

    def examine(self, db: Connection, origin: int, message: Message, facts: Facts) -> Facts:
        if message.kind in (JOIN, LEAVE):
            member = members.get(db, message.recipient, origin, message.sender)
            if message.kind == LEAVE:  # One that changes nothing counts against the refusals.
                return facts._replace(unconditional=member is not None, void=member is None)
            if member and member.admitted:  # It is not made to wait for a second approval.
                return facts._replace(approved=True)
            return facts._replace(fault=facts.fault or _why_not_join(db, message))
        if message.kind == DROPPED or is_channel(message.sender):
            return facts._replace(fault=facts.fault or _why_unwanted(db, origin, message))
        return facts

    def reword(self, message: Message) -> Message:
        """The operator decides on a request's text, so the asking node has no say in it."""
        who, channel = message.source, message.destination
        if message.kind == JOIN:
            text = f"{who} asks to join {channel}, and so to get every later post."
            return message._replace(body=text, data=None)
        if message.kind == LEAVE:
            return message._replace(body=f"{who} leaves {channel}.", data=None)
        return message

    def stored(
        self, tx: Transaction, origin: int, number: int, message: Message, state: str
    ) -> None:
        if message.kind == DROPPED:  # It is true, whether or not the policy lets the agent read it.
            own = subscriptions.get(tx.db, message.sender, origin, message.recipient)
            if own and own.request_id == message.reply_to:
                subscriptions.forget(tx, own.request)
        elif message.kind in (JOIN, LEAVE) and state in (State.DELIVERED, State.HELD):
            before = members.get(tx.db, message.recipient, origin, message.sender)
            if message.kind == JOIN:
                members.apply(tx, origin, number, message)
            elif before:
                members.remove(tx, before, "it left")
            if before and not before.admitted:  # This replaces its held join.
                delivery.settle(tx, self.mail, [before.request], State.CANCELLED)

    def deliver(
        self, tx: Transaction, number: int, message: Message, activation: str | None
    ) -> Message | None:
        if not is_channel(message.recipient):
            return message
        if message.kind in (JOIN, LEAVE):
            fault = _admit(tx, number)
            delivery.settle(tx, self.mail, [number], State.FAILED if fault else State.READ, fault)
        else:
            posts.deliver(tx, self.mail, number, message, activation)
        return None

    def undelivered(
        self, tx: Transaction, number: int, message: Message, end: Receipt, bounce: Bounce | None
    ) -> Bounce | None:
        if message.kind == JOIN:
            subscriptions.forget(tx, number)
            return bounce and bounce._replace(what="request to join")
        if bounce and is_channel(message.sender):
            posts.note_loss(tx, self.mail, number, message, end)
            return None
        # A leave holds here all the same, and the next copy's refusal tells the channel.
        return None if message.kind == LEAVE else bounce

    def ended(
        self, tx: Transaction, numbers: Sequence[int], state: State, reason: str | None
    ) -> None:
        if state in mailbox.TURNED_AWAY:
            members.forget(tx, numbers)

    def peer_removed(self, tx: Transaction, peer: int) -> None:
        members.forget_peer(tx, peer)
        subscriptions.forget_peer(tx, peer)

    def to_send_again(self, db: Connection, peer: int, numbers: set[int]) -> set[int]:
        return numbers | {own.request for own in subscriptions.everyone(db) if own.peer == peer}

    def recipients_removed(self, tx: Transaction) -> None:
        mail = self.mail

        @cache
        def is_gone(local: str) -> bool:
            return arrivals.why_undeliverable(tx.db, mail.plans, local, mail.name) is not None

        for member in members.everyone(tx.db):
            if is_gone(member.channel):
                posts.drop(tx, mail, member, "the channel was removed")
            elif member.peer == SELF and is_gone(member.agent):
                members.remove(tx, member, "the agent was removed")
                delivery.settle(tx, mail, [member.request], State.CANCELLED)  # If it is held.
        for own in subscriptions.everyone(tx.db):
            if is_gone(own.agent):
                subscriptions.leave(tx, mail, own)

    def in_use(self, db: Connection, numbers: Sequence[int], horizon: Horizon) -> set[int]:
        return members.in_use(db, numbers) | subscriptions.in_use(db, numbers)

    def prune(self, tx: Transaction, numbers: Sequence[int]) -> None:
        posts.forget_copies(tx, numbers)


def _why_not_join(db: Connection, join: Message) -> str | None:
    if not is_channel(join.recipient) or is_channel(join.sender):
        return "Only an agent can join, and only a channel can be joined."
    return members.why_full(db, join.recipient)


def _why_unwanted(db: Connection, origin: int, message: Message) -> str | None:
    """For mail from another node's channel."""
    own = subscriptions.get(db, message.sender, origin, message.recipient)
    if own is None or (message.kind == DROPPED and message.reply_to != own.request_id):
        return posts.NOT_A_MEMBER
    return "A channel gives no tasks." if message.kind == TASK else None


def _admit(tx: Transaction, request: int) -> str | None:
    """Act on a delivered join, unless a later request has replaced it. Says why it cannot."""
    if (member := members.by_request(tx.db, request)) is None:
        return None
    if full := members.why_full(tx.db, member.channel):
        members.forget(tx, [request])
    else:
        members.admit(tx, member)
    return full


HANDLER = ChannelHandler
