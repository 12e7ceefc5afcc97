"""How far a sent message has got, and what it is waiting for."""

from sqlite3 import Connection
from typing import NamedTuple

from envelope.message import BOUNCE, Message
from envelope.ports import Transaction
from envelope.status import IDLE
from mesh.connector import Route
from mesh.delivery import outbox
from mesh.delivery.outbox import Entry
from mesh.peers import pairing, peers
from mesh.router import Router
from mesh.transfer import transfers
from meshpost.errors import NotFound
from meshpost.protocol.lifecycle import BOUNCING, UNACKED, State
from meshpost.units import show_duration
from node.api.records import FileProgress, SentRecord
from node.mail import delivery, messages
from node.mail.context import MailContext
from node.mail.service import MailService
from node.store import events
from scheduler.state import agents

VERDICT_WAIT = 2  # Seconds for which a call waits for a linked peer's receipt, by default.
LOOK_AHEAD = 100  # Of the messages with files for one peer, those that a report looks at.


def entry_of(db: Connection, number: int) -> Entry:
    entry = outbox.entry(db, number)
    if entry is None:
        raise NotFound("The message has been pruned. See limits.retention.")
    return entry


def file_progress(db: Connection, entry: Entry, message: Message) -> FileProgress:
    return progress_of(db, entry, message.files_size)


def progress_of(db: Connection, entry: Entry, total: int) -> FileProgress:
    done = total
    if total and entry.state in UNACKED:
        transfer = transfers.get(db, entry.message)
        done = total - transfer.remaining if transfer else 0
    return {"done": done, "total": total}


class Progress(NamedTuple):
    mail: MailContext
    mailer: MailService
    router: Router

    def route_of(self, db: Connection, entry: Entry) -> Route | None:
        peer = peers.by_number(db, entry.peer)
        return self.router.route(peer) if peer else None

    def is_online(self, db: Connection, entry: Entry) -> bool:
        route = self.route_of(db, entry)
        return route is not None and route.is_online

    def is_moving(self, db: Connection, entry: Entry) -> bool:
        route = self.route_of(db, entry)
        # While the peer is away, no verdict follows the carrier's word that it keeps the message.
        return bool(route and not entry.reason and (route.is_online or entry.state == State.QUEUED))

    def report(self, db: Connection, message: Message, entry: Entry) -> SentRecord:
        told: SentRecord = {
            "id": message.id,
            "to": message.destination,
            "state": entry.state,
            "reason": entry.reason,
            "waitingFor": self._waiting_for(db, message, entry),
        }
        if message.files and entry.state in UNACKED:
            told["progress"] = file_progress(db, entry, message)
        return told

    def tell(self, tx: Transaction, message: Message, entry: Entry) -> SentRecord:
        """Like `report`; but a sender who hears of the end from this call needs no bounce."""
        if entry.state in BOUNCING or entry.state == State.CANCELLED:
            replies = messages.load(tx.db, messages.replies_to(tx.db, message.id))
            name = self.mail.name
            ours = [n for n, m in replies.items() if m.kind == BOUNCE and m.sender_node == name]
            # An older one is for an earlier attempt at the same task.
            delivery.read_without_waking(tx, self.mail, [n for n in ours if n > entry.message])
        elif entry.state == State.READ and entry.reason is None:
            # It was read so soon that the receipt replaced the verdict, which may have had a note.
            verdicts = (
                e
                for e in events.about_message(tx.db, entry.message)
                if e.event == "message.delivered"
            )
            entry = entry._replace(reason=next((e.detail.get("reason") for e in verdicts), None))
        return self.report(tx.db, message, entry)

    def _waiting_for(self, db: Connection, message: Message, entry: Entry) -> str | None:
        node = message.recipient_node
        if entry.state in UNACKED:
            if not self.is_online(db, entry):
                if (peer := peers.by_number(db, entry.peer)) and peer.error == pairing.NOT_PAIRED:
                    return f"{node} is no longer paired with this node"
                route = self.route_of(db, entry)
                if route and message.files and entry.state == State.QUEUED and not entry.reason:
                    return f"{node} is offline, and the files are on their way to {route.via}"
                kept = route and (entry.reason or f"{route.via} keeps the message for it")
                return f"{node} is offline" + (f", and {kept}" if kept else "")
            if not entry.reason and (ahead := _files_ahead(db, message, entry)):
                return f"it waits behind the files of message {ahead}"
            going = "its files are on their way" if message.files else "it is on its way"
            return entry.reason or f"{going} to {node}"
        if entry.state == State.HELD:
            return f"it is held until {node}'s operator approves it"
        if entry.state == State.READ:
            return _clause(entry.reason or f"{message.destination} has read it")
        if entry.state != State.DELIVERED:
            return None
        if entry.reason:
            return _clause(entry.reason)
        if node == self.mail.name:
            agent = agents.get(db, message.recipient)
            if agent and agent.ended_at is not None:
                left = show_duration(self.mail.limits.resume)
                return f"its session has ended, so it bounces unless that is resumed within {left}"
            status = agent.status.status if agent else IDLE
        elif not self.is_online(db, entry):
            return f"it was delivered, and {node} is now offline"
        else:
            seen = self.mailer.observe(db, node, message.recipient)
            status = seen.status.status if seen else IDLE
        doing = "has not read it yet" if status == IDLE else f"is {status}"
        return f"{message.destination} {doing}"


def _files_ahead(db: Connection, message: Message, entry: Entry) -> str | None:
    """The id of an earlier message in its lane whose files are still going."""
    lane = message.sender, message.recipient, message.priority
    for each in outbox.waiting_with_files(db, entry.peer, LOOK_AHEAD):
        if each.lane == lane and each.number < entry.message:
            return messages.headings(db, [each.number])[each.number]["id"]
    return None


def _clause(reason: str) -> str:
    return " ".join(reason.split()).rstrip(".")
