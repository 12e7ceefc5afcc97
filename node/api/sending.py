"""Operations that send mail."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from functools import partial
from typing import Annotated, Any, NotRequired, TypedDict

from envelope.address import is_channel, is_role
from envelope.message import BOUNCE, MESSAGE, Draft, Message
from envelope.ports import Transaction
from envelope.priority import Priority
from envelope.status import OWN_STATUS, PEER_STATUS
from mesh.delivery import outbox
from mesh.delivery.outbox import Entry
from meshpost.errors import BadInput, NotFound
from meshpost.protocol.data import data_to_text
from meshpost.protocol.lifecycle import BOUNCING, UNACKED, State
from node.api.arguments import Arguments, AtMost, Duration
from node.api.attaching import Attaching, attach
from node.api.call import Call, operation
from node.api.progress import VERDICT_WAIT, Progress, entry_of
from node.api.records import MessageRecord, SentRecord, message_records, readable_record
from node.api.tracking import find
from node.mail import mailbox, messages, sending
from node.mail.context import MailContext
from node.mail.service import MailService
from node.mail.tasks import runs, wording
from scheduler.attached import leases
from scheduler.config import tools
from scheduler.ports import Attached
from scheduler.state import agents, signals
from scheduler.waking import arrivals

SETTLING = 0.5  # Seconds before an `ask` reports progress, so that a quick answer takes one call.
MAX_BODIES = 1_000
MAX_KEY = 200


class Addressed(Arguments):
    to: str | None = None
    priority: Priority = Priority.P3
    reply_to: str | None = None


class OneMessage(Addressed, Attaching):
    body: str
    key: str | None = None
    wait: Duration | None = None


class Extras(Arguments):
    """A task takes neither, since it has a lifetime and data of its own."""

    ttl: Duration | None = None
    data: Any = None


class Send(OneMessage, Extras):
    pass


class SendMany(Addressed, Extras):
    bodies: Annotated[list[str], AtMost(MAX_BODIES)]


class Ask(Send):
    seen: str | None = None


class SentMany(TypedDict):
    ids: list[str]
    to: NotRequired[list[str]]


class Asked(SentRecord):
    reply: MessageRecord | None


@operation("send", tool=tools.SEND)
async def send(call: Call, args: Send, progress: Progress) -> SentRecord:
    """Sends a message, and returns once it is on disk. A refusal is the state `refused`, and an
    unknown node is `not-found`. Without `to` it goes to the sender of `replyTo`. It waits up to
    `wait` for the message to leave the queue; by default, 2 s on a live link. A `key`, of up to
    200 characters, that this agent has used before gives that first message. `attach` names files
    and folders on the node's machine, from `cwd`; the node copies them before it answers.
    With `within`, they must be in those folders, or among the caller's tasks and attachments.
    """

    return await send_draft(call, progress, args, partial(_plain_draft, call, args))


@operation("send.many", tool=tools.SEND)
async def send_many(call: Call, args: SendMany, mail: MailContext) -> SentMany:
    """Sends up to 1,000 bodies, all stored or none, and awaits no verdict. For a role, the
    result's `to` says who got each.
    """
    bodies = args.bodies

    def store(tx: Transaction) -> SentMany:
        draft = draft_of(call, args, "", args.ttl, args.data)
        if is_role(sending.destination(mail, draft)[0]):
            sent = sending.submit(tx, mail, draft, bodies).values()
            return {"ids": [each.id for each in sent], "to": [each.destination for each in sent]}
        check_recipient(tx, call, mail, draft)
        return {"ids": [each.id for each in sending.submit(tx, mail, draft, bodies).values()]}

    return await call.run(store)


@operation("ask", tool=tools.SEND)
async def ask(
    call: Call, args: Ask, mail: MailContext, mailer: MailService, progress: Progress
) -> Asked:
    """Sends as `send` does. It returns with the reply, which is leased; when the message ends
    badly; after `wait`; or when `waitingFor` differs from `seen`. To go on waiting, call again
    with the same `key` and the new `seen`.
    """
    wait, seen = args.wait or 0, args.seen

    def look(tx: Transaction, number: int, message: Message, eager: bool = False) -> Asked | None:
        entry, reply = entry_of(tx.db, number), _take_reply(tx, call, mailer, message)
        if reply or entry.state in BOUNCING or entry.state == State.CANCELLED:
            return {**progress.tell(tx, message, entry), "reply": reply}
        if eager and (told := progress.report(tx.db, message, entry))["waitingFor"] != seen:
            return {**told, "reply": None}
        return None

    def store(tx: Transaction) -> tuple[int, Message, Asked | None]:
        number, message = submit(tx, mail, draft()._replace(files=files), args.key)
        runs.note_question(tx, message.sender, number)
        return number, message, look(tx, number, message)

    draft = partial(_plain_draft, call, args)
    async with files_of(call, progress, args, draft) as (files, warnings):
        number, message, told = await call.run(store)
    topics = [messages.answer_topic(message.id), outbox.message_topic(number)]
    settling = min(wait, SETTLING)
    told = told or await call.wait(settling, topics, lambda tx: look(tx, number, message), True)
    topics += [OWN_STATUS, PEER_STATUS]
    told = told or await call.wait(
        wait - settling, topics, lambda tx: look(tx, number, message, eager=True), True
    )
    told = told or {**progress.report(call.db, message, entry_of(call.db, number)), "reply": None}
    return {**told, "warnings": list(warnings)} if warnings else told


def check_recipient(tx: Transaction, call: Call, mail: MailContext, draft: Draft) -> None:
    """One error, rather than a thousand bounces."""
    recipient, node = sending.destination(mail, draft)
    is_here = node == mail.name and not is_role(recipient)
    if is_here and (fault := arrivals.why_undeliverable(tx.db, call.plans, recipient, node)):
        raise NotFound(fault)


async def send_draft(
    call: Call, progress: Progress, args: OneMessage, draft: Callable[[], Draft]
) -> SentRecord:
    def put(tx: Transaction) -> tuple[int, Message]:
        written = draft()._replace(files=files) if files else draft()
        return submit(tx, progress.mail, written, args.key)

    async with files_of(call, progress, args, draft) as (files, warnings):
        told = await send_stored(call, progress, args.wait, put)
    local, _, node = told["to"].partition("@")
    agent = agents.get(call.db, local) if node == call.node_name else None
    if agent and agent.ended_at and told["state"] == State.DELIVERED:
        call.warnings.append(f"The message waits for {local}, but {told['waitingFor']}.")
    return {**told, "warnings": list(warnings)} if warnings else told


def files_of(
    call: Call, progress: Progress, args: OneMessage, draft: Callable[[], Draft]
) -> AbstractAsyncContextManager[Attached]:
    """A copy may take minutes, so first comes all that would make it needless."""
    if not args.attach or messages.by_key(call.db, call.caller.agent, args.key or "") is not None:
        return nullcontext(Attached())
    sending.check_body(progress.mail, args.body)
    sending.check_takes_files(call.db, progress.mail, draft())
    return attach(call, progress.mail, progress.mailer, args)


def _plain_draft(call: Call, args: Send) -> Draft:
    return draft_of(call, args, args.body, args.ttl, args.data)


async def send_stored(
    call: Call,
    progress: Progress,
    wait: float | None,
    put: Callable[[Transaction], tuple[int, Message]],
) -> SentRecord:
    """Store a message with `put`, and wait a little for its verdict."""

    def verdict(tx: Transaction, number: int, message: Message) -> SentRecord | None:
        entry = entry_of(tx.db, number)
        if entry.state in UNACKED and _worth_waiting(call, progress, entry, wait):
            return None
        return progress.tell(tx, message, entry)

    def store(tx: Transaction) -> tuple[int, Message, SentRecord | None]:
        number, message = put(tx)
        return number, message, verdict(tx, number, message)

    number, message, told = await call.run(store)
    topics = [outbox.message_topic(number), PEER_STATUS]
    seconds = VERDICT_WAIT if wait is None else wait
    told = told or await call.wait(seconds, topics, lambda tx: verdict(tx, number, message), True)
    return told or progress.report(call.db, message, entry_of(call.db, number))


def draft_of(call: Call, args: Addressed, body: str, ttl: float | None, data: Any) -> Draft:
    activation = call.activation()
    if ttl == 0:
        raise BadInput("A lifetime of 0 would expire at once. Give a longer ttl, or leave it out.")
    to, reply_to = args.to, args.reply_to
    answers = None if reply_to is None else find(call, reply_to)[1]
    if to is None and answers and answers.kind == BOUNCE:
        raise BadInput("That is a bounce, which nobody reads answers to. Use `meshpost send`.")
    if to is None and answers and answers.source == call.address:
        # A reply to one's own message follows it. A notice is from the agent that armed it.
        to = answers.destination if "/" in answers.recipient else f"default/{answers.destination}"
    return Draft(
        call.caller.agent,
        to,
        body,
        args.priority,
        answers=answers,
        ttl=ttl,
        data=data_to_text(data),
        chain=activation.chain if activation else None,
        activation=activation.id if activation else None,
    )


def submit(
    tx: Transaction,
    mail: MailContext,
    draft: Draft,
    key: str | None,
    store: Callable[[Transaction, Draft], tuple[int, Message]] | None = None,
) -> tuple[int, Message]:
    """With a key that was used before, the message that it named then."""
    if key is not None:
        if not 0 < len(key) <= MAX_KEY:
            raise BadInput(f"A key has 1 to {MAX_KEY} characters. Use a short, unique name.")
        if (number := messages.by_key(tx.db, draft.sender, key)) is not None:
            return number, messages.get(tx.db, number)
    if store:
        number, message = store(tx, draft)
    else:
        [(number, message)] = sending.submit(tx, mail, draft, [draft.body]).items()
    if draft.activation and wording.is_question(draft.body):
        runs.note_question(tx, draft.sender, number)
    if key is not None:
        messages.add_key(tx, draft.sender, key, number)
    return number, message


def _worth_waiting(call: Call, progress: Progress, entry: Entry, wait: float | None) -> bool:
    return progress.is_moving(call.db, entry) if wait is None else wait > 0


def _take_reply(
    tx: Transaction, call: Call, mailer: MailService, question: Message
) -> MessageRecord | None:
    """The first reply that got past the policy, even if another reader has had it since."""
    # A channel's members on other nodes answer in the channel.
    in_channel = is_channel(question.recipient) and question.recipient_node == call.node_name
    places = (question.sender, question.recipient) if in_channel else (question.sender,)
    for item in mailbox.items(tx.db, messages.replies_to(tx.db, question.id)):
        if item.recipient not in places or item.state not in (State.DELIVERED, State.READ):
            continue
        reply = messages.get(tx.db, item.message)
        if is_channel(item.recipient):
            is_answer = reply.source != question.source
        else:
            is_answer = reply.sender_node == question.recipient_node
        if reply.kind != MESSAGE or not is_answer:
            continue
        waiting = signals.unfinished(tx.db, [item.message])
        free = [s for s in waiting if s.stage != signals.OUT and s.target == question.sender]
        leases.lend(tx, free, call.lessee)
        return (
            message_records(tx.db, mailer, free)[0]
            if free
            else readable_record(tx.db, mailer, reply, question.sender, True)
        )
    return None
