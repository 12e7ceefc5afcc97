"""The end of an activation or a signal: what becomes of the mail, the output and the agent."""

from collections.abc import Sequence
from functools import partial

from envelope.ports import Transaction
from scheduler.context import Context
from scheduler.ports import TICK, Mailer
from scheduler.runners.runner import Outcome
from scheduler.state import activations, agents, history, projects, signals
from scheduler.state.activations import CANCELLED, COMPLETED, FAILED, Activation
from scheduler.state.signals import Signal
from scheduler.waking import nudges, questions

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
    elif outcome:
        settle(tx, mailer, had)
        useful |= questions.answer(tx, mailer, activation, had, outcome.stdout)
    elif state == COMPLETED:
        _end_without_output(tx, mailer, activation, had)
    elif activation.ending == activations.INTERRUPTED and activation.handle is not None:
        _set_aside(tx, context, activation, had)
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
        signals.offer_again(tx, activation.agent)
        agents.mark_due(tx, activation.agent)
        return
    if not error:  # Only an agent that shows as failed may have mail that starts nothing.
        signals.offer_again(tx, agent.address)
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


def _end_without_output(
    tx: Transaction, mailer: Mailer, activation: Activation, had: Sequence[Signal]
) -> None:
    """Its work is done, and is not repeated. What it had printed may be only half an answer."""
    lost = questions.owed(tx.db, mailer, activation, had)
    reason = (
        f"{activation.agent} read it and ended its turn, but was stopped before it had printed "
        "its answer and exited. If that happens again, raise its graceMs."
    )
    give_up(tx, mailer, lost, reason)
    settle(tx, mailer, [each for each in had if each not in lost])


def _set_aside(
    tx: Transaction, context: Context, activation: Activation, had: Sequence[Signal]
) -> None:
    """After a P0, mail comes again if it is owed an answer, or no prompt will show it."""
    spec = context.plans.agent(tx.db, activation.agent)
    if spec and spec.input == "body":
        again = questions.unanswered(tx.db, context.mailer, activation, had)
    else:
        again = questions.owed(tx.db, context.mailer, activation, had)
    signals.move(tx, again, signals.PENDING)
    settle(tx, context.mailer, [each for each in had if each not in again])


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
