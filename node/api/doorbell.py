"""Operations for the hooks of a coding agent's client."""

from collections.abc import Sequence
from typing import TypedDict

from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.errors import BadInput, Refused
from meshpost.text import quoted
from meshpost.units import MIB
from node.agents.hooks.dialects import END, HALT, PROMPT, START, STOP, TOOL
from node.api.arguments import Arguments, Json
from node.api.call import Call, operation
from node.api.records import Empty
from node.mail.service import MailService
from scheduler import control
from scheduler.attached import doorbell, leases, wake_methods
from scheduler.attached.doorbell import Doorbell
from scheduler.attached.handover import Handover, prepare
from scheduler.attached.waker import Waker
from scheduler.config import tools
from scheduler.state import agents, signals
from scheduler.state.activations import Activation
from scheduler.state.agents import Agent
from scheduler.turn import has_boundary

MOMENTS = (START, PROMPT, TOOL, STOP, HALT, END)
# Claude Code disregards a ninth refusal to stop, and with it any mail that it carried.
MAX_STOPS = 5
MAX_ROOM = MIB
MAX_SESSION = 200  # Characters.
RENEW_AFTER = 0.1  # Of `limits.busy`. Until then a tool call costs no write.


class InSession(Arguments):
    session: str | None = None


class Hook(InSession):
    moment: str
    room: int = 0
    again: bool = False
    parent: int | None = None
    env: Json | None = None


class Handed(TypedDict):
    text: str | None
    numbers: list[int]
    announced: int


@operation("hook")
async def hook(call: Call, args: Hook, mailer: MailService, waker: Waker) -> Handed:
    """Tells the node of a moment in a client's turn. `text` is for the agent, and the mail in it
    is leased.
    """
    moment, room = args.moment, args.room
    if moment not in MOMENTS or not 0 <= room <= MAX_ROOM:
        raise BadInput(
            f"Give a moment of {', '.join(MOMENTS)}, not {quoted(moment)}, "
            f"and a room from 0 up to {MAX_ROOM:,}."
        )

    def work(tx: Transaction) -> Handover:
        if activation := call.activation():
            return _in_activation(tx, call, mailer, activation, moment, room)
        return _attached(tx, call, args, mailer, waker)

    text, numbers, announced = await call.run(work)
    return {"text": text, "numbers": list(numbers), "announced": announced}


class Written(Arguments):
    moment: str | None = None
    numbers: Sequence[int] = ()
    announced: int = 0


@operation("hook.written")
async def written(call: Call, args: Written, mailer: MailService) -> Empty:
    """Says that the client has the text of a `hook` call on this connection. Until then none of
    its mail counts as read or announced.
    """
    agent, announced, numbers = call.caller.agent, args.announced, set(args.numbers)
    at_stop = args.moment == STOP

    def work(tx: Transaction) -> None:
        held = signals.held_by(tx.db, call.lessee.connection)
        given = [each for each in held if each.number in numbers]
        if activation := call.activation():
            leases.pass_on(tx, given, activation.id)
        else:
            leases.ack(tx, mailer, agent, given)
        bell, newest = doorbell.of(tx.db, agent), min(announced, signals.last_number(tx.db))
        rung = max(bell.rung, newest) if at_stop else bell.rung
        doorbell.save(tx, bell._replace(told=max(bell.told, newest), rung=rung))

    await call.run(work)
    return {}


class Rung(TypedDict):
    text: str | None


@operation("hook.wait", tool=tools.RECEIVE)
async def wait(call: Call, args: InSession, waker: Waker) -> Rung:
    """Waits for the doorbell. `text` is nil if a newer waiter came, or the session ended."""
    agent = _own_agent(call).address
    rang = await waker.wait(agent, _session(args))
    return {"text": doorbell.line(agent) if rang else None}


def _in_activation(
    tx: Transaction, call: Call, mailer: MailService, activation: Activation, moment: str, room: int
) -> Handover:
    """The scheduler keeps its status, and starts another turn for whatever is left."""
    if moment != TOOL or not has_boundary(tx, activation):
        return Handover()
    call.check_tool(tools.BOUNDARY)
    agent = activation.agent
    told = max(doorbell.of(tx.db, agent).told, activation.last_signal)
    return prepare(tx, mailer, agent, call.lessee, room, Priority.P1, told, in_activation=True)


def _attached(
    tx: Transaction, call: Call, args: Hook, mailer: MailService, waker: Waker
) -> Handover:
    agent, moment, room = _own_agent(call), args.moment, args.room
    call.check_tool(tools.RECEIVE)
    before, session = doorbell.of(tx.db, agent.address), _session(args)
    if moment == END:
        waker.dismiss(agent.address, session)
        if session not in (None, before.session) and before.session is not None:
            return Handover()  # Another session has taken over.
    bell = _after_moment(before, args, session)
    handover = Handover()
    offers = moment in (PROMPT, TOOL) or (moment == STOP and bell.stops <= MAX_STOPS)
    if offers and not leases.why_withheld(tx.db, agent.address):
        least_urgent = Priority.P1 if moment == TOOL else Priority.P3
        known = {PROMPT: 0, TOOL: bell.told, STOP: bell.rung}[moment]
        handover = prepare(tx, mailer, agent.address, call.lessee, room, least_urgent, known)
    elif moment == START and (left := doorbell.backlog(tx.db, agent.address)).size:
        # No body: the user may leave again before the model has seen anything.
        handover = Handover(doorbell.line(agent.address), (), left.newest)
    busy = moment in (PROMPT, TOOL) or (moment == STOP and handover.text is not None)
    doorbell.save(tx, bell._replace(at_rest=not busy))
    if bell.wake_method != before.wake_method:
        tx.touch(doorbell.WAKE_METHODS)
    _set_status(tx, agent, busy, mailer.limits.busy)
    return handover


def _after_moment(bell: Doorbell, args: Hook, session: str | None) -> Doorbell:
    moment = args.moment
    if moment in (START, END):
        bell = Doorbell(bell.agent)  # A new session has been told nothing.
    elif moment == STOP:
        bell = bell._replace(stops=bell.stops + 1 if args.again else 1)
    if moment == END:
        return bell
    if moment != TOOL:
        parent, given = args.parent, args.env or {}
        env = {name: value for name, value in given.items() if isinstance(value, str)}
        wake_method = wake_methods.find(parent, session, env) if parent else None
        bell = bell._replace(
            session=session, wake_method=wake_method.dump() if wake_method else None, error=None
        )
    return bell._replace(rung_at=None)


def _set_status(tx: Transaction, agent: Agent, busy: bool, length: float) -> None:
    lasts = (agent.alarm_at or 0) - tx.now if agent.state == agents.RUNNING else 0
    if agent.state != agents.STOPPED and not (busy and lasts > (1 - RENEW_AFTER) * length):
        control.set_busy(tx, agent, length if busy else None)


def _own_agent(call: Call) -> Agent:
    agent = agents.named(call.db, call.caller.agent)
    if agent.runner != agents.ATTACHED:
        raise Refused(f"This node runs {agent.address}, and wakes it by itself.")
    return agent


def _session(args: InSession) -> str | None:
    return (args.session or "")[:MAX_SESSION] or None
