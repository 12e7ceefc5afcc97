"""Waking an agent that waits for a process which was ended with its turn."""

import json

from envelope.ports import Transaction
from envelope.priority import Priority
from scheduler.sentinels import registry
from scheduler.state import activations, agents, signals
from scheduler.state.projects import Plans
from scheduler.waking import nudges

KIND = "scheduler.processes_ended"
_TEXT = (
    "Your last turn armed a watch, and left processes that were ended with it. If the watch "
    "was for one of them, start that again with meshpost's `run`. If not, end your turn."
)


def wake_if_waiting(tx: Transaction, plans: Plans, activation_id: str) -> None:
    """Never twice in a row, since an agent that does the same again would not rest."""
    last = activations.get(tx.db, activation_id)
    if not (last and last.leftovers and last.state == activations.COMPLETED):
        return
    agent, armed = agents.get(tx.db, last.agent), registry.listed(tx.db, owner=last.agent)
    if not (agent and nudges.can_be_nudged(plans.agent(tx.db, last.agent))):
        return
    had = signals.by_numbers(tx.db, json.loads(last.signals))
    is_waiting = any(each.armed_at >= last.started_at and not each.task for each in armed)
    if is_waiting and all(each.kind != KIND for each in had):
        signals.add(tx, [nudges.signal(KIND, agent, Priority.P2, _TEXT)])
