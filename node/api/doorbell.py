"""Operations for the hooks of a coding agent's client."""

from collections.abc import Sequence
from functools import partial
from typing import TypedDict

from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.errors import BadInput, Refused
from meshpost.text import quoted
from meshpost.units import MIB
from node.agents.hooks.dialects import DIALECTS, END, HALT, PROMPT, START, STOP, TOOL
from node.api.arguments import Arguments, Json
from node.api.call import Call, operation
from node.api.records import Empty
from node.mail.service import MailService
from scheduler.attached import doorbell, following, leases, origin, sessions, turns, wake_methods
from scheduler.attached.handover import Handover, prepare
from scheduler.attached.quiet_marks import QuietMarks, name_for
from scheduler.attached.sessions import Session
from scheduler.attached.transcripts import Evidence
from scheduler.attached.waker import Waker
from scheduler.config import tools
from scheduler.state import agents, signals
from scheduler.state.agents import Agent
from scheduler.turn import has_boundary

MOMENTS = (START, PROMPT, TOOL, STOP, HALT, END)
# Claude Code disregards a ninth refusal to stop, and with it any mail that it carried.
MAX_STOPS = 5
MAX_ROOM = MIB
MAX_SESSION = 200  # Characters.
MAX_PATH = 4_096


class InSession(Arguments):
    session: str | None = None


class Hook(InSession):
    moment: str
    room: int = 0
    again: bool = False
    parent: int | None = None
    env: Json | None = None
    client: str | None = None
    transcript: str | None = None
    takes: bool = True
    mark: str | None = None


class Handed(TypedDict):
    text: str | None
    numbers: list[int]
    announced: int


@operation("hook", local=True)
async def hook(call: Call, args: Hook, mailer: MailService, marks: QuietMarks) -> Handed:
    """Tells the node of a moment in a client's turn. `text` is for the agent, and the mail in it
    is leased. With `takes` false there is none. The file `quiet/MARK` in the home is then there
    while a `tool` moment would change nothing.
    """
    moment, room = args.moment, args.room
    if moment not in MOMENTS or not 0 <= room <= MAX_ROOM:
        raise BadInput(
            f"Give a moment of {', '.join(MOMENTS)}, not {quoted(moment)}, "
            f"and a room from 0 up to {MAX_ROOM:,}."
        )

    if call.caller.activation:
        text, numbers, announced = await call.run(partial(_in_activation, call, args, mailer))
    else:
        session = _session(call, args)
        evidence = await following.evidence_for_mail(call.db, session)
        work = partial(_attached, call, args, mailer, session, evidence)
        text, numbers, announced = await call.run(work)
        if moment in (PROMPT, TOOL) and not text and (now := sessions.current(call.db, session)):
            await marks.offer(now, mailer.limits.busy)
    return {"text": text, "numbers": list(numbers), "announced": announced}


class Written(InSession):
    moment: str | None = None
    numbers: Sequence[int] = ()
    announced: int = 0


@operation("hook.written", local=True)
async def written(call: Call, args: Written, mailer: MailService) -> Empty:
    """Says that the client has the text of a `hook` call on this connection. Until then none of
    its mail counts as read or announced. With `session`, the mail is read only once a later
    moment of that session shows that its model got it.
    """
    agent, announced, numbers = call.caller.agent, args.announced, set(args.numbers)
    at_stop = args.moment == STOP

    def work(tx: Transaction) -> None:
        held = signals.held_by(tx.db, call.lessee.connection)
        given = [each for each in held if each.number in numbers]
        if activation := call.activation():
            leases.pass_on(tx, given, activation.id)
        elif args.session is None:
            leases.ack(tx, mailer, agent, given)
        elif (session := _session(call, args)).busy_until:  # Or the turn is over already.
            turns.hold(tx, session, given, after_tool=args.moment == TOOL)
        bell, newest = doorbell.of(tx.db, agent), min(announced, signals.last_number(tx.db))
        rung = max(bell.rung, newest) if at_stop else bell.rung
        doorbell.save(tx, bell._replace(told=max(bell.told, newest), rung=rung))

    await call.run(work)
    return {}


class Rung(TypedDict):
    text: str | None


@operation("hook.wait", tool=tools.RECEIVE, local=True)
async def wait(call: Call, args: InSession, waker: Waker) -> Rung:
    """Waits for the doorbell. `text` is nil if the session has a newer waiter, has ended, or was
    started by another.
    """
    agent = _own_agent(call).address
    session = await call.run(lambda tx: turns.admit(tx, _session(call, args)))
    rang = not session.nested and await waker.wait(session)
    return {"text": doorbell.line(agent) if rang else None}


