"""Recording what an agent did, so that a turn which had an effect is not nudged."""

from typing import Any, NamedTuple

from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.protocol.data import data_to_text
from scheduler.state import activations, agents, signals
from scheduler.state.activations import Activation
from scheduler.state.signals import NewSignal


class Actor(NamedTuple):
    agent: str
    activation: Activation | None = None


def record(tx: Transaction, actor: Actor, new: NewSignal, data: Any) -> None:
    activation = actor.activation.id if actor.activation else None
    payload = data_to_text({} if data is None else data) or ""
    new = new._replace(source=actor.agent, source_activation=activation)
    signals.add(tx, [new._replace(payload=payload, size=signals.weight(payload))])
    activations.count_useful(tx, activation, new.useful)
    tx.log("signal.recorded", subject=actor.agent, kind=new.kind, to=new.target)


def note(tx: Transaction, actor: Actor, kind: str, data: Any) -> None:
    """A useful effect that wakes nobody. Only an activation's are counted."""
    if actor.activation:
        record(tx, actor, NewSignal(kind, None, Priority.P3, useful=True), data)


def credit(tx: Transaction, address: str, kind: str, data: Any) -> None:
    """An effect that the node only sees afterwards, perhaps once the turn is over."""
    agent = agents.get(tx.db, address)
    if agent and agent.state == agents.QUIET:
        agents.remember(tx, agent._replace(alarm_at=None, no_effect_nudges=0))
    note(tx, Actor(address, activations.running_for(tx.db, address)), kind, data)
