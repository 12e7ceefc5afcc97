"""Taking responsibility for a draft: addressing it, and storing it for its way."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice
from sqlite3 import Connection

from envelope.address import (
    RESERVED,
    USER,
    Address,
    is_local_part,
    is_role,
    split_local_part,
)
from envelope.files import has_room
from envelope.letter import LATER, Receipt
from envelope.limits import Limits
from envelope.message import MESSAGE, Draft, Message, utf8_size
from envelope.ports import Transaction
from mesh.delivery import outbox
from mesh.peers import peers
from mesh.peers.peers import SELF, Peer
from meshpost.errors import BadInput, CannotStore, MeshpostError, Refused
from meshpost.protocol import features
from meshpost.protocol.ids import new_id, new_ids
from meshpost.protocol.lifecycle import State
from meshpost.units import show_size
from node.mail import chains, delivery, messages
from node.mail.context import MailContext
from node.mail.judging import Judge
from node.mail.verdicts import RESERVE, RESERVE_BYTES
from scheduler import control
from scheduler.state import agents
from scheduler.waking import arrivals


class NoRoom(Refused):
    """A quota is full, so later it may work."""


def submit(
    tx: Transaction, mail: MailContext, draft: Draft, bodies: Sequence[str]
) -> dict[int, Message]:
    """One message for each body, in order: all of them, or an error and none."""
    _admit(tx, mail, draft, bodies)
    recipient, node = destination(mail, draft)
    if recipient == USER and node == mail.name and _is_for_whoever_operates(mail, draft):
        recipient, _, node = (mail.forwards_to(tx.db) or f"{USER}@{node}").partition("@")
    if is_role(recipient):
        return _spread(tx, mail, draft, bodies)
    return _submit_to(tx, mail, draft, recipient, node, bodies)


def _is_for_whoever_operates(mail: MailContext, draft: Draft) -> bool:
    """An answer is for the one who asked here, and may be waiting for it."""
    is_answer = draft.answers and draft.answers.source == f"{USER}@{mail.name}"
    return draft.kind == MESSAGE and draft.sender != USER and not is_answer


def keep(tx: Transaction, mail: MailContext, draft: Draft) -> tuple[int, Message]:
    """Store a message that goes nowhere itself. Its handler sends copies later, with `pass_on`."""
    _admit(tx, mail, draft, [draft.body])
    message = _write(tx, mail, draft, *destination(mail, draft), draft.body)
    [number] = numbered = messages.add(tx, SELF, [message])
    outbox.add(tx, SELF, 0, numbered)
    if draft.activation:
        arrivals.note_departure(tx, draft.activation, numbered)
    return number, message


def pass_on(tx: Transaction, mail: MailContext, message: Message) -> None:
    _send_written(tx, mail, [message], None)


def _admit(tx: Transaction, mail: MailContext, draft: Draft, bodies: Sequence[str]) -> None:
    for body in bodies:
        check_body(mail, body)
    if mail.disk_is_low:
        raise CannotStore(
            f"The node's disk has under {show_size(mail.limits.free_disk)} free, so nothing was "
            "sent. Free some space, and try again."
        )
    enrol(tx, draft.sender)


def _spread(
    tx: Transaction, mail: MailContext, draft: Draft, bodies: Sequence[str]
) -> dict[int, Message]:
    places = defaultdict(list)
    for at, chosen in enumerate(mail.roles.choose(tx.db, mail.name, draft, len(bodies))):
        places[chosen].append(at)
    sent: dict[int, tuple[int, Message]] = {}
    for chosen, some in places.items():
        stored = _submit_to(tx, mail, draft, *chosen, [bodies[at] for at in some])
        sent.update(zip(some, stored.items(), strict=True))
    numbered = dict(sent[at] for at in range(len(bodies)))
    for number, message in numbered.items():
        mail.roles.note(number, message)
    return numbered


def _submit_to(
    tx: Transaction,
    mail: MailContext,
    draft: Draft,
    recipient: str,
    node: str,
    bodies: Sequence[str],
) -> dict[int, Message]:
    if not bodies:
        _route(tx, mail, recipient, node)  # A bad address is an error all the same.
        return {}
    named = zip(new_ids(len(bodies)), bodies, strict=True)
    written = [_write(tx, mail, draft, recipient, node, body, each) for each, body in named]
    return _send_written(tx, mail, written, draft.activation)


def _send_written(
    tx: Transaction, mail: MailContext, written: Sequence[Message], activation: str | None
) -> dict[int, Message]:
    """They differ only in their bodies."""
    node = written[0].recipient_node
    if peer := _route(tx, mail, written[0].recipient, node):
        _check_features(mail, peer, written[0])
        if not _has_room(tx, mail.limits, peer, written):
            raise NoRoom(
                f"Too much mail is queued for {node}, so nothing was sent. See `meshpost peers` "
                "for why; try again once it is back."
            )
    return _dispatch(tx, mail, peer, written, activation)


def _has_room(tx: Transaction, limits: Limits, peer: Peer, written: Sequence[Message]) -> bool:
    """Each priority has a reserve, so that a flood of routine mail does not stop what is urgent."""

    def fits(count: int, size: int, most: int, most_bytes: int) -> bool:
        count, size = count + len(written), size + sum(each.size for each in written)
        # A quota that is smaller than one message still takes them one at a time.
        return count <= most and (count <= 1 or size <= most_bytes)

    most, most_bytes = limits.queued_per_peer, limits.queued_bytes_per_peer
    if size := sum(each.files_size for each in written):
        queued = outbox.file_backlog(tx.db, peer.number, most_bytes, size)
        if not has_room(queued, size, most_bytes):
            return False
    if not written or fits(*outbox.backlog(tx.db, peer.number), most, most_bytes):
        return True
    alike = outbox.waiting(tx.db, peer.number, written[0].priority, 0)
    sizes = [each.size for each in islice(alike, RESERVE)]
    return fits(len(sizes), sum(sizes), min(most, RESERVE), min(most_bytes, RESERVE_BYTES))


def check_body(mail: MailContext, body: str) -> None:
    if (size := utf8_size(body)) > mail.limits.body:
        raise BadInput(
            f"The body is {size:,} bytes, and the limit is {show_size(mail.limits.body)}. "
            "Send a path or a link instead, or raise limits.body on both nodes."
        )


def enrol(tx: Transaction, sender: str) -> None:
    """A new name becomes an attached agent, so that a reply or a bounce can reach it."""
    if sender not in RESERVED and agents.get(tx.db, sender) is None:
        control.attach(tx, sender)


def notify(tx: Transaction, mail: MailContext, draft: Draft) -> str:
    """For the node's own mail, which has no caller to give an error to."""
    recipient, node = destination(mail, draft)
    message = _write(tx, mail, draft, recipient, node, draft.body)
    try:
        if is_role(recipient):
            [(agent, node)] = mail.roles.choose(tx.db, mail.name, draft, 1)
            message = message._replace(recipient=agent, recipient_node=node)
        peer = _route(tx, mail, message.recipient, node)
        if peer:
            _check_features(mail, peer, message)
    except MeshpostError as error:
        [number] = numbered = messages.add(tx, SELF, [message])
        outbox.add(tx, SELF, 0, numbered)
        tx.log("message.failed", number, reason=str(error))
        delivery.learn(tx, mail, SELF, [(number, Receipt(message.id, State.FAILED, str(error)))])
    else:
        [number] = _dispatch(tx, mail, peer, [message], draft.activation)
        if is_role(recipient):
            mail.roles.note(number, message)
    return message.id


