"""A session's turns: its status, and the mail that it was shown.

Shown mail stays with its session until the model has answered a request that held it. Then it is
read. If the turn ends first, it waits again.
"""

from collections.abc import Sequence
from sqlite3 import Connection

from envelope.ports import Transaction
from scheduler import records
from scheduler.attached import doorbell, leases, sessions
from scheduler.attached.processes import GEMINI
from scheduler.attached.sessions import Session
from scheduler.attached.transcripts import Evidence
from scheduler.ports import Mailer
from scheduler.state import agents, signals
from scheduler.state.signals import Signal
from scheduler.waking.finishing import FETCHED_BY

MAX_SESSIONS = 32  # Of one agent. The one least recently heard from gives way.
RENEW_AFTER = 0.1  # Of `limits.busy`. Until then a tool call costs no write.
RETRY_PAUSES = (5, 20, 60, 300, 900, 3600)  # Seconds after each failed turn in a row.
_HOLDER = "session "


def admit(tx: Transaction, session: Session) -> Session:
    """Store a new one, and forget those that have died."""
    if sessions.current(tx.db, session) == session:
        return session
    for place, other in enumerate(sessions.of(tx.db, session.agent), 1):
        # A row with no process was stored by a release that knew none.
        is_replaced = other.name == session.name and not other.pid and not session.nested
        if other.has_died or is_replaced or place >= MAX_SESSIONS:
            close(tx, other)
    return sessions.save(tx, session._replace(heard_at=tx.now))


def close(tx: Transaction, session: Session) -> None:
    """What it was told or shown is for the agent's other sessions."""
    signals.move(tx, shown(tx.db, session), signals.PENDING)
    sessions.delete(tx, session)
    if not session.nested:
        doorbell.save(tx, doorbell.Doorbell(session.agent))
    if session.busy_until is not None:
        show_status(tx, session.agent)


def busy(session: Session, now: float, length: float) -> Session:
    lasts = (session.busy_until or now) - now
    until = session.busy_until if (1 - RENEW_AFTER) * length < lasts <= length else now + length
    return session._replace(at_rest=False, busy_until=until, retry_at=None)


def renewal_at(session: Session, length: float) -> float:
    """From then on a tool call prolongs its status."""
    return (session.busy_until or 0) - (1 - RENEW_AFTER) * length


def resting(session: Session) -> Session:
    return session._replace(at_rest=True, busy_until=None)


def cut_short(tx: Transaction, session: Session, retry: bool) -> Session:
    """Its mail does not ring again at once, since the next turn would most likely end alike."""
    if returned := shown(tx.db, session):
        signals.move(tx, returned, signals.PENDING)
        bell = doorbell.of(tx.db, session.agent)
        doorbell.save(tx, bell._replace(rung=max(bell.rung, *(each.number for each in returned))))
    session = session._replace(busy_until=None, retry_at=None)
    if retry and session.failures < len(RETRY_PAUSES):
        retry_at = tx.now + RETRY_PAUSES[session.failures]
        return session._replace(failures=session.failures + 1, retry_at=retry_at)
    return session


def show_status(tx: Transaction, address: str) -> None:
    """An agent is busy while any of its sessions is."""
    agent = agents.get(tx.db, address)
    if agent is None or agent.runner != agents.ATTACHED or agent.state == agents.STOPPED:
        return
    until = max((each.busy_until or 0 for each in sessions.of(tx.db, address)), default=0)
    state = agents.RUNNING if until > tx.now else agents.QUIET
    if state != agent.state:
        agent = agents.move(tx, agent, state)
    if state == agents.RUNNING and agent.alarm_at != until:
        agents.remember(tx, agent._replace(alarm_at=until))


def hold(tx: Transaction, session: Session, some: Sequence[Signal], after_tool: bool) -> None:
    leases.pass_on(tx, some, _holder(session, after_tool))
    if some:
        tx.touch(signals.topic(session.agent))


def is_held(signal: Signal) -> bool:
    """Whether a model has been shown it, and has yet to answer."""
    return signal.stage == signals.OUT and (signal.holder or "").startswith((_HOLDER, FETCHED_BY))


def shown(db: Connection, session: Session) -> list[Signal]:
    return _shown(db, session, after_tool=False) + _shown(db, session, after_tool=True)


def confirm_recorded(tx: Transaction, mailer: Mailer, session: Session, evidence: Evidence) -> None:
    if evidence.answered:
        proven = _among(tx.db, mailer, shown(tx.db, session), evidence.answered)
        leases.ack(tx, mailer, session.agent, proven)


def confirm_at_tool(tx: Transaction, mailer: Mailer, session: Session) -> None:
    """It proves nothing of mail that followed another tool, which the same response may call."""
    if some := _shown(tx.db, session, after_tool=False):
        leases.ack(tx, mailer, session.agent, some)


def confirm_at_stop(tx: Transaction, mailer: Mailer, session: Session, evidence: Evidence) -> None:
    some, missed = shown(tx.db, session), list[Signal]()
    if session.client == GEMINI and evidence.present is not None:
        # Its hooks cannot tell a subagent's tool from the agent's own, whose record this is.
        # Once only, or a record of another shape would make the mail come for ever.
        first = [each for each in _shown(tx.db, session, after_tool=True) if each.handouts == 1]
        recorded = _among(tx.db, mailer, first, evidence.present)
        missed = [each for each in first if each not in recorded]
    if missed:
        signals.move(tx, missed, signals.PENDING)
        doorbell.forget_ring(tx, session.agent)
    if seen := [each for each in some if each not in missed]:
        leases.ack(tx, mailer, session.agent, seen)


def _among(
    db: Connection, mailer: Mailer, some: Sequence[Signal], ids: frozenset[str]
) -> list[Signal]:
    pairs = zip(some, records.as_records(db, mailer, some), strict=True)
    return [each for each, record in pairs if each.message and record["payload"]["id"] in ids]


def _shown(db: Connection, session: Session, after_tool: bool) -> list[Signal]:
    return signals.held_by(db, _holder(session, after_tool))


def _holder(session: Session, after_tool: bool) -> str:
    return f"{_HOLDER}{session.number} {'tool' if after_tool else 'turn'}"
