"""How far a sent message has got, and what it is waiting for."""

from envelope.message import BOUNCE, Message
from envelope.ports import Transaction
from envelope.status import IDLE
from mesh.connector import Route
from mesh.delivery import outbox
from mesh.delivery.outbox import Entry
from mesh.peers import peers
from meshpost.errors import NotFound
from meshpost.protocol.lifecycle import BOUNCING, UNACKED, State
from node.api.call import Call, Json
from node.mail import delivery, messages
from scheduler.state import agents

VERDICT_WAIT = 2  # Seconds for which a call waits for a linked peer's word, unless told otherwise.


def entry_of(call: Call, number: int) -> Entry:
    entry = outbox.entry(call.db, number)
    if entry is None:
        raise NotFound("The message has been pruned. See limits.retention.")
    return entry


def route_of(call: Call, entry: Entry) -> Route | None:
    peer = peers.by_number(call.db, entry.peer)
    return call.node.router.route(peer) if peer else None


def is_online(call: Call, entry: Entry) -> bool:
    route = route_of(call, entry)
    return route is not None and route.is_online


def report(call: Call, message: Message, entry: Entry) -> Json:
    return {
        "id": message.id,
        "to": message.destination,
        "state": entry.state,
        "reason": entry.reason,
        "waitingFor": _waiting_for(call, message, entry),
    }


def tell(tx: Transaction, call: Call, message: Message, entry: Entry) -> Json:
    """Like `report`; but a sender who hears of the end from this call needs no bounce."""
    if entry.state in BOUNCING or entry.state == State.CANCELLED:
        replies = messages.load(tx.db, messages.replies_to(tx.db, message.id))
        name = call.node.name
        ours = [n for n, m in replies.items() if m.kind == BOUNCE and m.sender_node == name]
        delivery.read_without_waking(tx, call.node.mail, ours)
    return report(call, message, entry)


def _clause(reason: str) -> str:
    return " ".join(reason.split()).rstrip(".")


def _waiting_for(call: Call, message: Message, entry: Entry) -> str | None:
    node = message.recipient_node
    if entry.state in UNACKED:
        if not is_online(call, entry):
            route = route_of(call, entry)
            kept = route and (entry.reason or f"{route.via} keeps the message for it")
            return f"{node} is offline" + (f", and {kept}" if kept else "")
        return entry.reason or f"it is on its way to {node}"
    if entry.state == State.HELD:
        return f"it is held until {node}'s operator approves it"
    if entry.state == State.READ:
        return _clause(entry.reason or f"{message.destination} has read it")
    if entry.state != State.DELIVERED:
        return None
    if entry.reason:
        return _clause(entry.reason)
    if node == call.node.name:
        agent = agents.get(call.db, message.recipient)
        status = agent.status.status if agent else IDLE
    elif not is_online(call, entry):
        return f"it was delivered, and {node} is now offline"
    else:
        seen = call.node.mailer.sight(call.db, node, message.recipient)
        status = seen.status.status if seen else IDLE
    return f"{message.destination} " + ("has not read it yet" if status == IDLE else f"is {status}")
