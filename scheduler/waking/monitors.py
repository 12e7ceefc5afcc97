"""Monitors: an ordinary message when an agent, on any node, stays quiet or failed."""

from sqlite3 import Connection
from typing import NamedTuple

from envelope import status
from envelope.address import Address, local_part
from envelope.message import Draft
from envelope.ports import NEVER, Transaction
from scheduler.config import template
from scheduler.config.settings import Monitor, MonitorRule
from scheduler.ports import Mailer, ObservedStatus
from scheduler.state import agents
from scheduler.waking import nudges

QUIET, FAILED = "quiet", "failed"
_WATCHES = {QUIET: status.IDLE, FAILED: status.FAILED}


class LastSend(NamedTuple):
    since: float  # When the agent entered the state that it was about.
    sends: int
    at: float


def next_send(rule: MonitorRule, seen: ObservedStatus, last: LastSend | None) -> float:
    if last and last.since == seen.status.since:
        return last.at + rule.repeat_delay_ms / 1000
    return seen.status.since - seen.skew + rule.initial_delay_ms / 1000


def run(tx: Transaction, mailer: Mailer, project: str, monitor: Monitor, state: str) -> float:
    """Send what is due. Returns when the next message will be."""
    times = (_run_rule(tx, mailer, project, rule, state) for rule in _in_force(monitor))
    return min(times, default=NEVER)


def looks_outside(monitor: Monitor, project: str, node: str) -> bool:
    """Whether it watches an agent of another project, or of another node."""
    return any(
        each.node not in (None, node) or each.project not in (None, project)
        for each in (Address.parse(rule.agent) for rule in _in_force(monitor))
    )


def _in_force(monitor: Monitor) -> list[MonitorRule]:
    return [rule for rule in monitor.rules if rule.enabled] if monitor.enabled else []


def _run_rule(
    tx: Transaction, mailer: Mailer, project: str, rule: MonitorRule, state: str
) -> float:
    address = Address.parse(rule.agent)
    local, facts = address.local_part(project), {}
    if address.node not in (None, mailer.name):
        seen = mailer.observe(tx.db, str(address.node), local)
    elif agent := agents.get(tx.db, local):
        seen, facts = ObservedStatus(agent.status, 0), nudges.values(agent, tx.now)
    else:
        seen = None
    if seen is None or seen.status.status != _WATCHES[state]:
        return NEVER
    key = f"{project} {state} {rule.agent} {rule.id}"
    last = _last_send(tx.db, key)
    if (due := next_send(rule, seen, last)) > tx.now:
        return due

    started = seen.status.since
    attempt = last.sends + 1 if last and last.since == started else 1
    facts |= nudges.duration_values(state, started - seen.skew, tx.now) | {
        "project": project,
        "agent": rule.agent,
        "recipient": rule.recipient,
        "sender": rule.sender,
        "ruleId": rule.id,
        "attempt": attempt,
        "initialDelayMs": rule.initial_delay_ms,
        "repeatDelayMs": rule.repeat_delay_ms,
    }
    body, sender = template.render(rule.message, facts), local_part(project, rule.sender)
    mailer.notify(tx, Draft(sender, rule.recipient, body, rule.priority, automatic=True))
    tx.db.execute(
        "INSERT OR REPLACE INTO monitor_sends VALUES (?, ?, ?, ?)", (key, started, attempt, tx.now)
    )
    since = facts[f"{state}Since"]
    tx.log(f"monitor.{state}", subject=rule.agent, rule=rule.id, since=since, attempt=attempt)
    return tx.now + rule.repeat_delay_ms / 1000


def _last_send(db: Connection, key: str) -> LastSend | None:
    row = db.execute("SELECT spell, count, at FROM monitor_sends WHERE rule = ?", (key,)).fetchone()
    return LastSend(*row) if row else None
