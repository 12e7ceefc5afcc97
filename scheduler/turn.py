"""What an agent does to the scheduler during its turn: boundary, wait, submit, custom signals."""

import re
from typing import Any

from envelope.address import USER, split_local_part
from envelope.message import Chain
from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.errors import BadInput, Refused
from meshpost.protocol.ids import new_id
from meshpost.text import quoted
from scheduler import effects, records
from scheduler.attached import leases
from scheduler.config import tools
from scheduler.context import Context
from scheduler.effects import Actor
from scheduler.state import activations, agents, projects, signals
from scheduler.state.activations import Activation
from scheduler.state.projects import Project
from scheduler.state.signals import NewSignal, Signal
from scheduler.waking import finishing, nudges

SUBMITTED = "completion.submitted"
MAX_AT_BOUNDARY = 100
REPORT_IN_SIGNAL = 10_000  # Characters. The project keeps the whole report.

_KIND = re.compile(r"[a-z][a-z0-9._-]{0,63}")
_OWN_KINDS = ("message.", "scheduler.", "sentinel.", "completion.", "coordination.")


def has_boundary(tx: Transaction, activation: Activation) -> bool:
    """An activation that is being ended, or is about to be, takes nothing: its successor will."""
    ending = activation.ending or signals.has_p0_after(
        tx.db, activation.agent, activation.last_signal
    )
    return not ending and not leases.why_withheld(tx.db, activation.agent)


def boundary(tx: Transaction, activation: Activation) -> list[Signal]:
    if not has_boundary(tx, activation):
        return []
    waiting = signals.in_stage(tx.db, activation.agent, signals.PENDING)
    waiting = (each for each in waiting if not each.alone)
    urgent = records.batch(waiting, MAX_AT_BOUNDARY, least_urgent=Priority.P1)
    return signals.hand_out(tx, urgent, activation.id)


def undo_boundary(tx: Transaction, activation: Activation) -> None:
    """What it was last handed, unless that was its prompt."""
    later = signals.held_last(tx.db, activation.id, after=activation.started_at)
    signals.move(tx, later, signals.PENDING)


def wait(tx: Transaction, context: Context, actor: Actor) -> None:
    effects.record(tx, actor, NewSignal(tools.WAIT, None, Priority.P3, useful=True), {})
    _end_turn(tx, context, actor)


def submit(tx: Transaction, context: Context, actor: Actor, report: str) -> Project:
    # A submitted project is not scheduled, so this would keep a P0 from its agent.
    if actor.activation and actor.activation.ending not in (None, activations.TURN_OVER):
        raise Refused(f"A cancelled turn cannot submit. {actor.activation.ending}")
    project = projects.named(tx.db, split_local_part(actor.agent)[0])
    project = projects.move(tx, project, projects.SUBMITTED, report)
    payload = {"report": report[:REPORT_IN_SIGNAL]}
    effects.record(tx, actor, NewSignal(SUBMITTED, None, Priority.P3, useful=True), payload)
    _end_turn(tx, context, actor)
    return project


def signal(
    tx: Transaction,
    context: Context,
    actor: Actor,
    typed_kind: str,
    target: str | None,
    priority: int,
    useful: bool,
    data: Any,
) -> Signal:
    """Record a custom signal. One for another agent is always useful."""
    kind, limits = typed_kind.strip().lower(), context.mailer.limits
    if not _KIND.fullmatch(kind) or kind.startswith(_OWN_KINDS):
        raise BadInput(
            f"{quoted(typed_kind)} cannot be a signal's kind. Use up to 64 characters of a-z 0-9 "
            f". _ -, such as build.finished, and none of the node's own: {' '.join(_OWN_KINDS)}"
        )
    chain = (actor.activation and actor.activation.chain) or Chain(new_id(), 0)
    if target and target != USER:
        agents.named(tx.db, target)
        if not nudges.can_be_nudged(context.plans.agent(tx.db, target)):
            raise Refused(f"{target} takes only message bodies. Use `meshpost send`.")
    if target and signals.count_waiting(tx.db, target) >= limits.unread_per_agent:
        raise Refused(f"{target} has {limits.unread_per_agent:,} signals waiting. Try later.")
    if target and chain.depth >= limits.chain:
        raise Refused(
            f"Agents have woken each other {chain.depth} times in a row with no person behind it. "
            "Send a message instead, which the operator can approve."
        )
    useful |= target not in (None, actor.agent)
    new = NewSignal(kind, target, priority, useful=useful)
    effects.record(
        tx, actor, new._replace(chain_root=chain.root, chain_depth=chain.depth + 1), data
    )
    return signals.by_numbers(tx.db, [signals.last_number(tx.db)])[0]


def _end_turn(tx: Transaction, context: Context, actor: Actor) -> None:
    """The runner has its grace time to leave by itself."""
    if actor.activation:
        spec = context.plans.agent(tx.db, actor.agent)
        grace = spec.grace_ms / 1000 if spec else 0
        finishing.end(tx, context, actor.activation, activations.TURN_OVER, grace)
