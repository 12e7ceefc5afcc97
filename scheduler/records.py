"""Signals as agents and operators see them."""

from collections.abc import Iterable, Sequence
from sqlite3 import Connection
from typing import Any

from envelope.address import USER
from envelope.message import Message
from meshpost.protocol.data import data_from_text
from meshpost.units import MIB, show_time
from scheduler.ports import Mailer
from scheduler.state import signals
from scheduler.state.signals import Signal

# One answer of the local API is closed at this size, so that it fits in a frame.
BATCH_BYTES = 4 * MIB

_STATUS = {
    signals.PENDING: "pending",
    signals.DEFERRED: "pending",
    signals.OUT: "delivered",
    signals.DONE: "delivered",
    signals.CLOSED: "closed",
}


def batch(some: Iterable[Signal], limit: int, least_urgent: int | None = None) -> list[Signal]:
    """The first of these that fit in one answer."""
    taken: list[Signal] = []
    size = 0
    for each in some:
        if least_urgent is not None and each.priority > least_urgent:
            break
        taken.append(each)
        size += each.size
        if len(taken) >= limit or size >= BATCH_BYTES:
            break
    return taken


def as_records(db: Connection, mailer: Mailer, some: Sequence[Signal]) -> list[dict[str, Any]]:
    messages = mailer.load(db, signals.messages_of(some))
    records = []
    for each in some:
        repeat = _is_repeat(each)
        message = messages.get(each.message or 0)
        optional = {
            "sourceAgent": each.source,
            "sourceActivation": each.source_activation,
            "targetAgent": each.target,
            "targetChannel": each.channel,
        }
        records.append(
            {
                "id": each.id,
                "kind": each.kind,
                **{name: value for name, value in optional.items() if value},
                "priority": f"P{each.priority}",
                # Nothing wakes the operator, though `recv` hands over the mail.
                "status": "closed" if each.target == USER else _STATUS[each.stage],
                "usefulEffect": bool(each.useful),
                "payload": _shown(db, mailer, message, each)
                if message
                else data_from_text(each.payload),
                "createdAt": show_time(each.created_at),
                "redelivered": repeat,
            }
        )
    return records


def as_messages(db: Connection, mailer: Mailer, some: Sequence[Signal]) -> list[dict[str, Any]]:
    """For `recv`. A signal with no message takes the shape of one, of the kind `signal`."""
    messages = mailer.load(db, signals.messages_of(some))
    return [
        _shown(db, mailer, messages[each.message], each) if each.message else _shaped(each, mailer)
        for each in some
    ]


def _shown(db: Connection, mailer: Mailer, message: Message, signal: Signal) -> dict[str, Any]:
    if signal.target is None:
        return message.to_json(_is_repeat(signal))
    return mailer.show(db, message, signal.target, _is_repeat(signal))


def _shaped(signal: Signal, mailer: Mailer) -> dict[str, Any]:
    payload = data_from_text(signal.payload)
    text = payload.get("message") if isinstance(payload, dict) else None
    return {
        "id": signal.id,
        "kind": "signal",
        "from": f"{signal.source or 'scheduler'}@{mailer.name}",
        "to": f"{signal.target}@{mailer.name}",
        "priority": f"P{signal.priority}",
        "body": text if isinstance(text, str) else signal.kind,
        "data": {"kind": signal.kind, "payload": payload},
        "replyTo": None,
        "thread": signal.id,
        "createdAt": show_time(signal.created_at),
        "redelivered": _is_repeat(signal),
        "attachments": [],
    }


def _is_repeat(signal: Signal) -> bool:
    return signal.handouts > (0 if signal.stage in (signals.PENDING, signals.DEFERRED) else 1)
