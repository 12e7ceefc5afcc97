"""The tick. It runs after each commit that concerns it, and at the time that it returns."""

from collections.abc import Mapping
from sqlite3 import Connection

from envelope.address import local_part
from envelope.ports import NEVER, Transaction
from envelope.priority import Priority
from meshpost.units import KIB, MIB
from scheduler.config import template
from scheduler.config.stored import Plan
from scheduler.context import Context
from scheduler.state import activations, agents, budgets, projects, signals
from scheduler.state.agents import Agent
from scheduler.state.projects import Project
from scheduler.waking import finishing, monitors, nudges, slots, spending, starting

STEP_BYTES = 2 * MIB  # Of inputs in one commit, since they are in memory until it is over.
SMALL_INPUT = 256 * KIB  # It is written however low the disk is.
DISK_PAUSE = 5  # Seconds between looks at a disk that an agent waits for.


def tick(context: Context, tx: Transaction) -> float:
    mailer = context.mailer
    running = [each for each in projects.everyone(tx.db) if each.state == projects.RUNNING]
    plans = {project.name: context.plans.of(tx.db, project) for project in running}
    again = spending.check_due(tx, context)
    again = min(again, _wake_agents(tx, context, plans))
    for project in running:
        for hook in context.hooks:
            hook(tx, project, plans[project.name])
    for agent in agents.alarmed(tx.db, tx.now):
        _sound_alarm(tx, agent, plans.get(agent.project))
    deadline = min(again, agents.next_alarm(tx.db, tx.now))
    for project in running:
        plan = plans[project.name]
        settings = plan.spec.scheduler
        deadline = min(
            deadline,
            monitors.run(tx, mailer, project.name, settings.failed_agent_monitor, monitors.FAILED),
            monitors.run(tx, mailer, project.name, settings.quiet_agent_monitor, monitors.QUIET),
            _nudge_if_all_quiet(tx, project, plan),
        )
    return deadline


def _wake_agents(tx: Transaction, context: Context, plans: Mapping[str, Plan]) -> float:
    """Returns when to look again, if nothing else happens."""
    if not (due := {agent.address: agent for agent in agents.due(tx.db)}):
        return NEVER
    active = {activation.agent: activation for activation in activations.running(tx.db)}
    free = 0 if context.launcher.closings else context.mailer.limits.activations - len(active)
    spent = {(each.scope, each.name) for each in budgets.spent(tx.db)}
    claims = []
    for agent in due.values():
        runs = agent.runner != agents.ATTACHED and agent.state != agents.STOPPED
        if runs and agent.project in plans:
            if activation := active.get(agent.address):
                # A P0 that was left over when the activation began waits its turn.
                if signals.has_p0_after(tx.db, agent.address, activation.last_signal):
                    finishing.end(tx, context, activation, activations.INTERRUPTED)
            elif why := plans[agent.project].unusable.get(agent.name):
                if _claim(tx.db, agent):
                    if agent.error != why:
                        agents.move(tx, agent, agents.FAILED, why)
                    continue  # It stays due, so it starts as soon as its settings can be used.
            elif spent & {("agent", agent.address), ("project", agent.project)}:
                pass  # It is made due again when there is room.
            elif free <= 0:
                continue
            else:
                if plans[agent.project].roster[agent.name].input == "body":
                    starting.close_bodiless(tx, agent)
                if claim := _claim(tx.db, agent):
                    claims.append(claim)
                    continue
        agents.clear_due(tx, agent.address)
    queue = [due[claim.agent] for claim in slots.in_order(claims)]
    return _fill_slots(tx, context, plans, queue, len(active))


def _fill_slots(
    tx: Transaction, context: Context, plans: Mapping[str, Plan], queue: list[Agent], running: int
) -> float:
    again, unwritten = NEVER, 0
    for agent in queue:
        if running >= context.mailer.limits.activations:
            break
        if unwritten >= STEP_BYTES:
            return tx.now
        batch = starting.choose(tx.db, context.mailer, plans[agent.project], agent)
        size, is_urgent = batch.size_on_disk, batch.signals[0].priority == Priority.P0
        # With nothing running it goes all the same: mail that is never read is never pruned.
        may_wait = running and size > SMALL_INPUT and not is_urgent
        if may_wait and unwritten + size > context.spare_disk():
            agents.wait_for_disk(tx, agent, size)
            again = tx.now + DISK_PAUSE
        else:
            starting.start(tx, context, plans[agent.project], agent, batch)
            running, unwritten = running + 1, unwritten + size
    return again


def _claim(db: Connection, agent: Agent) -> slots.Claim | None:
    first = next(signals.in_stage(db, agent.address, signals.PENDING), None)
    if first is None:
        return None
    urgent = first.priority == Priority.P0
    interrupted = urgent and starting.interrupted_signals(db, agent) is not None
    return slots.Claim(agent.address, first.priority, agent.due, first.number, interrupted)


def _sound_alarm(tx: Transaction, agent: Agent, plan: Plan | None) -> None:
    if agent.state == agents.RUNNING:  # An attached agent that said `busy`, and no more.
        agents.move(tx, agent, agents.QUIET)
    elif plan and next(signals.in_stage(tx.db, agent.address, signals.PENDING), None):
        agents.remember(tx, agent._replace(alarm_at=None))  # It only waits for a slot.
    elif plan:
        agent, nudge = nudges.on_alarm(plan.spec.scheduler, agent, tx.now)
        agents.remember(tx, agent)
        if nudge:
            signals.add(tx, [nudge])
            tx.log(nudge.kind, subject=agent.address)


def _nudge_if_all_quiet(tx: Transaction, project: Project, plan: Plan) -> float:
    nudge = plan.spec.scheduler.all_quiet_nudge
    if not nudge.enabled or not agents.all_quiet(tx.db, project.name):
        return NEVER
    if project.nudged_at is not None:
        # With no cooldown at all, a runner that ends at once must still not spin.
        cool = project.nudged_at + max(nudge.cooldown_ms, 1) / 1000
        if cool > tx.now:
            return cool
    target = agents.get(tx.db, local_part(project.name, nudge.target_agent))
    if target is None or not nudges.can_be_nudged(plan.roster.get(target.name)):
        return NEVER
    if signals.any_waiting(tx.db, project.name):
        return NEVER
    text = template.render(nudge.message, nudges.values(target, tx.now) | {"attempt": 1})
    signals.add(tx, [nudges.signal(nudges.ALL_QUIET, target, nudge.priority, text)])
    projects.note_nudge(tx, project)
    tx.log(nudges.ALL_QUIET, subject=target.address)
    return NEVER
