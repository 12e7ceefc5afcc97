"""Starting an activation: choosing its signals, its part in the database, and then the launch."""

import json
import secrets
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import takewhile
from sqlite3 import Connection
from typing import NamedTuple

from envelope.message import Chain, utf8_size
from envelope.ports import Transaction
from envelope.priority import Priority
from meshpost.protocol.ids import new_id
from meshpost.units import KIB
from scheduler import records
from scheduler.config.stored import Plan
from scheduler.context import Context
from scheduler.ports import LaunchRequest, Mailer
from scheduler.runners.runner import INPUT, STDIN, long_text_file, path_for_agent
from scheduler.state import activations, agents, history, signals, usage
from scheduler.state.agents import Agent
from scheduler.state.signals import Signal
from scheduler.waking import budget, file_list, nudges, prompt

LEAST_LOG = 64 * KIB  # However low the disk is.
MAX_INTERRUPTIONS = 20  # In a row, whose signals are shown.


class Batch(NamedTuple):
    signals: list[Signal]
    interrupted: list[Signal]

    @property
    def size_on_disk(self) -> int:
        """Roughly. A text is on stdin, and in input.json both as itself and in the prompt."""
        return 3 * sum(each.size for each in (*self.signals, *self.interrupted))


def choose(db: Connection, mailer: Mailer, plan: Plan, agent: Agent) -> Batch:
    """The agent has a pending signal that it can take."""
    spec = plan.roster[agent.name]
    room, cut_short = budget.of(spec, plan.spec.task), interrupted_signals(db, agent)
    most = 1 if spec.input == "body" else plan.spec.scheduler.max_signals_per_activation

    def first_of(queue: Iterable[Signal]) -> list[Signal]:
        if cut_short is not None:
            queue = takewhile(lambda each: each.priority <= Priority.P1, queue)
        return budget.batch(queue, room, most)

    chosen = first_of(signals.waiting(db, agent.address))
    if most > 1 and not any(each.stage == signals.PENDING for each in chosen):
        # What it failed on would run again and again, and bounce, before this had its turn.
        chosen = first_of(signals.in_stage(db, agent.address, signals.PENDING))
    chosen = chosen or [next(signals.waiting(db, agent.address))]
    # What is done with has only this chance to be shown, so it has first call on the room.
    left = sorted((s for s in cut_short or [] if s not in chosen), key=lambda s: not s.is_over)
    shown = budget.to_show(left, room, partial(size_in_prompt, db, mailer))
    return Batch(chosen, sorted(shown, key=signals.urgency))


