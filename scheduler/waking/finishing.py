"""The end of an activation or a signal: what becomes of the mail, the output and the agent."""

from collections.abc import Sequence
from functools import partial

from envelope.message import MESSAGE, Draft
from envelope.ports import Transaction
from scheduler.context import Context
from scheduler.ports import TICK, Mailer
from scheduler.runners.runner import Outcome
from scheduler.state import activations, agents, history, projects, signals
from scheduler.state.activations import CANCELLED, COMPLETED, FAILED, Activation
from scheduler.state.signals import Signal
from scheduler.waking import nudges

MAX_FAILURES = 3  # Of one signal, before it is given up.


def end(
    tx: Transaction, context: Context, activation: Activation, why: str, after: float = 0
) -> None:
    """Have its runner ended. The first reason stands; `finish` follows when the runner is gone."""
    if activation.ending is None:
        activations.set_ending(tx, activation.id, why)
    tx.after_commit(partial(context.launcher.end, activation.id, after))


def finish(tx: Transaction, context: Context, activation_id: str, outcome: Outcome | None) -> None:
    """`outcome` is None when the node ended the runner."""
    mailer, activation = context.mailer, activations.get(tx.db, activation_id)
    assert activation is not None
    had, error = signals.held_by(tx.db, activation.id), outcome and outcome.error
    if outcome is None:
        state = COMPLETED if activation.ending == activations.TURN_OVER else CANCELLED
    else:
        state = FAILED if error else COMPLETED

    useful = bool(activation.useful)
    if error:
        history.append(tx, activation.agent, activation.id, history.ERROR, error)
        _keep_for_next_time(tx, mailer, activation.agent, had, error)
    elif state == COMPLETED:
        settle(tx, mailer, had)
        deferred = list(signals.in_stage(tx.db, activation.agent, signals.DEFERRED))
        signals.move(tx, deferred, signals.PENDING)
        if outcome and outcome.stdout.strip():
            useful |= _reply(tx, mailer, activation, had, outcome.stdout)
    elif activation.ending == activations.INTERRUPTED and activation.handle is not None:
        settle(tx, mailer, had)
    elif activation.ending == activations.INTERRUPTED:
        # Its runner had yet to start, so the agent has seen none of it (G3).
        signals.move(tx, had, signals.PENDING)
        had = []
    else:
        signals.move(tx, had, signals.PENDING)
    activations.close(tx, activation, state, error, [each.number for each in had])
    tx.touch(TICK)

    agent = agents.get(tx.db, activation.agent)
    if agent is None or agent.state != agents.RUNNING or agent.runner == agents.ATTACHED:
        # It was removed, stopped or changed meanwhile.
        agents.mark_due(tx, activation.agent)
        return
    agent = agents.move(tx, agent, agents.FAILED if error else agents.QUIET, error)
    plan = context.plans.of(tx.db, projects.named(tx.db, agent.project))
    if nudges.can_be_nudged(plan.roster.get(agent.name)):
        agents.remember(tx, nudges.after(plan.spec.scheduler, agent, state, useful, tx.now))


def _keep_for_next_time(
    tx: Transaction, mailer: Mailer, agent: str, had: Sequence[Signal], error: str
) -> None:
    signals.move(tx, [each for each in had if each.kind in nudges.KINDS], signals.CLOSED)
    for failures in range(1, MAX_FAILURES + 1):
        some = [e for e in had if e.failures + 1 == failures and e.kind not in nudges.KINDS]
        if failures == MAX_FAILURES:
            give_up(tx, mailer, some, f"{agent} failed on it {failures} times. {error}")
        else:
            signals.move(tx, some, signals.DEFERRED, failed=True)
            reason = f"{agent} failed on it (attempt {failures} of {MAX_FAILURES}). {error}"
            mailer.tell_of_attempt(tx, signals.messages_of(some), reason)


def _reply(
    tx: Transaction, mailer: Mailer, activation: Activation, had: Sequence[Signal], stdout: str
) -> bool:
    history.append(tx, activation.agent, activation.id, history.REPLY, stdout)
    messages = mailer.load(tx.db, signals.messages_of(had)).values()
    asked = [each for each in messages if each.kind == MESSAGE and not each.automatic]
    for message in asked:
        draft = Draft(activation.agent, None, stdout, answers=message, automatic=True)
        mailer.notify(tx, draft._replace(chain=activation.chain, activation=activation.id))
    return bool(asked)


def settle(
    tx: Transaction, mailer: Mailer, had: Sequence[Signal], stage: str = signals.DONE
) -> None:
    """A post to a channel is read once no member is still to have it."""
    signals.move(tx, had, stage)
    posts = [each.message for each in had if each.message and each.channel]
    open_posts = {each.message for each in signals.unfinished(tx.db, posts)} if posts else set()
    mailer.mark_read(
        tx, [number for number in signals.messages_of(had) if number not in open_posts]
    )
    tx.touch(TICK)


def give_up(tx: Transaction, mailer: Mailer, lost: Sequence[Signal], reason: str) -> None:
    signals.move(tx, lost, signals.CLOSED)
    mailer.mark_failed(tx, signals.messages_of(lost), reason)
