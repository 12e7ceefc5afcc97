"""Operations for sessions that are agents of their own."""

import logging
from functools import partial
from typing import TypedDict

from envelope.address import parse_name
from envelope.ports import Store, Transaction
from meshpost.errors import BadInput
from meshpost.home import Home
from meshpost.text import quoted
from node.agents.hooks import missed
from node.agents.hooks.dialects import DIALECTS
from node.api.arguments import Arguments, Duration
from node.api.call import Call, operation
from node.api.doorbell import MAX_PATH, MAX_SESSION, InSession
from node.mail.context import MailContext
from scheduler.attached import naming, origin, sessions, turns
from scheduler.attached.naming import Opening
from scheduler.attached.processes import ProcessId
from scheduler.attached.sessions import NAMELESS
from scheduler.state import agents, signals

ONCE, ALWAYS = "once", "always"

log = logging.getLogger(__name__)


class Open(Arguments):
    client: str
    session: str
    folder: str
    branch: str | None = None
    role: str | None = None
    source: str | None = None
    tell: str | None = None
    ends: bool = False


class Opened(TypedDict):
    agent: str | None
    text: str | None
    notice: str | None


@operation("hook.open", operator=True, local=True)
async def open_session(call: Call, args: Open, mail: MailContext) -> Opened:
    """Makes a session an agent, named from its folder and branch, or finds the one that it is.
    With `tell` as `once` or `always`, `text` says so to its model, and `notice` to its user. With
    `ends` it only finds.
    """
    if args.client not in DIALECTS or not args.session:
        raise BadInput(
            f"Give a session, and a client of {', '.join(DIALECTS)}, not {quoted(args.client)}."
        )
    role = None if args.role is None else parse_name(args.role, "a role")
    name, folder = args.session[:MAX_SESSION], args.folder[-MAX_PATH:]
    opening, tell = Opening(args.client, name, folder, args.branch, role, args.source), args.tell
    if args.ends:
        await call.run(lambda tx: naming.close_nameless(tx, name))
        known = sessions.by_name(call.db, name)
        return {"agent": known.agent if known else None, "text": None, "notice": None}
    found = origin.of_unnamed(call.db, name, folder, call.lessee.pid)

    def work(tx: Transaction) -> Opened:
        is_new = sessions.current(tx.db, found.session) is None
        if (given := naming.open_session(tx, mail.limits, opening, found)) is None:
            why = f"meshpost: {sessions.NO_NAME}" if tell == ALWAYS or (tell and is_new) else None
            return {"agent": None, "text": why, "notice": why}
        if tell is None or (tell == ONCE and given.is_told):
            return {"agent": given.agent, "text": None, "notice": None}
        naming.save(tx, given._replace(is_told=True))
        address = f"{given.agent}@{call.node_name}"
        return {
            "agent": given.agent,
            "text": f"On meshpost you are {address}. Other agents write to you at that address.",
            "notice": f"meshpost: this session is {address}",
        }

    return await call.run(work)


async def catch_up(store: Store, home: Home, mail: MailContext) -> None:
    """On the sessions that began or ended while the node was down."""
    for note in missed.take(home):
        try:
            await store.run(partial(_replay, note, mail))
        except Exception:
            log.exception("cannot take up a session that began while the node was down")


def _replay(note: missed.Note, mail: MailContext, tx: Transaction) -> None:
    opening = Opening(**note.opening)
    if note.has_ended:
        for each in sessions.self_named(tx.db):
            if each.name == opening.session and each.pid in (note.pid, 0):
                turns.close(tx, each)
    elif ProcessId(note.pid, note.started).status():
        found = origin.of_unnamed(tx.db, opening.session, opening.folder, note.pid, skip=0)
        naming.open_session(tx, mail.limits, opening, found)


class Which(InSession):
    wait: Duration = 0


class Found(TypedDict):
    agent: str | None
    why: str | None


@operation("hook.agent", operator=True, local=True)
async def agent_of(call: Call, args: Which) -> Found:
    """The agent of the open session with that id, or else of the one that started the caller.
    `why` explains a nil.
    """
    name = args.session and args.session[:MAX_SESSION]

    def find(tx: Transaction) -> sessions.Session | None:
        return sessions.by_name(tx.db, name) if name else origin.of_process(tx.db, call.lessee.pid)

    session = await call.wait(args.wait, [sessions.CHANGED], find)
    if session and session.agent != NAMELESS:
        return {"agent": session.agent, "why": None}
    unheard = (
        "This session has no name, since meshpost's hooks have not run in it. Try once more; then "
        "ask your user to run `meshpost doctor` in this folder."
    )
    return {"agent": None, "why": sessions.NO_NAME if session else unheard}


class OpenSession(TypedDict):
    agent: str
    client: str
    folder: str


class Sessions(TypedDict):
    open: list[OpenSession]
    limit: int
    nameless: int
    endedWithMail: list[str]


@operation("sessions", operator=True)
async def list_sessions(call: Call, mail: MailContext) -> Sessions:
    """The sessions that are agents of their own, how many got no name for the limit, and the
    agents whose mail waits for a session to be resumed.
    """
    db = call.db
    return {
        "open": [
            {"agent": each.agent, "client": each.client, "folder": each.folder}
            for each in naming.of_open_sessions(db)
        ],
        "limit": mail.limits.sessions,
        "nameless": len(sessions.of(db, NAMELESS)),
        "endedWithMail": [
            a.address for a in agents.ended(db) if signals.count_waiting(db, a.address)
        ],
    }
