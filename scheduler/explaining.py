"""Why an agent is not running."""

from sqlite3 import Connection

from meshpost.units import show_duration, show_size, show_time
from scheduler.attached import doorbell
from scheduler.config.stored import UNUSABLE
from scheduler.state import activations, agents, budgets, projects, signals
from scheduler.state.agents import Agent


def why(db: Connection, agent: Agent, slots: int, now: float, way: str | None) -> str | None:
    """None while it is. `way` is how an attached agent can be woken, if it can.

    There are no slots while the node waits to stop.
    """
    last = activations.running_for(db, agent.address)
    if agent.state == agents.RUNNING:
        return None
    project = projects.named(db, agent.project)
    waiting = signals.count_waiting(db, agent.address)
    backlog = f"{waiting:,} waiting" if waiting else "nothing pending"
    if agent.state == agents.STOPPED:
        return f"stopped by the operator; {backlog}"
    if project.state != projects.RUNNING:
        return f"project {project.state}; {backlog}"
    if agent.runner == agents.ATTACHED:
        return f"{backlog}; {_waking(db, agent, way)}" if waiting or way else backlog
    if agent.error and agent.error.startswith(UNUSABLE):
        return f"{backlog}; failed: {agent.error}"
    if budget := budgets.holding_back(db, agent.address):
        left = show_duration(max((budget.spent_until or 0) - now, 0))
        failure = f"; failed: {agent.error}" if agent.error else ""
        return f"{backlog}; {budget.as_reason}, in {left} ({budget.terms}){failure}"
    if next(signals.in_stage(db, agent.address, signals.PENDING), None):
        if last:
            return f"{backlog}; its last runner is still being ended"
        if not slots:
            return f"{backlog}; the node is about to stop"
        if len(activations.running(db)) >= slots:
            return f"waiting for a slot; all {slots} are in use"
        if agent.wants_disk:
            return (
                f"{backlog}; its input of {show_size(agent.wants_disk)} would leave less than "
                "limits.freeDisk, so it waits for room on the disk or for the other agents to end"
            )
        return f"{backlog}; it should have started. If it does not, see node.log"
    reasons = [f"failed: {agent.error}" if agent.error else backlog]
    if agent.alarm_at is not None:
        left = show_duration(max(agent.alarm_at - now, 0))
        reasons.append(f"next nudge at {show_time(agent.alarm_at)}, in {left}")
    elif agent.error:
        reasons.append(f"new mail or `meshpost agents retry {agent.address}` runs it again")
    return "; ".join(reasons)


def _waking(db: Connection, agent: Agent, way: str | None) -> str:
    bell = doorbell.of(db, agent.address)
    if way is None:
        cause = f" ({bell.error})" if bell.error else ""
        return f"it cannot be woken{cause}, and must fetch its mail"
    if 0 < doorbell.backlog(db, agent.address).newest <= bell.rung:
        return "it was told, and has yet to fetch its mail"
    return way
