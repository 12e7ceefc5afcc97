"""The tick. It runs after each commit that concerns it, and at the time that it returns.

Its work goes with what has changed, and not with the number of projects or of waiting agents.
"""

from sqlite3 import Connection

from envelope.address import local_part
from envelope.ports import NEVER, Transaction
from envelope.priority import Priority
from meshpost.units import KIB, MIB
from scheduler.config import template
from scheduler.config.stored import Plan
from scheduler.context import Context
from scheduler.state import activations, agents, budgets, projects, signals
from scheduler.state.agents import Agent, Place
from scheduler.state.projects import Project
from scheduler.waking import finishing, monitors, nudges, slots, spending, starting
from scheduler.waking.agenda import Agenda, NextVisit

STEP_BYTES = 2 * MIB  # Of inputs in one commit, since they are in memory until it is over.
SMALL_INPUT = 256 * KIB  # It is written however low the disk is.
DISK_PAUSE = 5  # Seconds between looks at a disk that an agent waits for.


def tick(context: Context, agenda: Agenda, tx: Transaction) -> float:
    again = spending.check_due(tx, context)
    for agent in agents.newly_due(tx.db):
        if place := _look_at(tx, context, agent, _running_plan(tx.db, context, agent)):
            agents.enqueue(tx, agent.address, place)
    again = min(again, _fill_slots(tx, context))
    for agent in agents.alarmed(tx.db, tx.now):
        _sound_alarm(tx, agent, _running_plan(tx.db, context, agent))
    again = min(again, agents.next_alarm(tx.db, tx.now))
    return min(again, agenda.visit_due(tx, lambda project: _visit(tx, context, project)))


def _running_plan(db: Connection, context: Context, agent: Agent) -> Plan | None:
    project = projects.get(db, agent.project)
    return context.plans.of(db, project) if project and project.state == projects.RUNNING else None


def _look_at(tx: Transaction, context: Context, agent: Agent, plan: Plan | None) -> Place | None:
    """A due agent's place in the queue, if a slot is all that it lacks."""
    if plan and agent.runner != agents.ATTACHED and agent.state != agents.STOPPED:
        if activation := activations.running_for(tx.db, agent.address):
            # A P0 that was left over when the activation began waits its turn.
            if signals.has_p0_after(tx.db, agent.address, activation.last_signal):
                finishing.end(tx, context, activation, activations.INTERRUPTED)
        elif why := plan.unusable.get(agent.name):
            if _place(tx.db, agent):
                if agent.error != why:
                    agents.move(tx, agent, agents.FAILED, why)
                return None  # It stays due, so it starts as soon as its settings can be used.
        elif not budgets.holding_back(tx.db, agent.address):  # Else room makes it due again.
            if plan.roster[agent.name].input == "body":
                starting.close_bodiless(tx, agent)
            if place := _place(tx.db, agent):
                return place
    agents.clear_due(tx, agent.address)
    return None


def _fill_slots(tx: Transaction, context: Context) -> float:
    """Returns when to look again, if nothing else happens."""
    if context.launcher.closings or not (head := agents.next_in_queue(tx.db, None)):
        return NEVER
    again, unwritten, running = NEVER, 0, activations.count_running(tx.db)
    while head and running < context.mailer.limits.activations:
        if unwritten >= STEP_BYTES:
            return tx.now
        agent, stored = head
        plan = _running_plan(tx.db, context, agent)
        # A new signal has the place worked out again. One that went away does not, so the true
        # place may be later than the stored one, but never earlier.
        place = _look_at(tx, context, agent, plan)
        if place and place > stored:
            agents.enqueue(tx, agent.address, place)
        elif place and plan:
            batch = starting.choose(tx.db, context.mailer, plan, agent)
            size, is_urgent = batch.size_on_disk, batch.signals[0].priority == Priority.P0
            # With nothing running it goes all the same: mail that is never read is never pruned.
            may_wait = running and size > SMALL_INPUT and not is_urgent
            if may_wait and unwritten + size > context.spare_disk():
                agents.wait_for_disk(tx, agent, size)
                again = tx.now + DISK_PAUSE
            else:
                starting.start(tx, context, plan, agent, batch)
                running, unwritten = running + 1, unwritten + size
        head = agents.next_in_queue(tx.db, stored)
    return again


def _place(db: Connection, agent: Agent) -> Place | None:
    first = next(signals.in_stage(db, agent.address, signals.PENDING), None)
    if first is None:
        return None
    urgent = first.priority == Priority.P0
    interrupted = urgent and starting.interrupted_signals(db, agent) is not None
    return Place(slots.rank(first.priority, agent.due, interrupted), first.number)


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


def _visit(tx: Transaction, context: Context, project: Project) -> NextVisit:
    """A running project's hooks, monitors and all-quiet nudge."""
    mailer, plan = context.mailer, context.plans.of(tx.db, project)
    for hook in context.hooks:
        hook(tx, project, plan)
    settings = plan.spec.scheduler
    failed, quiet = settings.failed_agent_monitor, settings.quiet_agent_monitor
    at = min(
        monitors.run(tx, mailer, project.name, failed, monitors.FAILED),
        monitors.run(tx, mailer, project.name, quiet, monitors.QUIET),
    )
    outside = any(monitors.looks_outside(m, project.name, mailer.name) for m in (failed, quiet))
    nudge = _nudge_if_all_quiet(tx, project, plan)
    return NextVisit(min(at, nudge.at), outside or nudge.at_next_tick)


def _nudge_if_all_quiet(tx: Transaction, project: Project, plan: Plan) -> NextVisit:
    nudge = plan.spec.scheduler.all_quiet_nudge
    if not nudge.enabled or not agents.all_quiet(tx.db, project.name):
        return NextVisit()
    if project.nudged_at is not None:
        # With no cooldown at all, a runner that ends at once must still not spin.
        cool = project.nudged_at + max(nudge.cooldown_ms, 1) / 1000
        if cool > tx.now:
            return NextVisit(cool)
    target = agents.get(tx.db, local_part(project.name, nudge.target_agent))
    if target is None or not nudges.can_be_nudged(plan.roster.get(target.name)):
        return NextVisit()
    if not signals.any_waiting(tx.db, project.name):
        text = template.render(nudge.message, nudges.values(target, tx.now) | {"attempt": 1})
        signals.add(tx, [nudges.signal(nudges.ALL_QUIET, target, nudge.priority, text)])
        projects.note_nudge(tx, project)
        tx.log(nudges.ALL_QUIET, subject=target.address)
    return NextVisit(at_next_tick=True)  # What waits may be read with no change to its agent.
