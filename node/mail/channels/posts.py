"""Getting a channel's posts to its members, and dropping the members that are gone."""

import json
from collections.abc import Sequence

from envelope.files import attachments
from envelope.letter import Receipt
from envelope.message import DROPPED, Message
from envelope.ports import Transaction
from envelope.priority import Priority
from mesh.delivery import outbox
from mesh.peers import peers
from mesh.peers.peers import SELF, Peer
from meshpost.protocol.features import FILES, why_too_old
from meshpost.protocol.ids import new_id
from meshpost.protocol.lifecycle import State
from meshpost.text import counted
from node.mail import delivery, messages
from node.mail.channels import members
from node.mail.channels.members import Member
from node.mail.context import MailContext
from scheduler.waking import arrivals

# Part of the protocol: a channel's node drops a member at once when a copy is refused with this.
NOT_A_MEMBER = "Its recipient is not a member of the channel."
STRIKES = 5  # Copies in a row that were refused or expired, before their member is dropped.


def deliver(
    tx: Transaction, mail: MailContext, number: int, post: Message, activation: str | None
) -> None:
    joined = members.of(tx.db, post.recipient)
    here = {post.recipient: [each.agent for each in joined if each.peer == SELF]}
    unheard = arrivals.signal(tx, mail.name, {number: post}, activation, here)
    copies, too_old = _pass_on(tx, mail, number, post, joined)
    delivery.settle(tx, mail, unheard, State.READ, _why_unread(post, copies, too_old))


def _pass_on(
    tx: Transaction, mail: MailContext, number: int, post: Message, joined: Sequence[Member]
) -> tuple[int, int]:
    """Queue a copy for each member elsewhere but the author. Returns how many, and for how many
    there is none, since their nodes take no files.
    """
    post, copies, too_old = _in_reply_to_the_original(tx, number, post), 0, 0
    for member in joined:
        peer = peers.by_number(tx.db, member.peer)
        if peer is None or member.address == post.source:
            continue
        if unfit := _why_unfit(tx, mail, peer):
            drop(tx, mail, member, unfit)
            continue
        copy = post._replace(
            id=new_id(),
            sender=post.recipient,
            sender_node=mail.name,
            recipient=member.agent,
            recipient_node=member.node,
            chain_root=post.chain_root or post.id,  # Or each copy would start a chain of its own.
            author=post.source,
        )
        if copy.files and (why := why_too_old(peer.name, [FILES], peer.card.features)):
            tx.log("message.copy_refused", number, to=copy.destination, reason=why)
            _queue(tx, peer, _word_of_loss(copy, why))
            too_old += 1
            continue
        row = (_queue(tx, peer, copy), number, member.request)
        tx.db.execute("INSERT INTO channel_copies VALUES (?, ?, ?)", row)
        copies += 1
    if copies:
        tx.log("message.passed_on", number, members=copies)
    return copies, too_old


def _why_unread(post: Message, copies: int, too_old: int) -> str:
    """For a post that no agent on this node is to read."""
    if too_old:
        return (
            f"It was passed on to {counted(copies, 'member')}, but not to {too_old:,} on nodes "
            "that are too old for files."
        )
    if not copies:
        return f"Nobody heard it: {post.destination} has no other member."
    whom = "1 member" if copies == 1 else f"{copies} members"
    return f"It was passed on to {whom} on other nodes, who may not have read it yet."


def _word_of_loss(copy: Message, why: str) -> Message:
    """In its place. The text stays back too, since it may mislead without its files."""
    files = counted(len(attachments(copy.files)), "file")
    text = f"A post by {copy.author}, with {files}, could not be passed on to you. {why}"
    return copy._replace(
        id=new_id(), body=text, data=None, files=None, author=None, reply_to=None, automatic=True
    )


def note_loss(tx: Transaction, mail: MailContext, number: int, copy: Message, end: Receipt) -> None:
    """A copy does not bounce: its end shows in the post's trace, and counts against its member."""
    query = "SELECT post, member FROM channel_copies WHERE message = ?"
    if (row := tx.db.execute(query, (number,)).fetchone()) is None:
        return
    tx.log(f"message.copy_{end.says}", row[0], to=copy.destination, reason=end.reason)
    if (member := members.by_request(tx.db, row[1])) is None:
        return
    copies = tx.db.execute(
        """SELECT message FROM channel_copies WHERE member = ? AND message <= ?
           ORDER BY message DESC LIMIT ?""",
        (member.request, number, STRIKES),
    )
    latest = outbox.entries(tx.db, [each for (each,) in copies]).values()
    if end.reason == NOT_A_MEMBER:
        members.remove(tx, member, "its node no longer has it as a member")
    elif copy.files and end.says == State.REFUSED and (peer := peers.by_number(tx.db, member.peer)):
        _queue(tx, peer, _word_of_loss(copy, end.reason or ""))  # It may still want plain posts.
    elif sum(each.state in (State.REFUSED, State.EXPIRED) for each in latest) == STRIKES:
        drop(tx, mail, member, f"{STRIKES} posts in a row were refused or expired")


def forget_copies(tx: Transaction, numbers: Sequence[int]) -> None:
    query = "DELETE FROM channel_copies WHERE message IN (SELECT value FROM json_each(?))"
    tx.db.execute(query, (json.dumps(numbers),))


def drop(tx: Transaction, mail: MailContext, member: Member, reason: str) -> None:
    """Remove a member that did not ask to leave, and tell it so if it is on another node."""
    members.remove(tx, member, reason)
    if peer := peers.by_number(tx.db, member.peer):
        notice = Message(
            id=new_id(),
            kind=DROPPED,
            sender=member.channel,
            sender_node=mail.name,
            recipient=member.agent,
            recipient_node=member.node,
            priority=int(Priority.P3),
            created_at=tx.now,
            expires_at=tx.now + mail.limits.lifetime,
            thread=member.request_id,
            reply_to=member.request_id,
            chain_root=None,
            chain_depth=0,
            automatic=True,
            data=None,
            body=farewell(mail, member, reason),
        )
        _queue(tx, peer, notice)


def farewell(mail: MailContext, member: Member, reason: str) -> str:
    channel = f"{member.channel}@{mail.name}"
    return (
        f"You are no longer a member of {channel}: {reason}. "
        f"To ask again, run `meshpost channel join '{channel}'`."
    )


def _why_unfit(tx: Transaction, mail: MailContext, peer: Peer) -> str | None:
    if peer.standing == peers.REFUSE:
        return f"{mail.name} now refuses {peer.name}"
    count, size = outbox.backlog(tx.db, peer.number)
    if count >= mail.limits.queued_per_peer or size >= mail.limits.queued_bytes_per_peer:
        return f"too much mail was queued for {peer.name}"
    return None


def _queue(tx: Transaction, peer: Peer, message: Message) -> int:
    [number] = numbered = messages.add(tx, SELF, [message])
    outbox.add(tx, peer.number, peer.failed_dials, numbered)
    return number


def _in_reply_to_the_original(tx: Transaction, number: int, post: Message) -> Message:
    """A member answers its own copy, whose id means nothing to the others."""
    if post.reply_to is None:
        return post
    copy = messages.numbers_of(tx.db, [post.reply_to], SELF).get(post.reply_to)
    row = tx.db.execute("SELECT post FROM channel_copies WHERE message = ?", (copy,)).fetchone()
    if not (row and (original := messages.headings(tx.db, row).get(row[0]))):
        return post
    post = post._replace(reply_to=original["id"])
    messages.rewrite(tx, number, post)
    tx.touch(messages.answer_topic(original["id"]))
    return post
