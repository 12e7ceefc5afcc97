"""Noticing what no hook reports: a client that died, and a turn that failed or was interrupted."""

import logging
from functools import partial
from sqlite3 import Connection

import trio

from envelope.ports import NEVER, Clock, Store, Transaction
from scheduler.attached import doorbell, sessions, transcripts, turns
from scheduler.attached.processes import CODEX
from scheduler.attached.sessions import Session
from scheduler.attached.transcripts import INTERRUPTED, Evidence
from scheduler.ports import Mailer

LOOK_EVERY = 1  # Seconds, while some session is in a turn.

log = logging.getLogger(__name__)


async def run(store: Store, clock: Clock, mailer: Mailer) -> None:
    while True:
        known = sessions.unsettled(store.db)
        if any(each.busy_until and (each.pid or each.transcript) for each in known):
            await trio.sleep(LOOK_EVERY)
        else:
            due = min(map(_deadline, known), default=NEVER)
            with clock.timeout_at(max(due, clock.now() + LOOK_EVERY)):
                await store.until([sessions.CHANGED], partial(_differs, known))
        for session in sessions.unsettled(store.db):
            try:
                await _look(store, clock, mailer, session)
            except Exception:
                log.exception("cannot follow a session of %s", session.agent)


async def evidence_for_mail(db: Connection, session: Session) -> Evidence:
    """Nothing is read unless mail depends on it."""
    if session.transcript and turns.shown(db, session):
        return await trio.to_thread.run_sync(transcripts.read, session.transcript)
    return Evidence()


async def close(store: Store, mailer: Mailer, session: Session) -> None:
    """For one that has gone with no hook to say so."""
    evidence = await evidence_for_mail(store.db, session)
    await store.insist(partial(_settle, mailer, session, evidence, None, True))


def _differs(known: list[Session], tx: Transaction) -> bool | None:
    return sessions.unsettled(tx.db) != known or None


def _deadline(session: Session) -> float:
    return session.busy_until or session.retry_at or NEVER


async def _look(store: Store, clock: Clock, mailer: Mailer, session: Session) -> None:
    ending = None
    if session.transcript and session.busy_until:
        ending = await trio.to_thread.run_sync(
            transcripts.ending_since, session.heard_at, session.transcript, session.pid
        )
    has_died = session.has_died
    if ending or has_died or _deadline(session) <= clock.now():
        evidence = await evidence_for_mail(store.db, session)
        await store.insist(partial(_settle, mailer, session, evidence, ending, has_died))


def _settle(
    mailer: Mailer,
    session: Session,
    evidence: Evidence,
    ending: str | None,
    has_died: bool,
    tx: Transaction,
) -> None:
    if sessions.current(tx.db, session) != session:  # A hook came meanwhile, and knows better.
        return
    turns.confirm_recorded(tx, mailer, session, evidence)
    if has_died:
        turns.close(tx, session)
    elif session.busy_until is None:
        sessions.save(tx, session._replace(retry_at=None))
        doorbell.forget_ring(tx, session.agent)
    else:
        session = turns.cut_short(tx, session, retry=ending != INTERRUPTED)
        if ending == INTERRUPTED and session.client == CODEX:
            session = _paused(tx, session)
        sessions.save(tx, turns.resting(session) if ending else session)
        if ending:  # A lapse is the tick's to show.
            turns.show_status(tx, session.agent)


def _paused(tx: Transaction, session: Session) -> Session:
    """Its next hook brings its wake method back."""
    if not any(e.wake_method for e in sessions.of(tx.db, session.agent) if e.key != session.key):
        error = "after Esc, Codex starts no turn until you type a prompt"
        doorbell.save(tx, doorbell.of(tx.db, session.agent)._replace(error=error))
    return session._replace(wake_method=None)
