"""Starting an activation: its whole part in the database, and then the launch."""

import json
import secrets
from collections.abc import Sequence
from functools import partial
from itertools import islice, takewhile
from sqlite3 import Connection

from envelope.message import Chain
from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.protocol.ids import new_id
from scheduler import records
from scheduler.config.stored import Plan
from scheduler.context import Context
from scheduler.ports import LaunchRequest, Mailer
from scheduler.state import activations, agents, history, signals
from scheduler.state.agents import Agent
from scheduler.state.signals import Signal
from scheduler.waking import nudges, prompt


def start(tx: Transaction, context: Context, plan: Plan, agent: Agent) -> None:
    """The agent has a pending signal that it can take."""
    mailer, spec = context.mailer, plan.roster[agent.name]
    cut_short = interrupted_signals(tx.db, agent)
    waiting = signals.waiting(tx.db, agent.address)
    if cut_short is not None:
        waiting = takewhile(lambda each: each.priority <= Priority.P1, waiting)
    most = 1 if spec.input == "body" else plan.spec.scheduler.max_signals_per_activation
    chosen = list(islice(waiting, most)) or [next(signals.waiting(tx.db, agent.address))]
    cut_short = [each for each in cut_short or [] if each not in chosen]

    activation, token = new_id(), secrets.token_urlsafe(24)
    if any(each.stage == signals.PENDING and each.kind not in nudges.KINDS for each in chosen):
        agent = agent._replace(no_effect_nudges=0, failed_nudges=0)
    given = records.as_records(tx.db, mailer, signals.hand_out(tx, chosen, activation))
    interrupted = records.as_records(tx.db, mailer, cut_short)
    facts = prompt.AgentFacts(
        mailer.name,
        agent.project,
        agent.name,
        spec,
        plan.spec.task,
        plan.roster,
        bool(plan.spec.toolpacks),
    )
    text = prompt.render(facts, given, interrupted)
    stdin = given[0]["payload"]["body"] if spec.input == "body" else text
    history.append(tx, agent.address, activation, history.PROMPT, stdin)
    chain, last_signal = _chain(tx.db, mailer, chosen), signals.last_number(tx.db)
    activations.add(tx, activation, agent.address, spec, last_signal, chain, token)
    agents.remember(tx, agents.move(tx, agent, agents.RUNNING)._replace(activation=activation))

    document = {
        "activation": activation,
        "project": agent.project,
        "agent": agent.name,
        "node": mailer.name,
        "prompt": text,
        "signals": given,
        "interrupted": interrupted,
    }
    request = LaunchRequest(activation, agent.project, agent.address, spec, token, stdin, document)
    tx.after_commit(partial(context.launcher.launch, request))


def close_bodiless(tx: Transaction, agent: Agent) -> None:
    """For `input: body`, which has no way to take the signals left from before it was set."""
    for stage in (signals.PENDING, signals.DEFERRED):
        # Only those at the front, so that a long queue is not read through at each start.
        queue = signals.in_stage(tx.db, agent.address, stage)
        left = list(takewhile(lambda each: not each.message, queue))
        signals.move(tx, left, signals.CLOSED)
        for each in left:
            reason = "It takes only message bodies."
            tx.log("signal.closed", subject=agent.address, kind=each.kind, reason=reason)


def interrupted_signals(db: Connection, agent: Agent) -> list[Signal] | None:
    """What its last activation had, if a P0 cancelled that."""
    last = activations.get(db, agent.activation)
    if last and last.state == activations.CANCELLED and last.ending == activations.INTERRUPTED:
        return signals.by_numbers(db, json.loads(last.signals))
    return None


def _chain(db: Connection, mailer: Mailer, causes: Sequence[Signal]) -> Chain | None:
    """The shortest chain among its causes: a message from a person starts a new one."""
    chains = [each.next_in_chain for each in mailer.load(db, signals.messages_of(causes)).values()]
    chains += [Chain(each.chain_root, each.chain_depth or 0) for each in causes if each.chain_root]
    return min(chains, key=lambda chain: chain.depth, default=None)
