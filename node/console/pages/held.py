"""The held queue, and the one message that is open beside it."""

from typing import Any

from starlette.responses import Response

from mesh.peers import peers
from meshpost.protocol.lifecycle import State
from node.console import excerpts, letters
from node.console.letters import ShownMessage
from node.console.visit import PAGE, Visit

THREAD_SO_FAR = 4  # Messages.


async def queue(visit: Visit) -> Response:
    """`m` pins the open message. It stays open, with no buttons, once it is no longer held."""
    db, after = visit.db, visit.number("after")
    numbers = letters.held(db, after, PAGE + 1)
    if not numbers and after:
        after, numbers = 0, letters.held(db, 0, PAGE + 1)
    wanted = visit.number("m") or next(iter(numbers), 0)
    opened = letters.load(db, [wanted], excerpts.SCREEN)
    return visit.page(
        "held",
        rows=letters.load(db, numbers[:PAGE]),
        after=after,
        later=numbers[PAGE - 1] if len(numbers) > PAGE else None,
        last=letters.last_held(db),
        shown=_case(visit, opened[0]) if opened else None,
    )


def _case(visit: Visit, message: ShownMessage) -> dict[str, Any]:
    """All that it takes to judge a message."""
    db = visit.db
    peer = peers.by_number(db, message.origin)
    earlier = letters.thread_before(db, message, THREAD_SO_FAR + 1)
    recipient = message.destination.partition("@")[0]
    if_accepted = visit.parts.mail.policy.decide(
        message.source, recipient, message.priority, message.kind, "accept"
    )
    return {
        "message": message,
        "is_held": message.is_incoming and message.state == State.HELD,
        "data": letters.data_of(db, message),
        "peer": peer,
        "introducer": peer and peers.by_number(db, peer.introducer or peers.SELF),
        "earlier": letters.load(db, earlier[-THREAD_SO_FAR:], excerpts.PARAGRAPH),
        "has_more": len(earlier) > THREAD_SO_FAR,
        "rule": if_accepted.rule if if_accepted.action != "accept" else None,
    }
