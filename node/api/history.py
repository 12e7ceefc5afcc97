"""Operations that read the scheduler's records and the event log."""

from itertools import islice
from typing import TypedDict, cast

from envelope.ports import Transaction
from meshpost.errors import Refused
from meshpost.home import Home
from meshpost.units import KIB, show_time
from node.api import paging
from node.api.arguments import ById, Duration, Json
from node.api.call import Call, operation
from node.api.paging import Page, Paged
from node.api.records import (
    ActivationRecord,
    Heading,
    SignalRecord,
    activation_record,
    signal_records,
)
from node.mail import messages
from node.mail.service import MailService
from node.store import events
from node.store.events import Event
from scheduler.shim.files import LOG
from scheduler.state import activations, agents, history, signals

LOG_CHUNK = 512 * KIB
HISTORY_ENTRY = 2**20  # Characters of one entry that are shown.


class OfAgent(Paged):
    agent: str | None = None


@operation("signals")
async def list_signals(call: Call, args: OfAgent, mailer: MailService) -> Page[SignalRecord]:
    """Signals, oldest first. An agent sees only its own."""

    def show(signal: signals.Signal) -> SignalRecord:
        return signal_records(call.db, mailer, [signal])[0]

    listed = signals.listed(call.db, args.after, _whose(call, args.agent))
    return paging.page(listed, show, lambda signal: signal.number)


@operation("activations")
async def list_activations(call: Call, args: OfAgent) -> Page[ActivationRecord]:
    """Activations, oldest first. An agent sees only its own."""
    listed = activations.listed(call.db, args.after, _whose(call, args.agent))
    return paging.page(listed, activation_record, lambda each: each.number)


class HistoryEntry(TypedDict):
    activation: str
    at: str
    role: str
    content: str
    cut: bool


@operation("history")
async def list_history(call: Call, args: OfAgent, mailer: MailService) -> Page[HistoryEntry]:
    """What one agent was told, and what it answered. `cut` says that `content` is only a start."""

    def show(entry: history.Entry) -> HistoryEntry:
        return {
            "activation": entry.activation,
            "at": show_time(entry.at),
            "role": entry.role,
            "content": entry.content[:HISTORY_ENTRY],
            "cut": len(entry.content) > HISTORY_ENTRY,
        }

    agent = _whose(call, args.agent) or call.caller.agent
    entries = history.of_agent(call.db, mailer, agent, args.after)
    return paging.page(entries, show, lambda entry: entry.number)


class Logs(ById, Paged):
    pass


class Log(ActivationRecord):
    log: bytes
    next: int


@operation("logs")
async def logs(call: Call, args: Logs, home: Home) -> Log:
    """An activation, with up to 512 KiB of its stdout and stderr from the byte `after`."""
    activation, start = activations.find(call.db, args.id), max(args.after, 0)
    if not call.caller.is_operator and activation.agent != call.caller.agent:
        raise Refused("An agent may read only its own logs.")
    try:
        with (home.runs / activation.id / LOG).open("rb") as log:
            log.seek(start)
            data = log.read(LOG_CHUNK)
    except OSError:  # It never started, or its folder was pruned.
        data = b""
    return {**activation_record(activation), "log": data, "next": start + len(data)}


class Events(Paged):
    wait: Duration = 0
    last: int | None = None


class EventRecord(TypedDict):
    seq: int
    at: str
    event: str
    subject: str | None
    message: Heading | None
    detail: Json


class EventPage(TypedDict):
    items: list[EventRecord]
    next: int | None
    last: int


@operation("events", operator=True)
async def list_events(call: Call, args: Events) -> EventPage:
    """The event log, paged. The result's `last` is the `after` that follows it. `wait` holds back
    an empty page, and the argument `last` starts that many events from the end.
    """
    start, last = args.after, args.last
    if last is not None and not start:
        start = max(events.last_number(call.db) - max(last, 0), 0)

    def look(tx: Transaction) -> list[Event] | None:
        return events.after(tx.db, start, paging.PAGE) or None

    found = await call.wait(args.wait, [events.LOGGED], look) or []
    headings = messages.headings(call.db, [each.message for each in found if each.message])

    def show(event: Event) -> EventRecord:
        return {
            "seq": event.number,
            "at": show_time(event.at),
            "event": event.event,
            "subject": event.subject,
            "message": cast("Heading | None", headings.get(event.message or 0)),
            "detail": event.detail,
        }

    page = paging.page(found, show, lambda event: event.number)
    return {**page, "last": page["items"][-1]["seq"] if found else start}


def _whose(call: Call, typed: str | None) -> str | None:
    """The operator sees everyone's records, and an agent its own."""
    agent = None if typed is None else call.local_agent(typed)
    if not call.caller.is_operator:
        if agent not in (None, call.caller.agent):
            raise Refused("An agent may list only its own records. Leave out --agent.")
        return call.caller.agent
    if agent not in (None, "user") and not any(islice(activations.listed(call.db, 0, agent), 1)):
        agents.named(call.db, str(agent))  # A removed agent still has its past.
    return agent
