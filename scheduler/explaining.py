"""Why an agent is not running."""

from sqlite3 import Connection

from envelope.units import show_duration, show_time
from scheduler import agents, projects, signals
from scheduler.agents import Agent


def why(db: Connection, agent: Agent, slots: int, now: float) -> str | None:
    """None while it is."""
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
        return f"{backlog}; it cannot be woken, and must fetch its mail" if waiting else backlog
    if next(signals.in_stage(db, agent.address, signals.PENDING), None):
        return f"waiting for a slot; all {slots} are in use"
    reasons = [f"failed: {agent.error}" if agent.error else backlog]
    if agent.alarm_at is not None:
        left = show_duration(agent.alarm_at - now)
        reasons.append(f"next nudge at {show_time(agent.alarm_at)}, in {left}")
    elif agent.error:
        reasons.append(f"new mail or `meshpost agents retry {agent.address}` runs it again")
    return "; ".join(reasons)
