"""Lists of mail, search, a thread with one message's trace, and the form to write."""

from itertools import islice

from starlette.responses import RedirectResponse, Response

from envelope.address import USER
from mesh.delivery import outbox
from mesh.peers import peers
from meshpost.errors import BadInput, NotFound
from meshpost.protocol.ids import is_id, new_id
from meshpost.protocol.lifecycle import PENDING, State
from node.console import excerpts, shown_files, shown_mail
from node.console.visit import LAST, PAGE, Visit
from node.files import incoming
from node.mail import listings, messages
from node.mail.tasks import browsing
from scheduler.state import agents, signals

NEIGHBOURS = 10  # Of a thread, on each side of the open message.
ARRIVING = 10  # Transfers that are shown.
MAX_SUGGESTIONS = 200


async def listing(visit: Visit) -> Response:
    if visit.text("q"):
        return await _search(visit)
    db, box = visit.db, visit.text("box")
    if box == "unread":
        waiting = islice(signals.waiting(db, USER), PAGE + 1)
        numbers = [each.message for each in waiting if each.message]
    elif box == "undelivered":
        numbers = outbox.expiring_first(db, PAGE + 1)
    else:
        box, numbers = "all", listings.latest(db, visit.number("before", LAST), PAGE + 1)
    older = numbers[PAGE - 1] if len(numbers) > PAGE else None
    arriving = [
        (f"{sender}@{peer.name}", recipient, {"done": size - remaining, "total": size})
        for origin, sender, recipient, size, remaining in incoming.oldest(db, ARRIVING)
        if box == "all" and (peer := peers.by_number(db, origin))
    ]
    rows = shown_mail.load(db, numbers[:PAGE])
    return visit.page("mail", box=box, rows=rows, older=older, arriving=arriving)


async def _search(visit: Visit) -> Response:
    query, after = visit.text("q"), visit.number("after") or None
    try:
        found, fault = await visit.perform("search", query=query, after=after), None
    except BadInput as error:
        found, fault = {"items": [], "next": None}, str(error)
    return visit.page("search", query=query, found=found, fault=fault)


async def thread(visit: Visit) -> Response:
    db, key = visit.db, visit.values["message"]
    if is_id(key):
        for _, number in messages.with_ids(db, [key]):
            return RedirectResponse(f"/mail/{number}", 303)
        raise NotFound("There is no such message. It may have been pruned.")
    message = shown_mail.one(db, visit.number("message"))
    data = shown_mail.data_of(db, message)
    try:
        trace = (await visit.perform("trace", id=message.id))["events"][-PAGE:]
    except BadInput:  # Two peers chose one id.
        trace = []
    before = listings.thread_before(db, message.thread, message.number, NEIGHBOURS + 1)
    after = listings.thread_after(db, message.thread, message.number, NEIGHBOURS + 1)
    near = shown_mail.load(db, [*before[-NEIGHBOURS:], *after[:NEIGHBOURS]], excerpts.PARAGRAPH)
    message, *near = await shown_mail.with_markdown([message, *near])
    is_for_user = message.destination == f"{USER}@{visit.call.node_name}"
    return visit.page(
        "thread",
        message=message,
        data=data,
        files=await shown_files.beside(visit, message.number),
        trace=trace,
        before=[each for each in near if each.number < message.number],
        after=[each for each in near if each.number > message.number],
        earlier=before[0] if len(before) > NEIGHBOURS else None,
        later=after[-1] if len(after) > NEIGHBOURS else None,
        is_unread=is_for_user and message.state == State.DELIVERED,
        can_withdraw=not message.is_incoming and message.state in PENDING,
        task=browsing.task_of(db, message.number),
        key=new_id(),
    )


async def whole_text(visit: Visit) -> Response:
    """A body's source, or its data, a screen at a time."""
    message, part = shown_mail.one(visit.db, visit.number("message")), visit.values["part"]
    if part != "body" and not (part == "data" and message.has_data):
        raise NotFound("That message has no such part.")
    start = visit.number("start")
    text = shown_mail.excerpt(
        visit.db, message.number, "body" if part == "body" else "data", excerpts.SCREEN, start
    )
    back, title = f"/mail/{message.number}", f"The {part} of a message from {message.source}"
    return visit.page("text", section="mail", title=title, back=back, text=text)


async def write(visit: Visit) -> Response:
    db = visit.db
    known = agents.addresses(db)[:MAX_SUGGESTIONS]
    for peer in peers.everyone(db):
        if len(known) < MAX_SUGGESTIONS:
            theirs = [USER, *(each.agent for each in visit.parts.presence.agents(db, peer))]
            known += [f"{agent}@{peer.name}" for agent in theirs]
    return visit.page("write", to=visit.text("to"), known=known[:MAX_SUGGESTIONS], key=new_id())
