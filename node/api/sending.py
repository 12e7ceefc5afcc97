"""Operations that send mail."""

from collections.abc import Callable

from envelope.address import is_channel, is_role
from envelope.message import BOUNCE, MESSAGE, Draft, Message
from envelope.ports import Transaction
from envelope.status import OWN_STATUS, PEER_STATUS
from mesh.delivery import outbox
from mesh.delivery.outbox import Entry
from meshpost.errors import BadInput, NotFound
from meshpost.protocol.data import data_to_text
from meshpost.protocol.lifecycle import BOUNCING, UNACKED, State
from node.api import progress
from node.api.call import Call, Json, operation
from node.api.tracking import find
from node.mail import mailbox, messages, sending
from scheduler import records
from scheduler.attached import leases
from scheduler.config import tools
from scheduler.state import signals
from scheduler.waking import arrivals

SETTLING = 0.5  # Seconds before an `ask` reports progress, so that a quick answer takes one call.
MAX_BODIES = 1_000
MAX_KEY = 200


@operation("send", tool=tools.SEND)
async def send(call: Call) -> Json:
    return await send_draft(call, lambda: draft_of(call))


async def send_draft(call: Call, write: Callable[[], Draft]) -> Json:
    return await send_stored(call, lambda tx: submit(tx, call, write()))


async def send_stored(call: Call, put: Callable[[Transaction], tuple[int, Message]]) -> Json:
    """Store a message with `put`, and wait a little for its verdict."""
    wait = call.duration("wait")

    def verdict(tx: Transaction, number: int, message: Message) -> Json | None:
        entry = progress.entry_of(call, number)
        if entry.state in UNACKED and _worth_waiting(call, entry, wait):
            return None
        return progress.tell(tx, call, message, entry)

    def store(tx: Transaction) -> tuple[int, Message, Json | None]:
        number, message = put(tx)
        return number, message, verdict(tx, number, message)

    number, message, told = await call.run(store)
    topics = [outbox.message_topic(number), PEER_STATUS]
    seconds = progress.VERDICT_WAIT if wait is None else wait
    told = told or await call.wait(seconds, topics, lambda tx: verdict(tx, number, message), True)
    return told or progress.report(call, message, progress.entry_of(call, number))


@operation("send.many", tool=tools.SEND)
async def send_many(call: Call) -> Json:
    call.args.need("bodies", list)
    bodies, mail = call.args.each("bodies", str, MAX_BODIES), call.node.mail

    def store(tx: Transaction) -> Json:
        draft = draft_of(call, body="")
        recipient, node = sending.destination(mail, draft)
        if is_role(recipient):
            sent = sending.submit(tx, mail, draft, bodies).values()
            return {"ids": [each.id for each in sent], "to": [each.destination for each in sent]}
        # One error, rather than a thousand bounces.
        if node == mail.name and (
            fault := arrivals.why_undeliverable(tx.db, mail.plans, recipient, node)
        ):
            raise NotFound(fault)
        return {"ids": [each.id for each in sending.submit(tx, mail, draft, bodies).values()]}

    return await call.run(store)


@operation("ask", tool=tools.SEND)
async def ask(call: Call) -> Json:
    """Returns with the reply, with the message's end, or when there is progress to tell of."""
    wait, seen = call.duration("wait") or 0, call.args.get("seen", str)

    def look(tx: Transaction, number: int, message: Message, eager: bool = False) -> Json | None:
        entry, reply = progress.entry_of(call, number), _take_reply(tx, call, message)
        if reply or entry.state in BOUNCING or entry.state == State.CANCELLED:
            return progress.tell(tx, call, message, entry) | {"reply": reply}
        if eager and (told := progress.report(call, message, entry))["waitingFor"] != seen:
            return told | {"reply": None}
        return None

    def store(tx: Transaction) -> tuple[int, Message, Json | None]:
        number, message = submit(tx, call, draft_of(call))
        return number, message, look(tx, number, message)

    number, message, told = await call.run(store)
    topics = [messages.answer_topic(message.id), outbox.message_topic(number)]
    settling = min(wait, SETTLING)
    told = told or await call.wait(settling, topics, lambda tx: look(tx, number, message), True)
    topics += [OWN_STATUS, PEER_STATUS]
    told = told or await call.wait(
        wait - settling, topics, lambda tx: look(tx, number, message, eager=True), True
    )
    return told or progress.report(call, message, progress.entry_of(call, number)) | {"reply": None}


def draft_of(call: Call, body: str | None = None) -> Draft:
    args, activation, ttl = call.args, call.activation(), call.duration("ttl")
    if ttl == 0:
        raise BadInput("A lifetime of 0 would expire at once. Give a longer ttl, or leave it out.")
    to, reply_to = args.get("to", str), args.get("replyTo", str)
    answers = None if reply_to is None else find(call, reply_to)[1]
    if to is None and answers and answers.kind == BOUNCE:
        raise BadInput("That is a bounce, which nobody reads answers to. Use `meshpost send`.")
    if to is None and answers and answers.source == f"{call.caller.agent}@{call.node.name}":
        # A reply to one's own message follows it. A notice is from the agent that armed it.
        to = answers.destination if "/" in answers.recipient else f"default/{answers.destination}"
    return Draft(
        call.caller.agent,
        to,
        args.need("body", str) if body is None else body,
        call.priority(),
        answers=answers,
        ttl=ttl,
        data=data_to_text(args.raw.get("data")),
        chain=activation.chain if activation else None,
        activation=activation.id if activation else None,
    )


def submit(tx: Transaction, call: Call, draft: Draft) -> tuple[int, Message]:
    """With a key that was used before, the message that it named then."""
    key = call.args.get("key", str)
    if key is not None:
        if not 0 < len(key) <= MAX_KEY:
            raise BadInput(f"A key has 1 to {MAX_KEY} characters. Use a short, unique name.")
        if (number := messages.by_key(tx.db, draft.sender, key)) is not None:
            return number, messages.get(tx.db, number)
    [(number, message)] = sending.submit(tx, call.node.mail, draft, [draft.body]).items()
    if key is not None:
        messages.add_key(tx, draft.sender, key, number)
    return number, message


def _worth_waiting(call: Call, entry: Entry, wait: float | None) -> bool:
    if wait is not None:
        return wait > 0
    route = progress.route_of(call, entry)
    # While the peer is away, a carrier's word is all the verdict that there will be.
    return bool(route and not entry.reason and (route.is_online or entry.state == State.QUEUED))


def _take_reply(tx: Transaction, call: Call, question: Message) -> Json | None:
    """The first reply that got past the policy, even if another reader has had it since."""
    # A channel's members on other nodes answer in the channel.
    in_channel = is_channel(question.recipient) and question.recipient_node == call.node.name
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
        lent = leases.lend(tx, free, call.lessee)
        return (
            records.as_messages(tx.db, call.node.mailer, lent)[0] if lent else reply.to_json(True)
        )
    return None
