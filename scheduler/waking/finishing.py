"""The end of an activation or a signal: what becomes of the mail, the output and the agent."""

from collections.abc import Sequence
from functools import partial

from envelope.address import split_local_part
from envelope.ports import Transaction
from scheduler.config.stored import Plan
from scheduler.context import Context
from scheduler.ports import TICK, Mailer
from scheduler.runners.runner import Outcome
from scheduler.state import activations, agents, history, projects, signals
from scheduler.state.activations import CANCELLED, COMPLETED, FAILED, Activation
from scheduler.state.signals import Signal
from scheduler.waking import budget, failures, nudges, questions
from scheduler.waking.starting import size_in_prompt

FETCHED_BY = "fetched by "  # Before an activation's id, as the holder of a signal.
_UNREAD = (
    "It ended its turn without calling `receive` for a text that is too long for its prompt. "
    "Send less, or use a model with more contextTokens."
)


def end(
    tx: Transaction, context: Context, activation: Activation, why: str, after: float = 0
) -> None:
    """Have its runner ended. The first reason stands; `finish` follows when the runner is gone."""
    activations.set_ending(tx, activation.id, why)
    tx.after_commit(partial(context.launcher.end, activation.id, after))


def finish(tx: Transaction, context: Context, activation_id: str, outcome: Outcome | None) -> None:
    """`outcome` is None when the node ended the runner, or its machine did."""
    mailer, activation = context.mailer, activations.get(tx.db, activation_id)
    assert activation is not None
    agent = agents.get(tx.db, activation.agent)
    plan = context.plans.of(tx.db, projects.named(tx.db, agent.project)) if agent else None
    spec = plan.roster.get(agent.name) if agent and plan else None
    error, unread = outcome and outcome.error, _take_back_announced(tx, activation)
    had = signals.held_by(tx.db, activation.id)
    if outcome is None:
        state = COMPLETED if activation.ending == activations.TURN_OVER else CANCELLED
    else:
        state = FAILED if error else COMPLETED
    if state == COMPLETED and unread and spec and not budget.reads_files(spec):
        state, error = FAILED, _UNREAD

    if state == COMPLETED:
        _settle(tx, mailer, _fetched(tx, activation))
    else:
        signals.move(tx, _fetched(tx, activation), signals.PENDING)

    useful = bool(activation.useful)
    if error:
        history.append(tx, activation.agent, activation.id, history.ERROR, error)
        failures.keep_for_next_time(tx, mailer, activation.agent, had, error)
    elif outcome:
        _settle(tx, mailer, had)
        useful |= questions.answer(tx, mailer, activation, had, outcome.stdout)
    elif state == COMPLETED:
        _end_without_output(tx, mailer, activation, had)
    elif activation.ending == activations.INTERRUPTED and activation.handle is not None:
        _set_aside(tx, mailer, plan, activation, had)
    elif activation.ending == activations.INTERRUPTED:
        # Its runner had yet to start, so the agent has seen none of it (G3).
        signals.move(tx, had, signals.PENDING)
        had = []
    else:
        signals.move(tx, had, signals.PENDING)
    activations.close(tx, activation, state, error, [each.number for each in had])
    tx.touch(TICK)

    if not (agent and plan) or agent.state != agents.RUNNING or agent.runner == agents.ATTACHED:
        # It was removed, stopped or changed meanwhile.
        signals.offer_again(tx, activation.agent)
        agents.mark_due(tx, activation.agent)
        agents.announce(tx, [activation.agent])  # Its project's hooks are shown that it has ended.
        return
    if not error:  # Only an agent that shows as failed may have mail that starts nothing.
        signals.offer_again(tx, agent.address)
    agent = agents.move(tx, agent, agents.FAILED if error else agents.QUIET, error)
    if nudges.can_be_nudged(spec):
        agents.remember(tx, nudges.after(plan.spec.scheduler, agent, state, useful, tx.now))


def settle(
    tx: Transaction, mailer: Mailer, had: Sequence[Signal], stage: str = signals.DONE
) -> None:
    """For one agent's signals. One that an activation was told to fetch ends as that does."""
    activation = activations.running_for(tx.db, had[0].target or "") if had else None
    if activation and stage == signals.DONE:
        signals.hold(tx, [s for s in had if s.number == activation.announced], activation.id)
        had = [each for each in had if each.number != activation.announced]
    _settle(tx, mailer, had, stage)


def hold_fetched(
    tx: Transaction, mailer: Mailer, activation: Activation, some: Sequence[Signal]
) -> None:
    """A tool's result has these. They are read once its model fetches more, or ends well."""
    _settle(tx, mailer, [each for each in _fetched(tx, activation) if each not in some])
    asked = questions.new_among(tx.db, mailer, some) if activation.replies else []
    signals.hold(tx, asked, activation.id)  # Its output answers them, as it does its prompt's.
    signals.hold(tx, [each for each in some if each not in asked], FETCHED_BY + activation.id)


def _fetched(tx: Transaction, activation: Activation) -> list[Signal]:
    return signals.held_by(tx.db, FETCHED_BY + activation.id)


def _settle(
    tx: Transaction, mailer: Mailer, had: Sequence[Signal], stage: str = signals.DONE
) -> None:
    """A post to a channel is read once no member is still to have it."""
    signals.move(tx, had, stage)
    posts = [each.message for each in had if each.message and each.channel]
    open_posts = {number for number in posts if signals.any_unfinished(tx.db, number)}
    mailer.mark_read(
        tx, [number for number in signals.messages_of(had) if number not in open_posts]
    )
    tx.touch(TICK)


def _take_back_announced(tx: Transaction, activation: Activation) -> bool:
    """It is the activation's, however much of it was fetched. True if none of it was."""
    if activation.announced is None:
        return False
    found = signals.by_numbers(tx.db, [activation.announced])
    signals.hold(tx, [each for each in found if not each.is_over], activation.id)
    return any(each.stage == signals.DEFERRED for each in found)


def _end_without_output(
    tx: Transaction, mailer: Mailer, activation: Activation, had: Sequence[Signal]
) -> None:
    """Its work is done, and is not repeated. What it had printed may be only half an answer."""
    lost = questions.owed(tx.db, mailer, activation, had)
    reason = (
        f"{activation.agent} read it and ended its turn, but was stopped before it had printed "
        "its answer and exited. If that happens again, raise its graceMs."
    )
    failures.give_up(tx, mailer, lost, reason)
    _settle(tx, mailer, [each for each in had if each not in lost])


def _set_aside(
    tx: Transaction,
    mailer: Mailer,
    plan: Plan | None,
    activation: Activation,
    had: Sequence[Signal],
) -> None:
    """After a P0, mail comes again if it is owed an answer, or the next prompt cannot show it."""
    spec, shown = plan and plan.roster.get(split_local_part(activation.agent)[1]), []
    if plan and spec and spec.input != "body":
        room, size_of = budget.of(spec, plan.spec.task), partial(size_in_prompt, tx.db, mailer)
        shown = budget.to_show(sorted(had, key=signals.urgency), room, size_of)
    unseen = [each for each in had if each not in shown and each.kind not in nudges.KINDS]
    again = {each for each in unseen if not each.message}
    again.update(questions.unanswered(tx.db, mailer, activation, unseen))
    again.update(questions.owed(tx.db, mailer, activation, shown))
    signals.move(tx, list(again), signals.PENDING)
    _settle(tx, mailer, [each for each in had if each not in again])
