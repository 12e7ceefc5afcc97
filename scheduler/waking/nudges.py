"""When an agent is nudged, and what it is told. No I/O."""

import json
from typing import Any

from envelope.backoff import Backoff
from meshpost.units import MINUTE, show_time
from scheduler.config import template
from scheduler.config.settings import BackoffNudge, SchedulerSettings
from scheduler.config.spec import AgentSpec
from scheduler.state import activations, agents
from scheduler.state.agents import Agent
from scheduler.state.signals import NewSignal

NO_EFFECT = "scheduler.no_effect_nudge"
FAILED = "scheduler.failed_nudge"
ALL_QUIET = "scheduler.all_quiet_nudge"
RETRY = "scheduler.retry"
KINDS = (NO_EFFECT, FAILED, ALL_QUIET, RETRY)


def can_be_nudged(spec: AgentSpec | None) -> bool:
    return spec is None or spec.input != "body"


def after(settings: SchedulerSettings, agent: Agent, ended: str, useful: bool, now: float) -> Agent:
    """The agent with its alarm and counts, once an activation has ended in this state."""
    if ended == activations.FAILED:
        return agent._replace(alarm_at=_alarm(settings.failed_nudge, agent.failed_nudges, now))
    if ended == activations.CANCELLED:
        return agent
    if useful:
        return agent._replace(no_effect_nudges=0, failed_nudges=0)
    alarm = _alarm(settings.no_effect_nudge, agent.no_effect_nudges, now)
    return agent._replace(alarm_at=alarm, failed_nudges=0)


def on_alarm(
    settings: SchedulerSettings, agent: Agent, now: float
) -> tuple[Agent, NewSignal | None]:
    """The agent after its alarm, and its nudge, unless that was turned off meanwhile."""
    nudge: BackoffNudge
    if agent.state == agents.FAILED:
        kind, nudge, attempt = FAILED, settings.failed_nudge, agent.failed_nudges + 1
        agent = agent._replace(alarm_at=None, failed_nudges=attempt)
    else:
        kind, nudge, attempt = NO_EFFECT, settings.no_effect_nudge, agent.no_effect_nudges + 1
        agent = agent._replace(alarm_at=None, no_effect_nudges=attempt)
    if not nudge.enabled:
        return agent, None
    text = template.render(
        nudge.message,
        values(agent, now) | {"attempt": attempt, "initialDelayMs": nudge.initial_delay_ms},
    )
    facts = {"attempt": attempt, "activationId": agent.activation, "error": agent.error}
    return agent, signal(kind, agent, nudge.priority, text, **facts)


def signal(kind: str, agent: Agent, priority: int, text: str, **facts: Any) -> NewSignal:
    payload = json.dumps({"message": text, **facts})
    return NewSignal(kind, agent.address, priority, len(payload), payload=payload)


def values(agent: Agent, now: float) -> dict[str, object]:
    """What a template can say about an agent on this node."""
    durations = duration_values(
        "failed" if agent.state == agents.FAILED else "quiet", agent.since, now
    )
    return durations | {
        "project": agent.project,
        "agent": agent.name,
        "recipient": agent.name,
        "sender": "scheduler",
        "activationId": agent.activation,
        "error": agent.error,
    }


def duration_values(state: str, since: float, now: float) -> dict[str, object]:
    milliseconds = round(max(now - since, 0) * 1000)
    return {
        "now": show_time(now),
        f"{state}Ms": milliseconds,
        f"{state}Minutes": milliseconds // (MINUTE * 1000),
        f"{state}Since": show_time(since),
    }


def _alarm(nudge: BackoffNudge, sent: int, now: float) -> float | None:
    if not nudge.enabled or 0 < nudge.max_consecutive <= sent:
        return None
    backoff = Backoff(nudge.initial_delay_ms, nudge.backoff_factor, nudge.max_delay_ms)
    return now + backoff.delay(sent + 1) / 1000