def destination(mail: MailContext, draft: Draft) -> tuple[str, str]:
    """The recipient's local part and node."""
    if draft.to is not None:
        address = Address.parse(draft.to)
        project = split_local_part(draft.sender)[0]
        return address.local_part(project), address.node or mail.name
    if draft.answers is None:
        raise BadInput("A message needs a recipient, or a message to reply to.")
    return draft.answers.sender, draft.answers.sender_node


def _route(tx: Transaction, mail: MailContext, recipient: str, node: str) -> Peer | None:
    """None for local mail."""
    if node == mail.name:
        return None
    if not is_local_part(recipient):  # The peer would end the link each time that it was sent.
        raise BadInput(f"{recipient} cannot have a node. Name one of {node}'s agents instead.")
    return peers.named(tx.db, node)


def check_takes_files(db: Connection, mail: MailContext, draft: Draft) -> None:
    """Before they are copied, which may take minutes."""
    recipient, node = destination(mail, draft)
    if node != mail.name and not is_role(recipient):
        peer = peers.named(db, node)
        features.require(peer.name, [features.FILES], peer.card.features)


def _check_features(mail: MailContext, peer: Peer, message: Message) -> None:
    if needs := mail.handlers.needs(message):
        features.require(peer.name, needs, peer.card.features)


def _write(
    tx: Transaction,
    mail: MailContext,
    draft: Draft,
    recipient: str,
    node: str,
    body: str,
    message_id: str | None = None,
) -> Message:
    message_id, answered, chain = message_id or new_id(), draft.answers, draft.chain
    if chain is None and answered and draft.sender != USER and not draft.automatic:
        chain = answered.next_in_chain  # All that shows what an attached agent is acting on.
    return Message(
        message_id,
        draft.kind,
        draft.sender,
        mail.name,
        recipient,
        node,
        int(draft.priority),
        tx.now,
        tx.now + (draft.ttl or mail.limits.lifetime),
        answered.thread if answered else message_id,
        answered.id if answered else None,
        chain.root if chain else None,
        chain.depth if chain else 0,
        draft.automatic,
        draft.data,
        body,
        files=draft.files,
    )


def _dispatch(
    tx: Transaction,
    mail: MailContext,
    peer: Peer | None,
    written: Sequence[Message],
    activation: str | None,
) -> dict[int, Message]:
    if peer:
        numbered = messages.add(tx, SELF, written)
        outbox.add(tx, peer.number, peer.failed_dials, numbered)
        _note_sent(tx, mail, numbered)
        chains.count(tx, written)
        if activation:
            arrivals.note_departure(tx, activation, numbered)
        return numbered
    judge = Judge(tx.db, tx.now, mail, None)
    verdicts = [judge.verdict(message) for message in written]
    for verdict in verdicts:
        if verdict.says == LATER:  # The sender is right here, so it can be told at once.
            raise NoRoom(f"Nothing was sent: {verdict.reason}. Try again when there is room.")
    capped = [m._replace(priority=v.priority) for m, v in zip(written, verdicts, strict=True)]
    numbered = messages.add(tx, SELF, capped)
    outbox.add(tx, SELF, 0, numbered)
    _note_sent(tx, mail, numbered)
    delivery.store(tx, mail, SELF, numbered, verdicts, activation)
    return numbered


def _note_sent(tx: Transaction, mail: MailContext, numbered: Mapping[int, Message]) -> None:
    for first in islice(numbered.values(), 1):  # They differ only in their bodies.
        for handler in mail.handlers.of(first):
            for number, message in numbered.items():
                handler.sent(tx, number, message)
