"""The operation that finds mail by its words."""

import trio

from mesh.delivery import outbox
from meshpost.protocol.lifecycle import State
from meshpost.units import MIB
from node.api.call import Call, operation
from node.api.paging import Page, Paged
from node.api.records import MessageRecord, message_record
from node.api.tracking import may_see
from node.mail import mailbox, messages
from node.mail.search import index, query
from scheduler.config import tools
from scheduler.state import signals

PAGE, PAGE_BYTES = 50, MIB
_CANDIDATES = 500
_PAUSE = 0.003  # Seconds between steps of indexing: enough for a whole call to get through.


class Search(Paged):
    query: str


class Found(MessageRecord):
    state: str | None
    snippet: str


@operation("search", tool=tools.RECEIVE)
async def search(call: Call, args: Search) -> Page[Found]:
    """Messages with these words, newest first and 50 to a page, among all that were stored when
    it was called. `snippet` is plain text.
    """
    terms = query.parse(args.query)
    if not terms:
        return {"items": [], "next": None}
    goal = index.newest(call.db)
    while index.is_behind(call.db, goal):
        await call.run(index.step)
        await trio.sleep(_PAUSE)
    items: list[Found] = []
    size, before = 0, args.after or goal + 1
    while found := index.matches(call.db, query.expression(terms), before, _CANDIDATES):
        for number in _narrowed(call, found):
            await trio.lowlevel.checkpoint()
            message, state = messages.load(call.db, [number]).get(number), _state(call, number)
            # Since the index gave its number, it may have lost its body or been pruned.
            if not (message and message.body and _may_find(call, number, state)):
                continue
            snippet = query.snippet(message.body, terms)
            items.append({**message_record(message), "state": state, "snippet": snippet})
            size += message.size + signals.weight(message.data)
            if len(items) >= PAGE or size >= PAGE_BYTES:
                return {"items": items, "next": number}
        before = found[-1]
        await trio.lowlevel.checkpoint()
    return {"items": items, "next": None}


def _narrowed(call: Call, found: list[int]) -> list[int]:
    """An agent may have to pass over a great many, so most are ruled out with no body read."""
    if call.caller.is_operator:
        return found
    own, headings = call.address, messages.headings(call.db, found)
    return [
        number
        for number, heading in sorted(headings.items(), reverse=True)
        if own in (heading["from"], heading["to"]) or "#" in heading["to"]
    ]


def _state(call: Call, number: int) -> str | None:
    side = outbox.entry(call.db, number) or mailbox.item(call.db, number)
    return side.state if side else None


def _may_find(call: Call, number: int, state: str | None) -> bool:
    return call.caller.is_operator or (state != State.HELD and may_see(call, number))
