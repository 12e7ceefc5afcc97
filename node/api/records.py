"""Operations that read the scheduler's records and the event log."""

from itertools import islice

from envelope.ports import Transaction
from meshpost.errors import Refused
from meshpost.units import KIB, show_time
from node.api import paging
from node.api.call import Call, Json, operation
from node.mail import messages
from node.store import events
from node.store.events import Event
from scheduler import records
from scheduler.runners.runner import LOG
from scheduler.state import activations, agents, history, signals

LOG_CHUNK = 512 * KIB
HISTORY_ENTRY = 2**20  # Characters of one entry that are shown.


@operation("signals")
async def list_signals(call: Call) -> Json:
    def show(signal: signals.Signal) -> Json:
        return records.as_records(call.db, call.node.mailer, [signal])[0]

    listed = signals.listed(call.db, paging.after(call), _whose(call))
    return paging.page(listed, show, lambda signal: signal.number)


@operation("activations")
async def list_activations(call: Call) -> Json:
    listed = activations.listed(call.db, paging.after(call), _whose(call))
    return paging.page(listed, lambda each: each.to_json(), lambda each: each.number)


@operation("history")
async def list_history(call: Call) -> Json:
    def show(entry: history.Entry) -> Json:
        return {
            "activation": entry.activation,
            "at": show_time(entry.at),
            "role": entry.role,
            "content": entry.content[:HISTORY_ENTRY],
            "cut": len(entry.content) > HISTORY_ENTRY,
        }

    entries = history.of_agent(call.db, _whose(call) or call.caller.agent, paging.after(call))
    return paging.page(entries, show, lambda entry: entry.number)


@operation("logs")
async def logs(call: Call) -> Json:
    """A runner's stdout and stderr, from the byte `after`."""
    activation = activations.find(call.db, call.args.need("id", str))
    start = max(paging.after(call), 0)
    if not call.caller.is_operator and activation.agent != call.caller.agent:
        raise Refused("An agent may read only its own logs.")
    try:
        with (call.node.machine.runs / activation.id / LOG).open("rb") as log:
            log.seek(start)
            data = log.read(LOG_CHUNK)
    except OSError:  # It never started, or its folder was pruned.
        data = b""
    return activation.to_json() | {"log": data, "next": start + len(data)}


@operation("events", operator=True)
async def list_events(call: Call) -> Json:
    """With `wait`, an empty page is held back until there is an event. `last` skips older ones."""
    start, last = paging.after(call), call.args.get("last", int)
    if last is not None and not start:
        start = max(events.last_number(call.db) - max(last, 0), 0)

    def look(tx: Transaction) -> list[Event] | None:
        return events.after(tx.db, start, paging.PAGE) or None

    found = await call.wait(call.duration("wait") or 0, [events.LOGGED], look) or []
    headings = messages.headings(call.db, [each.message for each in found if each.message])

    def show(event: Event) -> Json:
        return {
            "seq": event.number,
            "at": show_time(event.at),
            "event": event.event,
            "subject": event.subject,
            "message": headings.get(event.message or 0),
            "detail": event.detail,
        }

    page = paging.page(found, show, lambda event: event.number)
    return page | {"last": page["items"][-1]["seq"] if found else start}


def _whose(call: Call) -> str | None:
    """The operator sees everyone's records, and an agent its own."""
    typed = call.args.get("agent", str)
    agent = None if typed is None else call.local_agent(typed)
    if not call.caller.is_operator:
        if agent not in (None, call.caller.agent):
            raise Refused("An agent may list only its own records. Leave out --agent.")
        return call.caller.agent
    if agent not in (None, "user") and not any(islice(activations.listed(call.db, 0, agent), 1)):
        agents.named(call.db, str(agent))  # A removed agent still has its past.
    return agent