def _in_activation(call: Call, args: Hook, mailer: MailService, tx: Transaction) -> Handover:
    """The scheduler keeps its status, and starts another turn for whatever is left."""
    activation = call.activation()
    if not (activation and args.moment == TOOL and args.takes and has_boundary(tx, activation)):
        return Handover()
    call.check_tool(tools.BOUNDARY)
    agent = activation.agent
    is_urgent = doorbell.backlog(tx.db, agent, Priority.P1).size
    if not is_urgent or origin.is_nested_in_activation(call.lessee.pid):
        return Handover()
    told = max(doorbell.of(tx.db, agent).told, activation.last_signal)
    return prepare(tx, mailer, agent, call.lessee, args.room, Priority.P1, told, True, args.client)


def _attached(
    call: Call, args: Hook, mailer: MailService, found: Session, evidence: Evidence, tx: Transaction
) -> Handover:
    agent, moment = _own_agent(call).address, args.moment
    call.check_tool(tools.RECEIVE)
    session = sessions.current(tx.db, found) or found._replace(number=None)
    turns.confirm_recorded(tx, mailer, session, evidence)
    if moment == END:
        for each in sessions.of(tx.db, agent):
            if each.number == session.number or args.session is None:
                turns.close(tx, each)
        if not session.nested:
            turns.show_status(tx, agent)
        return Handover()
    session = turns.admit(tx, session)
    if session.nested:
        return Handover()
    session = _settle(tx, mailer, _described(session, args, tx.now), args, evidence)
    bell = doorbell.of(tx.db, agent)
    # A new session has been told nothing.
    doorbell.save(
        tx, doorbell.Doorbell(agent) if moment == START else bell._replace(rung_at=None, error=None)
    )
    handover = _offer(tx, call, args, mailer, session) if args.takes else Handover()
    if moment in (PROMPT, TOOL) or (moment == STOP and handover.text is not None):
        sessions.save(tx, turns.busy(session, tx.now, mailer.limits.busy))
    else:
        sessions.save(tx, turns.resting(session))
    turns.show_status(tx, agent)
    return handover


def _described(session: Session, args: Hook, now: float) -> Session:
    if args.client in DIALECTS:
        session = session._replace(client=args.client)
    if args.transcript and len(args.transcript) <= MAX_PATH:
        session = session._replace(transcript=args.transcript)
    session = session._replace(mark=name_for(session, args.mark) or session.mark)
    if args.moment == TOOL:
        return session if session.busy_until else session._replace(heard_at=now)
    env = {name: value for name, value in (args.env or {}).items() if isinstance(value, str)}
    method = wake_methods.find(args.parent, session.name, env) if args.parent else None
    return session._replace(heard_at=now, wake_method=method.dump() if method else None)


def _settle(
    tx: Transaction, mailer: MailService, session: Session, args: Hook, evidence: Evidence
) -> Session:
    """What this moment shows of the mail that the session was given before."""
    if args.moment == TOOL:
        turns.confirm_at_tool(tx, mailer, session)
        return session
    if args.moment == STOP:
        turns.confirm_at_stop(tx, mailer, session, evidence)
        return session._replace(stops=session.stops + 1 if args.again else 1, failures=0)
    return turns.cut_short(tx, session, retry=args.moment == HALT)


def _offer(
    tx: Transaction, call: Call, args: Hook, mailer: MailService, session: Session
) -> Handover:
    agent, moment, client = session.agent, args.moment, session.client
    if moment == START and (left := doorbell.backlog(tx.db, agent)).size:
        # No body: the user may leave again before the model has seen anything.
        return Handover(doorbell.line(agent, client), (), left.newest)
    offers = moment in (PROMPT, TOOL) or (moment == STOP and session.stops <= MAX_STOPS)
    if not offers or leases.why_withheld(tx.db, agent):
        return Handover()
    bell = doorbell.of(tx.db, agent)
    least_urgent = Priority.P1 if moment == TOOL else Priority.P3
    known = {PROMPT: 0, TOOL: bell.told, STOP: bell.rung}[moment]
    return prepare(tx, mailer, agent, call.lessee, args.room, least_urgent, known, client=client)


def _own_agent(call: Call) -> Agent:
    agent = agents.named(call.db, call.caller.agent)
    if agent.runner != agents.ATTACHED:
        raise Refused(f"This node runs {agent.address}, and wakes it by itself.")
    return agent


def _session(call: Call, args: InSession) -> Session:
    name = (args.session or "")[:MAX_SESSION]
    return origin.of_hook(call.db, call.caller.agent, name, call.lessee.pid)
