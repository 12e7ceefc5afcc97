"""Operations that look at mail again, read or not: a conversation, and a message's files."""

from envelope.message import Message
from mesh.delivery import outbox
from meshpost.errors import NotFound, Refused
from meshpost.protocol.lifecycle import State
from node.api import paging
from node.api.arguments import ById
from node.api.call import Call, operation
from node.api.paging import Page, Paged
from node.api.records import MessageRecord, message_record, readable_record
from node.api.tracking import find, may_see
from node.mail import listings, mailbox, messages
from node.mail.service import MailService
from scheduler.config import tools


class InThread(ById, Paged):
    pass


class ThreadRecord(MessageRecord):
    state: str | None


@operation("thread", tool=tools.RECEIVE)
async def thread(call: Call, args: InThread, mailer: MailService) -> Page[ThreadRecord]:
    """The conversation of message `id`, in the order in which this node got it. An agent sees only
    what it sent or was given. Nothing is marked read.
    """
    db, (own_number, message) = call.db, find(call, args.id)

    def show(number: int) -> ThreadRecord:
        side = outbox.entry(db, number) or mailbox.item(db, number)
        record = _shown(call, mailer, number, messages.get(db, number))
        return {**record, "state": side.state if side else None}

    roots = (number for _, number in messages.with_ids(db, [message.thread]))
    replies = listings.thread_after(db, message.thread, args.after, paging.PAGE)
    numbers = sorted(n for n in {own_number, *roots, *replies} if n > args.after)[: paging.PAGE]
    page = paging.page((n for n in numbers if may_see(call, n)), show, lambda number: number)
    if page["next"] is None and len(numbers) == paging.PAGE:
        page["next"] = numbers[-1]
    return page


@operation("files", tool=tools.RECEIVE)
async def files(call: Call, args: ById, mailer: MailService) -> MessageRecord:
    """A message with the paths of its files, or `not-found` if it has none. An agent gets only what
    it sent or was given, and nothing that is held. It is not marked read.
    """
    number, message = find(call, args.id)
    if _is_withheld(call, number):
        raise Refused("That message is held, and only the operator can reach its files until then.")
    if message.files:
        return _shown(call, mailer, number, message)
    if message.body or message.data:
        raise NotFound(f"Message {message.id} has no files. `meshpost thread` shows its replies.")
    item = mailbox.item(call.db, number)
    why = item.state if item and item.state in mailbox.TURNED_AWAY else "empty, or has been pruned"
    raise NotFound(
        f"Message {message.id} has no files here: it was {why}. Ask {message.source} for them."
    )


def _is_withheld(call: Call, number: int) -> bool:
    """Even from an agent of this node that sent it."""
    item = mailbox.item(call.db, number)
    return item is not None and item.state == State.HELD and not call.caller.is_operator


def _shown(call: Call, mailer: MailService, number: int, message: Message) -> MessageRecord:
    if _is_withheld(call, number):
        return message_record(message)
    return readable_record(call.db, mailer, message, call.caller.agent)
