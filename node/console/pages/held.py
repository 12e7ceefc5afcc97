"""The first page: this node's held queue with one message open, and all else that needs you."""

from typing import Any

from starlette.responses import Response

from envelope.message import utf8_size
from mesh.peers import peers
from node.console import excerpts, needs, shown_files, shown_mail
from node.console.shown_mail import ShownMessage
from node.console.visit import PAGE, Visit
from node.mail import listings
from node.mail.policy import Contents

THREAD_SO_FAR = 4  # Messages.


async def queue(visit: Visit) -> Response:
    """`m` pins the open message. It stays open, with no buttons, once it is no longer held."""
    db, after = visit.db, visit.number("after")
    numbers = listings.held(db, after, PAGE + 1)
    if not numbers and after:
        after, numbers = 0, listings.held(db, 0, PAGE + 1)
    wanted = visit.number("m") or next(iter(numbers), 0)
    opened = shown_mail.load(db, [wanted], excerpts.SCREEN)
    shown = await _case(visit, opened[0]) if opened else None
    return visit.page(
        "held",
        rows=shown_mail.load(db, numbers[:PAGE]),
        after=after,
        later=numbers[PAGE - 1] if len(numbers) > PAGE else None,
        last=listings.last_held(db),
        shown=shown,
        groups=needs.groups(visit.attention),
        nodes=visit.attention,
    )


async def _case(visit: Visit, message: ShownMessage) -> dict[str, Any]:
    """All that it takes to judge a message."""
    db = visit.db
    peer = peers.by_number(db, message.origin)
    earlier = listings.thread_before(db, message.thread, message.number, THREAD_SO_FAR + 1)
    recipient = message.destination.partition("@")[0]
    data, manifest = shown_mail.data_of(db, message), listings.manifest(db, message.number)
    files = await shown_files.beside(visit, message.number)
    size = message.body.size + utf8_size(manifest or "") + sum(p.size for p in (data, files) if p)
    contents = Contents(message.has_files, size)
    if_accepted = visit.parts.mail.policy.decide(
        message.source, recipient, message.priority, message.kind, "accept", contents=contents
    )
    return {
        "message": message,
        "data": data,
        "files": files,
        "size": size,
        "peer": peer,
        "introducer": peer and peers.by_number(db, peer.introducer or peers.SELF),
        "earlier": shown_mail.load(db, earlier[-THREAD_SO_FAR:], excerpts.PARAGRAPH),
        "has_more": len(earlier) > THREAD_SO_FAR,
        "rule": if_accepted.rule if if_accepted.action != "accept" else None,
    }