def start(tx: Transaction, context: Context, plan: Plan, agent: Agent, batch: Batch) -> None:
    mailer, spec, chosen = context.mailer, plan.roster[agent.name], batch.signals
    activation, token = new_id(), secrets.token_urlsafe(24)
    if any(each.stage == signals.PENDING and _is_news(each) for each in chosen):
        agent = agent._replace(no_effect_nudges=0, failed_nudges=0)
    long = _too_long(tx.db, mailer, budget.of(spec, plan.spec.task), batch)
    # For `receive` to find it, a signal must still be waiting.
    left = long if budget.receives(spec) else None
    out = {s.number: s for s in signals.hand_out(tx, [s for s in chosen if s != left], activation)}
    given = records.as_records(tx.db, mailer, [out.get(each.number, each) for each in chosen])
    interrupted = records.as_records(tx.db, mailer, batch.interrupted)

    files, notes = {}, {}
    if long:
        whole, name = prompt.text_of(given[chosen.index(long)]), long_text_file(long.id)
        folder = context.launcher.folder(activation)
        path = path_for_agent(spec, folder, name) if budget.reads_files(spec) else None
        files = {name: whole} if path else {}
        notes = {long.id: prompt.where_to_read(utf8_size(whole), path, bool(left))}
        reason = f"It is too long for {agent.address}'s prompt, which says where to read it."
        tx.log("message.announced", long.message, agent.address, reason=reason)
    text = prompt.render(_facts(tx.db, mailer, plan, agent), given, interrupted, notes)
    stdin = given[0]["payload"]["body"] if spec.input == "body" else text
    quoted = zip((*chosen, *batch.interrupted), (*given, *interrupted), strict=True)
    mail = [(s.message, record["payload"]) for s, record in quoted if s.message and s != long]
    history.append_quoting(tx, agent.address, activation, history.PROMPT, stdin, mail)
    chain, last_signal = _chain(tx.db, mailer, chosen), signals.last_number(tx.db)
    activations.add(tx, activation, agent.address, spec, last_signal, chain, token)
    if left:
        signals.move(tx, [left] if left.stage == signals.PENDING else [], signals.DEFERRED)
        activations.set_announced(tx, activation, left.number)
    agents.remember(tx, agents.move(tx, agent, agents.RUNNING)._replace(activation=activation))
    # Now, since a client reports its tokens at the end of its turn, when the task may be over.
    usage.note_tasks(tx, activation, mailer.worked_on(tx.db, agent.address, activation))

    document = {
        "activation": activation,
        "project": agent.project,
        "agent": agent.name,
        "node": mailer.name,
        "prompt": text,
        "signals": given,
        "interrupted": interrupted,
    }
    files |= {INPUT: json.dumps(document, ensure_ascii=False), STDIN: stdin}
    log_limit = min(mailer.limits.runner_log, max(context.spare_disk(), LEAST_LOG))
    request = LaunchRequest(activation, agent.project, agent.address, spec, token, files, log_limit)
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
    """What its last activation had, if a P0 cancelled that; then what those before it had, if they
    ended so too. A second P0 may come before a model has read the prompt about the first.
    """
    last, found = activations.get(db, agent.activation), None
    for _ in range(MAX_INTERRUPTIONS):
        if not (last and last.was_interrupted):
            break
        found = [*(found or []), *signals.by_numbers(db, json.loads(last.signals))]
        last = activations.before(db, last)
    return found and list(dict.fromkeys(found))


def size_in_prompt(db: Connection, mailer: Mailer, signal: Signal) -> int:
    """Its own size counts the whole list of its files."""
    some = mailer.load(db, signals.messages_of([signal])).values()
    listed = sum(utf8_size(each.files) + signals.weight(each.files) for each in some if each.files)
    return signal.size - listed + min(listed, 2 * file_list.MOST_BYTES)


def _is_news(signal: Signal) -> bool:
    return signal.kind not in nudges.KINDS and not signal.alone


def _too_long(db: Connection, mailer: Mailer, room: budget.Budget, batch: Batch) -> Signal | None:
    """At most one is, since a signal that is too large for a batch has only nudges beside it."""
    largest = max(batch.signals, key=lambda each: each.size)
    if room.whole is None or largest.size <= max(room.batch, budget.LEAST):
        return None
    if largest.failures == signals.MAX_FAILURES - 1:
        return largest  # Before it bounces: a dense text has more tokens than its size suggests.
    size = utf8_size(prompt.text_of(records.as_records(db, mailer, [largest])[0]))
    size += sum(size_in_prompt(db, mailer, each) + budget.HEADING for each in batch.interrupted)
    return largest if size > room.whole else None


def _facts(db: Connection, mailer: Mailer, plan: Plan, agent: Agent) -> prompt.AgentFacts:
    last = activations.get(db, agent.activation)
    return prompt.AgentFacts(
        *(mailer.name, agent.project, agent.name, plan.roster[agent.name], plan.spec.task),
        *(plan.roster, bool(plan.spec.toolpacks), last.ended_processes if last else ()),
    )


def _chain(db: Connection, mailer: Mailer, causes: Sequence[Signal]) -> Chain | None:
    """The shortest chain among its causes: a message from a person starts a new one."""
    chains = [each.next_in_chain for each in mailer.load(db, signals.messages_of(causes)).values()]
    chains += [Chain(each.chain_root, each.chain_depth or 0) for each in causes if each.chain_root]
    return min(chains, key=lambda chain: chain.depth, default=None)
